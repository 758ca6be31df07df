"""The collector's parts, called as a program of version 1.0 calls them."""

from types import SimpleNamespace

import pytest
from conftest import codes, mega, settings_of
from fabricbench.collect.assess import assess
from fabricbench.collect.recorder import RUN_LOG, Recorder
from transcripts import DONE, output

from fabricbench import plans
from fabricbench.collect import inventory, marks
from fabricbench.kinds import fleet
from fabricbench.report import grids, text
from fabricbench.results.model import Finding, Host, Node, Result
from fabricbench.settings import secrets


@pytest.mark.parametrize(("busbw", "verdict"), [(185.0, "pass"), (149.0, "fail")])
def test_a_transcript_is_assessed_and_saved(busbw, verdict, tmp_path):
    settings = settings_of(**mega(run={"collectives": "all_gather"}), resultsDir=str(tmp_path))
    recorder, (launch,) = (
        Recorder(settings, settings.runs[0], ""),
        plans.plan_for(settings, settings.runs[0])["launches"],
    )
    recorder.store.append(RUN_LOG, "\n".join([*output(launch, busbw), DONE, ""]).encode())
    assess(recorder)
    assert recorder.finish().verdict == verdict and list(tmp_path.glob("*/result.json"))


@pytest.fixture
def recorder(tmp_path):
    settings = settings_of(**mega(run={"kind": "health"}), resultsDir=str(tmp_path))
    recorder = Recorder(settings, settings.runs[0], "")
    recorder.result.hosts = [Host(name="a"), Host(name="b")]
    return recorder


def test_nvidia_smi_failing_everywhere_blames_no_node_and_failing_on_one_does(recorder):
    broken = [{"node": name, "error": "no library"} for name in "ab"]
    assert inventory.record_gpus(recorder, broken, "before") == {} and codes(recorder.result) == ["gpus-not-read"]
    healthy = "".join(f"{index}, H100, 1, u, 580, 0, 0x0\n" for index in range(8))
    assert list(inventory.record_gpus(recorder, [broken[0], {"node": "b", "csv": healthy}], "before")) == ["a"]


@pytest.mark.parametrize(("findings", "skipped"), [([], True), ([Finding(code="bad-link", message="")], False)])
def test_nodes_on_a_bad_link_are_not_skipped_next_time(recorder, findings, skipped):
    node = {"metadata": {"labels": {}}, "spec": {}}

    def patch(path, body):
        node["metadata"]["labels"] = {key: value for key, value in body["metadata"]["labels"].items() if value}

    recorder.result.nodes, recorder.result.findings = [Node(name="a", verdict="pass")], findings
    job = SimpleNamespace(recorder=recorder, name="health-1", kube=SimpleNamespace(patch=patch))
    marks.mark_nodes(job, recorder.run, {"a": node})
    assert marks.passed_lately(node, recorder.run) == skipped


def test_a_program_still_finds_and_prints_the_commands_that_report_hosts():
    (workload,) = settings_of(**mega({"reservation": "ours"})).workloads
    nodes = fleet.with_report_commands(workload, [Node(name="a", verdict="fail", fault="slow")])
    commands = grids.report_commands(Result(nodes=nodes))
    assert commands == ["kubectl label node a cloud.google.com/fault-behavior=PERFORMANCE"] and text.REPORT_ADVICE
    assert grids.decision(nodes[0]) == "reject" and list(secrets.leaves({"a": [1]})) == [(("a", 0), 1)]
