"""The probe as a process, with devices that fail in each way that a GPU can."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fabricbench.results.probes.passes import passes_in
from fabricbench.runner.probe.program import bootstrap

DEVICES = {"FABRICBENCH_PROBE_DEVICES": "probe_devices", "PYTHONPATH": str(Path(__file__).parent)}
IMPATIENT = (
    "import sys; from fabricbench.runner.probe import checks; checks._CHECK_SECONDS = 3; sys.exit(checks.main())"
)


def probe(*command, **env):
    done = subprocess.run([sys.executable, *command, "--seconds=1"], env=os.environ | env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert max(map(len, done.stdout.splitlines())) < 1000
    passes = passes_in(done.stdout)
    assert all(each.whole for each in passes)
    return passes


def said(each, key):
    return {(outcome.gpu, outcome.check): getattr(outcome, key) for outcome in each.outcomes if getattr(outcome, key)}


def test_it_travels_in_a_command_and_checks_every_gpu_once():
    (only,) = probe("-c", bootstrap(), SLURMD_NODENAME="n" * 253, NODE_NAME="", **DEVICES)
    assert only.node == "n" * 253
    assert len(said(only, "value")) == 3 * 6
    assert [(outcome.gpu, outcome.peer) for outcome in only.outcomes if outcome.check == "peer"] == [
        (0, 1),
        (1, 2),
        (2, 0),
    ]


def test_it_measures_an_outlier_again_unless_a_collector_decides_that():
    assert len(probe("-c", bootstrap(), FAULT="1 memory slow", **DEVICES)) == 2
    assert len(probe("-c", bootstrap(), "--passes=1", FAULT="1 memory slow", **DEVICES)) == 1


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("1 memory dies", "memory", "its process died"),
        ("1 memory hangs", "memory", "it did not answer in time"),
        ("1 open raises", "matmul", "RuntimeError"),
    ],
)
def test_a_gpu_that_fails_takes_no_other_along(fault, check, words):
    (only,) = probe("-c", IMPATIENT, "--passes=1", FAULT=fault, **DEVICES)
    assert list(said(only, "error")) == [(1, check)] and said(only, "error")[1, check].startswith(words)
    assert {(0, "peer"), (2, "peer"), (2, "from_gpu")} <= said(only, "value").keys()
    assert list(said(only, "skipped")) == [(0, "training"), (2, "training")]


def test_the_command_runs_it_here_or_saves_it_for_another_machine(tmp_path):
    (here,) = probe("-m", "fabricbench", "probe", "--node=-a b", f"--python={sys.executable}", **DEVICES)
    assert here.node == "-a b"
    subprocess.run([sys.executable, "-m", "fabricbench", "probe", "--save", tmp_path / "probe.pyz"], check=True)
    (elsewhere,) = probe("-I", "-S", tmp_path / "probe.pyz")
    assert elsewhere.code == "no-pytorch" and "torch" in elsewhere.error


def test_by_hand_it_says_why_nothing_is_tested_and_stops_quietly_when_nobody_reads():
    command = [sys.executable, "-S", "-c", bootstrap(), "--seconds=1"]
    assert "no GPU is tested" in subprocess.run(command, capture_output=True, text=True).stderr
    assert "give this machine a name" in subprocess.run([*command, "--node="], capture_output=True, text=True).stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_real_devices_load_from_the_command_and_say_that_there_is_no_gpu(tmp_path):
    (tmp_path / "torch.py").write_text(
        "from unittest.mock import Mock\n"
        "__version__, version, cuda, nn, distributed, device = '2', Mock(cuda='13'), Mock(), Mock(), Mock(), Mock()\n"
        "cuda.init.side_effect = RuntimeError('Found no NVIDIA driver')\n"
    )
    (only,) = probe("-c", bootstrap(), PYTHONPATH=str(tmp_path))
    assert (only.code, only.error) == ("no-gpu", "RuntimeError: Found no NVIDIA driver")
