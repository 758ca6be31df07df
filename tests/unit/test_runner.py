"""The runner on its own, with real processes."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, mega, settings_of

from fabricbench.runner import __main__ as commands
from fabricbench.runner import launchers
from fabricbench.runner.execute import execute
from fabricbench.runner.transcript import RunnerError, Transcript

RUNNER = ROOT / "fabricbench/runner"


def plan_with(pool=None, **run):
    settings = settings_of(**mega(pool, run))
    return settings.workloads[0].plan()


def run_script(plan, script):
    log = bytearray()
    command = launchers.Command(["sh", "-c", script], {"PATH": "/usr/bin:/bin"})
    return execute(plan, lambda _: command, Transcript(log.extend, plan["debug_bytes"])), log.decode()


def test_it_needs_only_the_standard_library_of_python_3_8():
    for file in RUNNER.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        beyond = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        assert beyond == ({"torch"} if file.stem in ("gpu", "training") else set())


def test_overrides_win_over_the_profile_and_arrive_as_text(tmp_path):
    awkward = "a b; $(touch x) `touch x` '\"\n:"
    plan = plan_with(env={"NOTE": awkward, "NCCL_DEBUG": "WARN"}, cpus="0", binDir=str(tmp_path))
    plan["profile"] = str(tmp_path / "profile.sh")
    Path(plan["profile"]).write_text("shift; export NOTE=vendor NCCL_DEBUG=WARN FROM_PROFILE=yes\n")
    (binary := tmp_path / "all_gather_perf").write_text(
        f"#!{sys.executable}\nimport json, os\nprint(json.dumps([dict(os.environ), list(os.sched_getaffinity(0))]))"
    )
    binary.chmod(0o755)
    argv = launchers.mpirun(plan, plan["launches"][0], ["a", "b"], tmp_path, {}).argv
    env, cpus = json.loads(subprocess.check_output(argv[argv.index("bash") :], cwd=tmp_path))
    assert (env["NOTE"], env["FROM_PROFILE"], env["NCCL_DEBUG"], cpus) == (awkward, "yes", "INFO", [0])
    assert not (tmp_path / "x").exists()


def test_a_thousand_nodes_make_one_short_command(tmp_path):
    plan = plan_with({"nodes": 1000}, collectives=[{"name": "all_reduce", "mask": 7}])
    argv = launchers.mpirun(plan, plan["launches"][0], [f"h{n}" for n in range(1000)], tmp_path, {}).argv
    assert argv[argv.index("-np") + 1] == "8000" and len(" ".join(argv)) < 1000
    assert Path(argv[argv.index("--hostfile") + 1]).read_text().splitlines()[-1] == "h999 slots=8"
    assert "NCCL_TESTS_SPLIT_MASK=0x7" in argv and argv[-4:] == ["-c", "1", "-a", "3"]


def test_scaling_doubles_up_to_the_nodes_that_are_there():
    settings = settings_of(**mega({"nodes": 64}, {"scaling": True, "collectives": "all_reduce"}))
    assert [each["nodes"] for each in settings.workloads[0].launches(63)] == [2, 4, 8, 16, 32, 63]


def test_debug_output_is_rationed_but_the_table_and_the_evidence_get_through():
    chatter = "yes 'h:1:1 [0] NCCL INFO Channel 00 via NET/FasTrak/0' | head -n 100000"
    script = f"{chatter}; echo 'h:1:1 [0] NCCL INFO Using network Socket'; echo '  8  2  float'"
    succeeded, log = run_script(plan_with(collectives="all_reduce"), script)
    assert succeeded and len(log) < 70_000 and "Using network Socket\n  8  2  float\n" in log


def test_a_crash_is_not_repeated_but_other_collectives_run():
    succeeded, log = run_script(plan_with(repeats=3), "exit 3")
    assert not succeeded and log.count('"event": "launch"') == 2


def test_a_hang_is_ended_with_its_children(tmp_path):
    with pytest.raises(RunnerError, match="time limit"):
        run_script(plan_with(timeout=1), f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    stat = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat")
    assert not stat.exists() or stat.read_text().split()[2] == "Z"


def test_an_order_that_is_told_twice_is_carried_out_once(monkeypatch, tmp_path):
    told, obeyed = iter(['{"hosts": ["a"]}', '{"hosts": ["a"]}', "null"]), []
    monkeypatch.setattr(commands, "_ORDERS", tmp_path / "orders")
    monkeypatch.setattr(type(tmp_path), "read_text", lambda _: next(told))
    monkeypatch.setattr(commands.node, "get_ready", dict)
    monkeypatch.setattr(commands, "_obey", lambda _, order, *__: obeyed.append(order))
    assert commands.stand_by({}, Transcript(bytearray().extend, 0))
    assert obeyed == [{"hosts": ["a"]}]
