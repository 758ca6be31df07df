"""The GPU check on real kubelets, from a weak GPU to the retest that accepts its node."""

import pytest
from conftest import Stage, config_of, rehearsed

pytestmark = pytest.mark.slow
GPU = "aiinfra/gpu-healthcheck"
NODES = ["gke-p-0", "gke-p-1", "gke-p-2"]


def config():
    check = {"name": "gpus", "kind": "gpu", "optIn": False, "validityHours": 0, "dryRun": False, "maxTaintedShare": 0.5}
    later = {"name": "later", "kind": "ucc", "onlyHealthyNodes": True}
    pools = {"p": {"nodes": 3, "gpus": 2}}
    runs = [{**run, "pool": "p"} for run in (check, later)]
    return rehearsed(config_of(existingCluster={"context": "theirs"}, pools=pools, runs=runs))


def marks(stage):
    return [
        (node["metadata"]["labels"].get(f"{GPU}-result"), [taint["key"] for taint in node["spec"]["taints"]][1:])
        for node in stage.objects("nodes")
    ]


def test_a_weak_gpu_s_node_is_rejected_tainted_left_out_and_accepted_by_a_retest_of_it_alone():
    with Stage(config()) as stage:
        stage.set_fault("weak-gpu", NODES[1])
        assert stage.up().returncode != 0
        result = stage.latest()
        assert [node.verdict for node in result.nodes] == ["pass", "fail", "pass"]
        (fault,) = result.nodes[1].faults
        assert (fault.gpu, fault.figure.check, len(fault.figure.earlier)) == (1, "matmul", 1)
        assert marks(stage) == [("pass", []), ("fail", [GPU]), ("pass", [])]
        assert [(table.run, table.hosts) for table in result.tables] == [("later", 2)]

        stage.clear_fault("weak-gpu")
        done = stage.up("--config", "retest=true")
        assert done.returncode == 0 and "probing 1 node" in done.stdout
        result = stage.latest()
        assert [(node.name, node.verdict) for node in result.nodes] == [(name, "pass") for name in NODES]
        assert {test.node for test in result.gpu_tests} == {NODES[1]}
        assert marks(stage) == [("pass", [])] * 3
        assert [(table.run, table.hosts) for table in result.tables] == [("later", 3)]
