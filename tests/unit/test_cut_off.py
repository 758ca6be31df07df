"""A run that its deadline cuts off, with a fake cluster and clock."""

from functools import partial
from tempfile import mkdtemp

import pytest
from conftest import codes
from fake_cluster import EPOCH, LAUNCH_SECONDS
from test_collector import HEALTH_CHECK, cluster_for, not_passed

from fabricbench.collect.clock import timestamp
from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import MEASUREMENTS_FILE, judge_again, keep_measurements, result_of
from fabricbench.collect.store import Destination, Store
from fabricbench.results.files import open_result
from fabricbench.units import HOUR, MINUTE

RUNS = {"nccl": {"minBusbw": 100}, "health": HEALTH_CHECK | {"dryRun": False}, "gpu": {"kind": "gpu", "dryRun": False}}
each_kind = pytest.mark.parametrize("kind", RUNS)


@pytest.fixture
def collected(tmp_path):
    def collected(cluster, seconds):
        """With a deadline that many seconds in. The saved files give the same result again."""
        cluster.clock.deadline = timestamp(EPOCH + seconds)
        workload, store = cluster.workload, Store(Destination.at("test", mkdtemp(dir=tmp_path), None, ()), "run", "")
        connect = partial(backend_for, cluster, "job", workload.node_requirements([]))
        measured = collect(workload, connect, store, cluster.clock)
        keep_measurements(workload, measured, store)
        result = store.save(result_of(workload, measured, "run", "test"))
        for again in (judge_again(store.folder / MEASUREMENTS_FILE), open_result(str(store.folder))):
            assert (again.verdict, codes(again), not_passed(again)) == (
                result.verdict,
                codes(result),
                not_passed(result),
            )
        return result

    return collected


def four_nodes(kind):
    cluster = cluster_for({"nodes": 4}, RUNS[kind])
    cluster.deliver(range(4))
    return cluster


def assert_cut_off(result, cluster):
    assert (result.verdict, codes(result), result.nodes) == ("inconclusive", ["ttl-expired"], [])
    assert not cluster.holds_gpus
    assert all(len(node["metadata"]["labels"]) == 1 and not node["spec"] for node in cluster.all_nodes.values())


@each_kind
def test_a_run_that_ends_in_time_is_judged_as_ever(collected, kind):
    assert collected(four_nodes(kind), HOUR).verdict == "pass"


@each_kind
def test_a_run_stops_at_the_deadline_and_marks_no_node(collected, kind):
    cluster = four_nodes(kind)
    cluster.hangs = True
    result = collected(cluster, LAUNCH_SECONDS / 2)
    assert_cut_off(result, cluster)
    assert cluster.clock.now() < 2 * MINUTE and len(result.hosts) == 4


@each_kind
def test_what_dying_nodes_said_while_this_machine_slept_is_not_held_against_them(collected, kind):
    def with_a_bad_node():
        cluster = four_nodes(kind)
        cluster.speeds["node-1"], cluster.probes["node-1"] = 1.0, [b""]
        cluster.ecc_errors["node-1"] = 5
        return cluster

    assert collected(with_a_bad_node(), HOUR).verdict != "pass"
    cluster = with_a_bad_node()
    cluster.clock.at(LAUNCH_SECONDS / 2, partial(cluster.clock.sleep, 2 * HOUR))
    assert_cut_off(collected(cluster, HOUR), cluster)


def test_nodes_that_come_too_late_are_not_waited_for(collected):
    cluster = cluster_for({"capacity": "flexStart"}, step=MINUTE)
    assert_cut_off(collected(cluster, HOUR), cluster)
    assert cluster.clock.now() < HOUR + 5 * MINUTE


def test_a_run_whose_turn_comes_after_the_deadline_starts_nothing(collected):
    cluster = four_nodes("gpu")
    assert_cut_off(collected(cluster, -1), cluster)
    assert cluster.probed == []
