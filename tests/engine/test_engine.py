"""The program through the real Pulumi engine, on real kubelets. The tests share one standing stack."""

import copy
import json
import re

import pytest
from conftest import Stage, codes, rehearsed, shipped

pytestmark = pytest.mark.slow
# What moves with each run that starts.
DEADLINE = "fb-test-ttl"
# Its schedule stays where two updates fall into one minute.
TIMER = "fb-test-ttl-mega"


def steps(done):
    """What an update did, as (action, type's last word, name)."""
    pattern = r":(\w+) (\S+) (?:\*\*)?(created|updated|replaced|deleted)\b"
    return {(action, kind, name) for kind, name, action in re.findall(pattern, done.stdout) if kind != "Stack"}


@pytest.fixture(scope="module")
def config():
    config = rehearsed(shipped("a3mega-bench"))
    sweep = {**config["fabricbench:runs"][0], "user": "=ada", "env": {"NOTE": "a b; $(touch /.faults/x) '\""}}
    config["fabricbench:runs"] = [sweep, {**sweep, "name": "second", "collectives": ["all_reduce"]}]
    return {**config, "fabricbench:bucket": {"create": True, "name": "kept"}}


@pytest.fixture(scope="module")
def stage(config):
    with Stage(config, previews=False) as stage:
        yield stage


@pytest.fixture(scope="module")
def first(stage):
    stage.set_fault("installer-delay", 20)
    stage.set_fault("sidecar-delay", 20)
    process = stage.start_up()
    output = ""
    for line in process.stdout:
        output += line
        if "sweep: measuring" in line and stage.path("/rehearsal/faults/sidecar-delay").exists():
            stage.clear_fault("sidecar-delay")
    assert process.wait() == 0, output
    return output


def test_a_benchmark_waits_for_a_late_installer_and_sidecar_and_reports(stage, first):
    outputs = stage.outputs()
    assert outputs["verdict"] == "pass"
    assert "busbw GB/s" in first and "CPU figures" in first and "Still billing" in first
    result = stage.result(outputs["runs"]["sweep"]["folder"])
    assert [(t.benchmark, t.hosts, t.networks, len(t.rows)) for t in result.tables] == [
        (name, 2, ["FasTrak"], 9) for name in ("all_gather", "all_reduce")
    ]
    assert result.context["user"] == "=ada" and [len(host.gpus) for host in result.hosts] == [8, 8]
    folder = stage.path("/rehearsal/project") / outputs["runs"]["sweep"]["folder"]
    assert {file.name for file in folder.iterdir()} == {"run.log", "result.json", "result.csv", "measurements.json"}
    assert not stage.path("/rehearsal/faults/x").exists()


def test_a_second_up_changes_nothing_and_says_that_its_result_is_old(stage, first):
    done = stage.up("--expect-no-changes")
    assert done.returncode == 0, done.stdout
    assert "sweep was not run again" in done.stdout and "Verdict:" not in done.stdout


def test_pass_fail_fail_pass_with_only_the_changed_run_replaced(stage, config, first):
    before = stage.outputs()["runs"]
    changed = copy.deepcopy(config)
    changed["fabricbench:runs"][1]["iters"] = 3
    stage.configure(changed)
    run_ids = {before["second"]["runId"]}
    for fault, cause in (("sockets", "socket-fallback"), ("crash", "out-of-memory"), (None, None)):
        if fault:
            stage.set_fault(fault)
        done, outputs = stage.up(), stage.outputs()
        second = outputs["runs"]["second"]
        assert (done.returncode == 0, outputs["verdict"]) == (not fault, "fail" if fault else "pass"), done.stdout
        assert "Traceback" not in done.stdout and second["cause"] in done.stdout
        assert {name for _, _, name in steps(done)} - {"summary", "gate", TIMER} == {"second", DEADLINE}
        assert outputs["runs"]["sweep"] == before["sweep"] and second["runId"] not in run_ids
        run_ids.add(second["runId"])
        assert "Rank  1" in stage.path(f"/rehearsal/project/{second['folder']}/run.log").read_text()
        if fault:
            assert codes(stage.result(second["folder"]))[0] == cause
            stage.clear_fault(fault)


def test_destroy_leaves_nothing_but_the_results_in_the_bucket(stage, first):
    assert "PRIVATE KEY" not in stage.pulumi("stack", "export").stdout
    stage.destroy()
    kept = stage.path("/rehearsal/buckets/kept/test")
    verdicts = {json.loads(file.read_text())["verdict"] for file in kept.glob("*-second-*/result.json")}
    assert "pass" in verdicts and len(list(kept.glob("*-second-*/run.log"))) == len(list(kept.glob("*-second-*")))
    assert list(stage.path("/rehearsal/cloud").glob("*buckets*kept.json"))
