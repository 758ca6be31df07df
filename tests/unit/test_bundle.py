"""`fabricbench report --bundle`: what goes to a support case, and what must stay behind."""

import gzip
import json
import os
import zipfile
from functools import partial
from pathlib import Path

import pytest
from conftest import mega, settings_of
from fake_cluster import FakeClock, FakeCluster
from judged_fleets import gpu_result, name_of
from probe_logs import probe_log

from fabricbench.cli import main
from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import result_of
from fabricbench.collect.store import Destination, Store
from fabricbench.results.merge import merge
from fabricbench.results.model import Node, Result
from fabricbench.runner.transcript import MARKER

TOKEN = "hf_0123456789abcdef"
HEALTH = "20260101T000100Z-health-cd34"


def event(name, **fields):
    return MARKER + json.dumps({"event": name, "time": 1, **fields}) + "\n"


def store_for(run_id):
    return Store(Destination.at("accept", "results", None, ()), run_id, "")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def health():
    """A health check in which node-1 is slow, beside a node-10 that is not."""
    run = {"name": "health", "kind": "health", "repeats": 1, "env": {"HF_TOKEN": TOKEN}, "setup": ["login hunter2222"]}
    (workload,) = settings_of(**mega({"placement": "none", "nodes": 12}, run)).workloads
    cluster, store = FakeCluster(workload, FakeClock(5)), store_for(HEALTH)
    cluster.deliver(range(12))
    cluster.speeds["node-1"] = 80
    connect = partial(backend_for, cluster, "job", workload.node_requirements([]))
    return store.save(result_of(workload, collect(workload, connect, store, cluster.clock), HEALTH, "accept"))


@pytest.fixture
def gpus():
    result = gpu_result(4, weak={2})
    store = store_for(result.run_id)
    store.append("run.log", "".join(event("probe", node=node.name) for node in result.nodes).encode())
    return store.save(result)


