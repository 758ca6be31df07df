"""A run as a guest among tenants, with a fake cluster and clock."""

import copy
from concurrent.futures import Future
from functools import partial

import pytest
from conftest import codes, mega, settings_of
from fake_cluster import FakeClock, FakeCluster
from probe_logs import no_load_log
from transcripts import DONE, event, output

from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import MEASUREMENTS_FILE, judge_again, keep_measurements, result_of
from fabricbench.collect.store import Destination, Store
from fabricbench.hardware.labels import CHECKS
from fabricbench.report.nodes import headline
from fabricbench.results.files import open_result
from fabricbench.units import MINUTE

each_check = pytest.mark.parametrize("kind", ["health", "gpu"])
THEIRS = {"existingCluster": {"context": "a", "namespace": "team"}}
OLD_LABELS = {
    key: value for check in CHECKS for key, value in ((f"{check.key}-result", "pass"), (check.passed_label, "a"))
}


def cluster_of(kind, nodes=6, keys=None, **run):
    keys = mega({"nodes": nodes}, {"kind": kind, "idleOnly": True, **run}, **keys or {})
    cluster = FakeCluster(settings_of(**keys).workloads[0], FakeClock(5))
    cluster.deliver(range(nodes))
    for node in cluster.all_nodes.values():
        node["metadata"]["labels"] |= OLD_LABELS
    return cluster


@pytest.fixture
def collected(tmp_path):
    def collected(cluster):
        workload, store = cluster.workload, Store(Destination.at("test", str(tmp_path), None, ()), "run", "")
        connect = partial(backend_for, cluster, f"job-1{workload.job_suffix}", workload.node_requirements([]))
        measured = collect(workload, connect, store, cluster.clock)
        keep_measurements(workload, measured, store)
        result = store.save(result_of(workload, measured, "run", "test"))
        again = judge_again(store.folder / MEASUREMENTS_FILE)
        assert (again.verdict, again.nodes) == (result.verdict, result.nodes) and not cluster.holds_gpus
        assert open_result(str(store.folder)).verdict == result.verdict and "collector-failed" not in codes(result)
        return result

    return collected


def untested(result):
    return {node.name: node.state for node in result.nodes if node.verdict != "pass"}


def untouched(cluster, before):
    return {name for name, node in cluster.all_nodes.items() if node == before[name]}


@each_check
def test_a_busy_node_keeps_its_labels_and_the_idle_ones_pass(collected, kind):
    cluster = cluster_of(kind, dryRun=False)
    cluster.occupy(2)
    before, result = copy.deepcopy(cluster.all_nodes), collected(cluster)
    assert (result.verdict, untested(result), untouched(cluster, before)) == ("pass", {"node-2": "busy"}, {"node-2"})
    assert headline(result) == "5 of 6 nodes accepted: 1 not tested"


@each_check
def test_a_fleet_that_is_all_busy_does_not_pass(collected, kind):
    cluster = cluster_of(kind)
    for index in range(6):
        cluster.occupy(index)
    result = collected(cluster)
    assert result.verdict == "inconclusive" and "nothing-tested" in codes(result) and cluster.clock.now() < 2 * MINUTE


@pytest.mark.parametrize("seen", [True, False])
@pytest.mark.parametrize(("kind", "nodes"), [("health", 2), ("gpu", 1)])
def test_a_preempted_node_and_its_partner_are_not_tested_and_keep_their_labels(collected, kind, nodes, seen):
    cluster = cluster_of(kind, dryRun=False)
    cluster.clock.at(30, partial(cluster.preempt, 2, seen))
    before, result = copy.deepcopy(cluster.all_nodes), collected(cluster)
    assert (result.verdict, list(untested(result).values())) == ("pass", ["gave-way"] * nodes), result.findings
    assert "node-2" in untested(result) and untouched(cluster, before) == set(untested(result))


@each_check
@pytest.mark.parametrize("second", range(0, 140, 5))
def test_no_moment_of_a_preemption_blames_a_node(collected, kind, second):
    cluster = cluster_of(kind, nodes=5)
    cluster.clock.at(second, lambda: cluster.holds_gpus and cluster.preempt(0))
    result = collected(cluster)
    assert result.verdict == "pass" and set(untested(result).values()) <= {"gave-way"}, result.findings


def test_what_a_dying_probe_says_is_not_held_against_its_node(collected):
    cluster = cluster_of("gpu")
    cluster.probes["node-2"] = [{"slow": {(3, "matmul"): 0.5}}, no_load_log("node-2")]
    cluster.clock.at(90, partial(cluster.preempt, 2))
    assert untested(collected(cluster)) == {"node-2": "gave-way"}


def test_a_slow_node_is_still_found_beside_a_preemption(collected):
    cluster = cluster_of("health", nodes=10)
    cluster.speeds["node-7"] = 60
    cluster.clock.at(30, partial(cluster.preempt, 2))
    result = collected(cluster)
    assert [node.name for node in result.nodes if node.verdict == "fail"] == ["node-7"]


@each_check
def test_without_idle_only_a_busy_node_keeps_the_run_from_passing(collected, kind):
    cluster = cluster_of(kind, idleOnly=False)
    cluster.occupy(2)
    assert collected(cluster).verdict == "inconclusive"


