"""The health check on real kubelets: labels, taints, and nodes that die, are busy or never start."""

import json

import pytest
from conftest import Stage, codes, config_of, read_until, rehearsed

from fabricbench.rehearsal import layout

pytestmark = pytest.mark.slow
HEALTH = "aiinfra/nccl-healthcheck"


def config(rerun=0, **run):
    keys = {
        "existingCluster": {"context": "theirs"},
        "pools": {"ultra": {"machineType": "a3-ultragpu-8g", "nodes": 4, "stragglerWait": "10s"}},
        "runs": [{"name": "health", "kind": "health", "pool": "ultra", "repeats": 1, **run}],
    }
    return {**rehearsed(config_of(**keys)), "fabricbench:rerun": rerun}


def states(stage):
    return [(node.verdict, node.state) for node in stage.latest().nodes]


def marks(stage):
    return [
        (node["metadata"]["labels"].get(f"{HEALTH}-result"), [taint["key"] for taint in node["spec"]["taints"]][1:])
        for node in stage.objects("nodes")
    ]


def test_a_failed_node_is_tainted_tested_again_and_freed_and_the_rest_are_left_alone():
    with Stage(config(dryRun=False), previews=False) as stage:
        stage.set_fault("wrong", "gke-ultra-1")
        stage.up()
        assert [node.fault for node in stage.latest().nodes] == ["", "wrong", "", ""]
        assert marks(stage) == [("pass", []), ("fail", [HEALTH]), ("pass", []), ("pass", [])]
        labels = stage.objects("nodes")[0]["metadata"]["labels"]
        assert labels[f"{HEALTH}-runtime-sec"].isdecimal() and labels[f"{HEALTH}-bandwidth"].isdecimal()

        stage.clear_fault("wrong")
        assert stage.up().returncode == 0
        assert sorted(states(stage)) == [("pass", "skipped")] * 2 + [("pass", "tested")] * 2
        assert marks(stage) == [("pass", [])] * 4

        stage.configure(config(1, dryRun=False))
        assert stage.up().returncode != 0 and codes(stage.latest()) == ["nothing-tested"]

        stage.configure(config(2, dryRun=False, validityHours=0, maxTaintedShare=0.2))
        stage.set_fault("wrong", "gke-ultra-1")
        stage.up()
        assert "too-many-to-taint" in codes(stage.latest()) and marks(stage)[1] == ("fail", [])
        stage.destroy()
        assert len(stage.objects("nodes")) == 4 and stage.objects("jobs") == []


def test_a_busy_node_and_one_that_never_starts_hold_nobody_up():
    with Stage(config(), previews=False) as stage:
        limits = {"nvidia.com/gpu": "8"}
        spec = {
            "nodeName": "gke-ultra-3",
            "containers": [{"name": "a", "image": "localhost/pause:1", "resources": {"limits": limits}}],
        }
        stage.write(
            layout.HOME / "pod.json",
            json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "training"}, "spec": spec}),
        )
        for thing in ("serviceaccount/default", "node/gke-ultra-0", "node/gke-ultra-3"):
            stage.kubectl("wait", "--for=create", thing)
        stage.kubectl("wait", "--for=jsonpath={.status.allocatable.nvidia\\.com/gpu}=8", "node/gke-ultra-3")
        stage.kubectl("create", "--filename", "../pod.json")
        stage.run("sh", "-c", "rm ../nodes/gke-ultra-0.*/home/bin/gib/lib64/libnccl-net.so")
        stage.up()
        result = stage.latest()
        assert states(stage) == [("inconclusive", "never-started"), *[("pass", "tested")] * 2, ("inconclusive", "busy")]
        assert "NCCL plugin" in result.nodes[0].evidence[0] and "default/training" in result.nodes[3].evidence[0]
        assert [label for label, _ in marks(stage)] == [None, "pass", "pass", None]


def test_the_check_outlives_its_first_node_and_goes_only_where_it_tolerates_the_taints():
    with Stage(config(tolerations=[{"key": "team", "value": "ours"}]), previews=False) as stage:
        for node, team in (("gke-ultra-2", "ours"), ("gke-ultra-3", "theirs")):
            stage.kubectl("wait", "--for=create", f"node/{node}")
            stage.kubectl("taint", "node", node, f"team={team}:NoSchedule")
        stage.set_fault("hang", "gke-ultra-0")
        process = stage.start_up()
        read_until(process, "round 1")
        stage.set_fault("dead", "gke-ultra-0")
        process.communicate()
        assert states(stage) == [("inconclusive", "lost"), *[("pass", "tested")] * 2, ("inconclusive", "never-started")]
        assert "the taint team=theirs:NoSchedule" in stage.latest().nodes[3].evidence[0]
