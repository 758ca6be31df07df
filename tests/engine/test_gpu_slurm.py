"""The GPU check on a real slurmctld and two slurmd."""

import pytest
from conftest import Stage, codes, rehearsed
from test_slurm import AWKWARD, KNOWN_HOSTS, OVER_SSH, queue

from fabricbench.rehearsal import layout
from fabricbench.rehearsal.slurm import SSH_KEY, SSH_PORT
from fabricbench.results.probes.passes import passes_in

pytestmark = pytest.mark.slow
# It hangs on one node, and on the other notes its variable and its CPUs.
HANGING = f"""#!/bin/sh
[ "$SLURMD_NODENAME" = node0 ] && exec sleep 600
printf %s "$NOTE $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE" >/tmp/note
exec {layout.SITE_PYTHON} "$@"
"""


def config(slurm, **runs):
    asked = {"fabricbench:slurm": slurm, "fabricbench:runs": [{"name": "a", "kind": "gpu", "gpusPerNode": 8}]}
    (usual,) = rehearsed(asked)["fabricbench:runs"]
    listed = [{**usual, "name": name, "duration": "1s", **run} for name, run in runs.items()]
    return {"fabricbench:slurm": slurm, "fabricbench:runs": listed}


@pytest.fixture(scope="module")
def stage():
    with Stage(config(OVER_SSH, gpus={})) as stage:
        stage.write(KNOWN_HOSTS, f"[localhost]:{SSH_PORT} {stage.path(f'{SSH_KEY}.pub').read_text()}")
        yield stage


def folder_of(stage, run):
    return max(stage.path(layout.PROJECT / "results").glob(f"*-{run}-*"))


def result_of(stage, run):
    return stage.result(f"results/{folder_of(stage, run).name}")


def verdicts(result):
    return {node.name: node.verdict for node in result.nodes}


def test_over_ssh_a_weak_gpu_s_node_alone_is_measured_again_and_rejected(stage):
    stage.set_fault("weak-gpu", "node1")
    stage.up()
    stage.clear_fault("weak-gpu")
    assert verdicts(stage.latest()) == {"node0": "pass", "node1": "fail"} and queue(stage) == []
    log = (folder_of(stage, "gpus") / "run.log").read_bytes()
    assert sorted(each.node for each in passes_in(log)) == ["node0", "node1", "node1"]
    assert max(map(len, log.splitlines())) < 1000


def test_through_a_wrapper_it_passes_and_no_node_is_blamed_for_what_the_site_lacks_or_another_s_hang(stage):
    stage.write(layout.BIN / "hanging", HANGING)
    runs = {
        "good": {},
        "bare": {"python": "python3"},
        "absent": {"python": "/opt/none/python"},
        "image": {"image": "example.com/pytorch:1"},
        "hang": {"python": "hanging", "timeout": "20s", "env": {"NOTE": AWKWARD, "NODE_NAME": "login"}},
    }
    stage.configure(config({"wrapper": ["sh", "-c"]}, **runs))
    stage.up()
    assert queue(stage) == []
    good = result_of(stage, "good")
    assert (good.verdict, verdicts(good)) == ("pass", {"node0": "pass", "node1": "pass"})
    for run, said in (("bare", "PyTorch cannot be imported"), ("absent", "cannot be started"), ("image", "no Pyxis")):
        result = result_of(stage, run)
        assert (result.verdict, set(verdicts(result).values())) == ("inconclusive", {"inconclusive"})
        assert said in result.findings[0].message, codes(result)
    hang = result_of(stage, "hang")
    assert verdicts(hang) == {"node0": "inconclusive", "node1": "pass"}
    assert any("On node0: the probe did not end within 20" in finding.message for finding in hang.findings)
    assert stage.path("/tmp/note").read_text() == f"{AWKWARD} 2 1"