def bundled(*sources):
    assert main(["report", *map(str, sources), "--bundle", "out.zip"]) in (0, 1)
    with zipfile.ZipFile("out.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_a_gpu_run_gives_the_node_s_identity_figures_own_lines_and_command(gpus, capsys):
    files, folder = bundled(f"results/{gpus.run_id}"), f"nodes/{name_of(2)}"
    log = f"{folder}/logs/{gpus.run_id}/run.log"
    assert set(files) == {"README.txt", f"{folder}/summary.txt", f"{folder}/node.json", log}
    assert files[log] == event("probe", node=name_of(2))
    summary = files[f"{folder}/summary.txt"]
    assert all(
        part in summary for part in (f"{2:032x}", "1650000002003", "580.65", "UNDER", "pulumi up --stack=accept")
    )
    assert json.loads(files[f"{folder}/node.json"])["gpu_tests"][3]["figures"][0]["value"] == 325
    said = capsys.readouterr()
    assert said.out.splitlines()[-1].startswith("Verdict: fail") and "1 rejected node" in said.err


def test_the_probe_s_own_log_gives_a_bundle_whose_lines_can_be_judged_again():
    weak = {(3, "matmul"): 0.5}
    passes = [probe_log("a"), probe_log("b"), probe_log("c", slow=weak), probe_log("c", slow=weak, time=1.9e9)]
    Path("probe.log.gz").write_bytes(gzip.compress(b"".join(passes)))
    files = bundled("probe.log.gz")
    assert files["nodes/c/logs/1-probe.log"].encode() == b"".join(passes[2:]) and len(files) == 4
    summary = files["nodes/c/summary.txt"]
    assert all(part in summary for part in ("measured_from: 2027-01-15", "driver 580", "fabricbench probe | "))


def test_the_command_that_repeats_a_probe_has_the_run_s_settings():
    result = gpu_result(2, weak={0})
    result.context["settings"] = {"duration": 120, "dcgm": 2}
    Path("result.json").write_text(result.to_json())
    assert "fabricbench probe --seconds 120 --dcgm 2 |" in bundled(".")[f"nodes/{name_of(0)}/summary.txt"]


def test_a_health_check_gives_the_node_s_rounds_sidecar_and_readings(health):
    files = bundled(f"results/{HEALTH}")
    logs = {name.split("/", 4)[4]: text for name, text in files.items() if "/logs/" in name}
    rounds = [name for name in logs if name.startswith("rounds/")]
    assert len(rounds) >= 3 and all("node-1" in Path(name).stem.split("+") for name in rounds)
    assert set(logs) - set(rounds) == {"gpus-before.log", "gpus-after.log", "pods/node-1-tcpxo-daemon-0.log"}
    assert logs["gpus-before.log"].count("\n") == 1 and "busbw" in logs[rounds[0]]
    assert "The fleet's good pairs gave 185 to 185 GB/s" in files["nodes/node-1/summary.txt"]


def test_no_variable_and_no_setup_goes_in(health):
    folder = Path("results", HEALTH)
    (folder / "pods/node-1-benchmark.log").write_text("+ login hunter2222\n")
    (folder / "rounds/1/node-1+node-99.log").write_text(
        event("launch", command="mpirun -x OTHER=sesame", benchmark="all_gather")
        + event("launch", command="mpirun -x TORN=sesame")[:-5]
        + f"\nh:1:1 [0] NCCL INFO NCCL_X set by environment to sesame\nfailed with {TOKEN}\n"
    )
    everything = "".join(bundled(folder).values())
    assert "failed with [secret]" in everything and TOKEN in (folder / "result.json").read_text()
    assert not [word for word in (TOKEN, "HF_TOKEN", "hunter2", "sesame") if word in everything]


def test_a_stack_s_result_draws_on_the_folders_beside_it(health, gpus, capsys):
    merged = merge([gpus, health, Result(name="soak", run_id="gone")])
    store_for(merged.run_id).save(merged)
    files = bundled(f"results/{merged.run_id}")
    assert f"nodes/node-1/logs/{HEALTH}/gpus-after.log" in files
    assert f"nodes/{name_of(2)}/logs/{gpus.run_id}/run.log" in files
    assert "The folder of run gone is not beside the result" in capsys.readouterr().err


def test_no_link_is_followed_and_no_pipe_is_read(health):
    folder, outside = Path("results", HEALTH), Path("outside").absolute()
    outside.mkdir()
    (outside / "node-1+x.log").write_text("private\n")
    (folder / "rounds/1/node-1+y.log").symlink_to(outside / "node-1+x.log")
    (folder / "rounds/99").symlink_to(outside)
    os.mkfifo(folder / "run.log")
    files = bundled(folder)
    assert "private" not in "".join(files.values()) and "node-1+y.log was left out" in files["README.txt"]


@pytest.mark.parametrize("run_id", ["../outside", "linked"])
def test_a_run_s_id_leads_nowhere_else(run_id):
    Path("outside").mkdir()
    Path("outside/run.log").write_text(event("probe", node="n", private=True))
    result = Result(run_id="all", nodes=[Node(name="n", verdict="fail")], context={"runs": {"a": {"run_id": run_id}}})
    store_for("all").save(result)
    Path("results/linked").symlink_to("../outside")
    assert "private" not in "".join(bundled("results/all").values())


def test_names_stay_inside_the_archive_and_apart():
    names = ["../../x", "/etc/x", "..", "a/b", "a\\b", "a_b", "", "x" * 5000, "a\nb"]
    Path("saved.json").write_text(Result(nodes=[Node(name=name, verdict="fail") for name in names]).to_json())
    paths = [name.split("/") for name in bundled("saved.json") if name.endswith("node.json")]
    assert len(paths) == len(names) and all(len(parts) == 3 and parts[1].strip(".") for parts in paths)
    assert all(len(parts[1]) < 255 and "\\" not in parts[1] for parts in paths)


def test_a_result_alone_or_with_no_rejected_node_says_so(capsys):
    Path("result.json").write_text(gpu_result(2, weak={0}).to_json())
    assert len(bundled("result.json")) == 3 and f"no logs of {name_of(0)}" in capsys.readouterr().err
    Path("result.json").write_text(gpu_result(2).to_json())
    assert list(bundled("result.json")) == ["README.txt"] and "No node is rejected" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--bundle", "-"], "ends in .zip"),
        (["--bundle", ""], "is empty"),
        (["--bundle", "out.zip", "--csv", "out.zip"], "overwrite each other"),
        (["--bundle", "out.zip", "--csv", "file/under"], "cannot write"),
    ],
)
def test_a_refused_command_leaves_the_old_bundle(gpus, capsys, arguments, cause):
    for name in ("out.zip", "file"):
        Path(name).write_text("old")
    assert main(["report", f"results/{gpus.run_id}", *arguments]) == 2
    assert cause in capsys.readouterr().err and Path("out.zip").read_text() == "old"


def test_the_sender_s_folders_and_commands_stay_out():
    Path("my-customer.d").mkdir()
    Path("my-customer.d/a.log").write_bytes(probe_log("a", outcomes={(0, "matmul"): {"wrong": 1}}))
    everything = "".join(bundled("my-customer.d/a.log").values())
    assert "my-customer" not in everything and "FOLDER" not in everything