@each_check
@pytest.mark.parametrize("word", ["fail", "inconclusive"])
def test_a_rejected_node_that_gets_a_tenant_keeps_the_run_from_passing(collected, kind, word):
    cluster = cluster_of(kind)
    cluster.occupy(2)
    cluster.node("node-2")["metadata"]["labels"][f"{cluster.workload.check.key}-result"] = word
    result = collected(cluster)
    assert result.verdict == "inconclusive" and "still-rejected" in codes(result)


def test_a_cordoned_node_is_not_idle(collected):
    cluster = cluster_of("gpu")
    cluster.unschedule(2)
    cluster.node("node-2")["spec"]["unschedulable"] = True
    result = collected(cluster)
    assert (result.verdict, untested(result)) == ("pass", {"node-2": "busy"})


@pytest.mark.parametrize("is_cordoned", [True, False])
def test_a_dead_node_is_not_excused_as_busy(collected, is_cordoned):
    cluster = cluster_of("gpu")
    cluster.occupy(2)
    cluster.node("node-2")["spec"]["unschedulable"] = is_cordoned
    cluster.node("node-2")["status"] = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    result = collected(cluster)
    assert (result.verdict, result.nodes[2].evidence) == ("inconclusive", ["its kubelet does not answer"])


@each_check
def test_a_node_that_breaks_loses_its_pass_whoever_else_is_preempted(collected, kind):
    cluster = cluster_of(kind, nodes=12)
    cluster.probes["node-5"] = [b""]
    cluster.clock.at(30, partial(cluster.preempt, 2))
    cluster.clock.at(30, lambda: kind == "health" and cluster._set_pod(5, "Failed", "node-5"))
    assert untested(collected(cluster))["node-5"] in ("lost", "never-started")
    assert cluster.workload.check.passed_label not in cluster.node("node-5")["metadata"]["labels"]


def test_errors_that_were_read_before_a_preemption_stand(collected):
    cluster = cluster_of("health")
    cluster.ecc_errors["node-0"] = 5
    cluster.clock.at(30, partial(cluster.preempt, 0))
    assert [node.name for node in collected(cluster).nodes if node.verdict == "fail"] == ["node-0"]


@each_check
def test_a_node_that_goes_is_not_called_preempted(collected, kind):
    cluster = cluster_of(kind)
    cluster.clock.at(30, partial(cluster.lose, 2))
    result = collected(cluster)
    assert result.verdict == "inconclusive" and "gave-way" not in codes(result)


@pytest.mark.parametrize(
    ("nodes", "run", "happen"),
    [
        (2, {}, lambda cluster: cluster.occupy(1)),
        (3, {}, lambda cluster: cluster.clock.at(30, lambda: [cluster.preempt(n) for n in (0, 1)])),
        (6, {"timeout": "20s"}, lambda cluster: None),
        (
            6,
            {"idleOnly": False, "queue": "ours"},
            lambda c: c.clock.at(30, lambda: [c.preempt(n, False) for n in range(6)]),
        ),
    ],
    ids=["no idle partner", "partners pre-empted", "cut short", "evicted by its queue"],
)
def test_a_check_that_learnt_nothing_changes_no_label(collected, nodes, run, happen):
    cluster = cluster_of("health", nodes, THEIRS, optIn=False, **run)
    happen(cluster)
    before, result = copy.deepcopy(cluster.all_nodes), collected(cluster)
    undecided = {node.name for node in result.nodes if node.verdict == "inconclusive"}
    assert result.verdict == "inconclusive" and undecided and untouched(cluster, before) == undecided


def test_a_launch_that_a_preemption_ends_between_two_looks_is_no_failure(collected):
    cluster = cluster_of("nccl", nodes=2, collectives="all_reduce")

    def follow(pod, is_last, stop):
        start = output(cluster.workload.launches(2)[0], 185)[0]
        for line in (start, event("exit", code=137), DONE):
            is_last(f"{line}\n".encode())
        cluster.preempt(1)
        (done := Future()).set_result(None)
        return done

    cluster.follow = follow
    result = collected(cluster)
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "gave-way")


def test_a_benchmark_gives_way_and_does_not_wait_for_busy_nodes(collected):
    cluster = cluster_of("nccl", nodes=2)
    cluster.hangs = True
    cluster.clock.at(30, partial(cluster.preempt, 1))
    assert codes(collected(cluster))[0] == "gave-way"
    cluster = cluster_of("nccl", nodes=2)
    cluster.occupy(1)
    assert codes(collected(cluster)) == ["no-capacity"] and cluster.clock.now() < 3 * MINUTE


@each_check
def test_a_check_in_a_team_s_queue_starts_its_limits_when_it_is_admitted(collected, kind):
    cluster = cluster_of(kind, keys=THEIRS, idleOnly=False, queue="ours", optIn=False, startTimeout="2m")
    cluster.hold_in_the_queue()
    cluster.clock.at(8 * MINUTE, partial(cluster.deliver, range(6)))
    assert collected(cluster).verdict == "pass"
