"""A GPU check as a run: its passes, its marks, the checks after it, and the retest."""

import json
from functools import partial

import pytest
from conftest import ROOT, codes, mega, settings_of
from fake_cluster import LAUNCH_SECONDS, FakeClock, FakeCluster
from probe_logs import no_load_log
from transcripts import event

from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import MEASUREMENTS_FILE, judge_again, keep_measurements, result_of
from fabricbench.collect.store import Destination, Store
from fabricbench.hardware.labels import GPU_CHECK, HEALTH, failed_none
from fabricbench.project import find_stack
from fabricbench.results.merge import merge
from fabricbench.settings.jobs import jobs_of
from fabricbench.units import HOUR, MINUTE

WEAK = {"slow": {(3, "matmul"): 0.5}}
# Above the model's floor, and as even as a healthy node: only the fleet shows it.
ALL_SLOW = {"slow": {(gpu, "matmul"): 0.84 for gpu in range(8)}}


def workload_of(nodes=4, pool=None, **run):
    keys = mega({"placement": "none", "nodes": nodes, **(pool or {})}, {"kind": "gpu", **run})
    return settings_of(**keys).workloads[0]


def cluster_of(workload, standing=None, **probes):
    cluster = FakeCluster(workload, FakeClock(5))
    cluster.deliver(range(workload.nodes))
    cluster.all_nodes = standing.all_nodes if standing else cluster.all_nodes
    cluster.probes = {name.replace("_", "-"): turns for name, turns in probes.items()}
    return cluster


def aimed(workload, **target):
    return workload.model_copy(update={"target": workload.target.model_copy(update=target)})


def verdicts(result):
    return [node.verdict for node in result.nodes]


def taints(cluster, index):
    return [taint["key"] for taint in cluster.node(f"node-{index}")["spec"].get("taints", ())]


@pytest.fixture
def checked(tmp_path):
    def checked(cluster, job="gpus-1-gpu", checks=(), earlier=()):
        workload = cluster.workload
        store = Store(Destination.at("test", str(tmp_path), None, workload.target.secrets), job, "")
        required = [*workload.node_requirements(list(checks)), *failed_none(earlier)]
        measured = collect(workload, partial(backend_for, cluster, job, required), store, cluster.clock)
        keep_measurements(workload, measured, store)
        result = store.save(result_of(workload, measured, job, "test"))
        again = judge_again(store.folder / MEASUREMENTS_FILE)
        assert (again.verdict, verdicts(again)) == (result.verdict, verdicts(result)) and not cluster.holds_gpus
        return result

    return checked


@pytest.mark.parametrize("nodes", [1, 4])
def test_a_healthy_fleet_passes_in_one_pass(checked, nodes):
    result = checked(cluster := cluster_of(workload_of(nodes)))
    assert (result.verdict, len(result.gpu_tests), len(cluster.probed)) == ("pass", 8 * nodes, nodes)
    assert all(host.pool == "mega" and len(host.gpus) == 8 for host in result.hosts)


@pytest.mark.slow
def test_2048_nodes_take_as_long_as_one(checked):
    cluster = cluster_of(workload_of(2048, {"machineType": "g4-standard-48"}), node_7=[{"slow": {(0, "matmul"): 0.5}}])
    assert [node.name for node in checked(cluster).nodes if node.verdict != "pass"] == ["node-7"]
    assert cluster.clock.now() < 3 * LAUNCH_SECONDS


@pytest.mark.parametrize(("turns", "verdict"), [([WEAK], "fail"), ([WEAK, {}], "pass")])
def test_only_an_outlier_is_measured_again(checked, turns, verdict):
    result = checked(cluster := cluster_of(workload_of(), node_2=turns))
    assert verdicts(result) == ["pass", "pass", verdict, "pass"] and cluster.probed[4:] == ["node-2"]


def test_a_floor_reaches_the_judge_under_its_check_s_name(checked):
    result = checked(cluster_of(workload_of(floors={"toGpu": 500})))
    assert {fault.figure.check for node in result.nodes for fault in node.faults} == {"to_gpu"}


def test_nodes_that_are_lost_hang_or_never_start_are_named_and_undecided(checked):
    cluster = cluster_of(workload_of(6, {"stragglerWait": "10s"}))
    cluster.deliver([5], starts=False)
    cluster.frozen = {"node-4"}
    cluster.clock.at(45, partial(cluster.lose, 3))
    result = checked(cluster)
    assert verdicts(result) == ["pass"] * 3 + ["inconclusive"] * 3 and len(cluster.probed) == 5
    said = " ".join(finding.message for finding in result.findings)
    assert all(f"node-{index}" in said for index in (3, 4, 5)) and "did not end within" in said
    assert {node.action_command for node in result.nodes[3:]} == {"pulumi up --config retest=true"}


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (no_load_log("node-0"), "No module named 'torch'"),
        (f"{event('error', code='missing-program', message='Cannot start py.')}\n".encode(), "Cannot start py"),
    ],
)
def test_a_node_that_cannot_be_loaded_is_not_blamed(checked, output, said):
    result = checked(cluster_of(workload_of(1), node_0=[output]))
    assert (result.verdict, verdicts(result)) == ("inconclusive", ["inconclusive"])
    assert any(said in finding.message for finding in result.findings)


@pytest.mark.parametrize("starts", [True, False])
def test_gke_s_critical_xid_rejects_a_node_with_or_without_a_pod(checked, starts):
    cluster = cluster_of(workload_of())
    cluster.deliver([1], starts)
    condition = {"type": "XidCriticalError", "status": "True", "reason": json.dumps({"48": True})}
    cluster.node("node-1")["status"] = {"conditions": [condition]}
    result = checked(cluster)
    assert (result.verdict, verdicts(result)) == ("fail", ["pass", "fail", "pass", "pass"])
    assert result.nodes[1].faults[0].xid == 48


def test_no_secret_is_saved(checked, tmp_path):
    outcomes = {(0, "memory"): {"error": "cannot open hunter2-token"}}
    broken = f"{event('error', code='probe-failed', message='No hunter2-token.')}\n".encode()
    workload = aimed(workload_of(), secrets=("hunter2-token",))
    assert checked(cluster_of(workload, node_0=[{"outcomes": outcomes}], node_1=[broken])).verdict == "fail"
    assert [file.name for file in tmp_path.glob("*/*") if b"hunter2" in file.read_bytes()] == []


def test_neither_check_lifts_the_other_s_taint(checked):
    first = cluster_of(workload_of(dryRun=False), node_2=[WEAK])
    first.node("node-0")["spec"]["taints"] = [{"key": HEALTH}]
    checked(first)
    assert (taints(first, 0), taints(first, 2)) == ([HEALTH], [GPU_CHECK.key])
    health = cluster_of(workload_of(kind="health", dryRun=False), first)
    health.deliver([2], starts=False)
    health.node("node-2")["spec"]["taints"] = [{"key": GPU_CHECK.key}]
    result = checked(health, "health-1")
    assert (result.verdict, taints(first, 0)) == ("inconclusive", []) and "left-out" in codes(result)
    assert [node.name for node in result.nodes if node.verdict != "pass"] == ["node-2"]
    assert taints(first, 2) == [GPU_CHECK.key] and health.clock.now() < 10 * LAUNCH_SECONDS


@pytest.mark.parametrize(
    ("change", "probed"), [({}, 0), ({"duration": "1m"}, 4), ({"privileged": True}, 4), ({"validityHours": 0}, 4)]
)
def test_a_recent_pass_spares_a_node_only_from_the_same_test(checked, change, probed):
    checked(first := cluster_of(workload_of()))
    result = checked(second := cluster_of(workload_of(**change), first), "gpus-2-gpu")
    assert (len(second.probed), result.verdict) == (probed, "pass" if probed else "inconclusive")


def test_a_node_must_pass_both_of_two_checks_of_one_kind(checked):
    checked(first := cluster_of(workload_of(), node_2=[WEAK]), "a-1-gpu")
    assert checked(cluster_of(workload_of(validityHours=0), first), "b-1-gpu").verdict == "pass"
    result = checked(cluster_of(workload_of(kind="health"), first), "health-1", ["b-1-gpu"], ["a-1-gpu"])
    assert [node.name for node in result.nodes] == ["node-0", "node-1", "node-3"]


@pytest.mark.parametrize(("after_the_reboot", "accepted"), [({}, 64), (ALL_SLOW, 63)])
def test_a_retest_of_the_shipped_acceptance_tests_only_the_rejected_node(checked, after_the_reboot, accepted):
    settings = find_stack(str(ROOT / "Pulumi.a3mega-accept.yaml")).offline_settings()
    gpus, health, *_ = settings.workloads
    last, now = jobs_of(settings, {}), jobs_of(settings, {"gpus": 2})
    checked(first := cluster_of(gpus, node_9=[ALL_SLOW]), last["gpus"].name)
    result = checked(cluster_of(health, first), last["health"].name, last["health"].checks)
    assert (result.verdict, len(result.nodes)) == ("pass", 63)

    again = cluster_of(aimed(gpus, retest_of=last["gpus"].name), first, node_9=[after_the_reboot])
    of_gpus = checked(again, now["gpus"].name)
    pairs = cluster_of(aimed(health, retest_of=last["health"].name), first)
    of_pairs = checked(pairs, now["health"].name, now["health"].checks)
    assert set(again.probed) == {"node-9"} and all("node-9" in pair.nodes for pair in of_pairs.pairs)
    assert of_pairs.verdict == "pass" and bool(of_pairs.pairs) == (accepted == 64)
    assert verdicts(merge([of_gpus, of_pairs])).count("pass") == accepted
    assert [node.action for node in of_gpus.nodes if node.verdict == "fail"] == ["report"] * (64 - accepted)
    labels = (node["metadata"]["labels"].values() for node in first.all_nodes.values())
    assert sum(set(now["soak"].checks) <= set(each) for each in labels) == accepted


def test_a_retest_after_an_edit_tests_every_node(checked):
    checked(first := cluster_of(workload_of(validityHours=0)))
    checked(second := cluster_of(aimed(first.workload, retest_of="gpus-edited-gpu"), first), "gpus-2-gpu")
    assert len(second.probed) == 4


@pytest.mark.parametrize(("fate", "undecided"), [("gone", "missing-mega-1"), ("made anew", "node-2")])
@pytest.mark.parametrize(("pool", "verdict"), [({}, "inconclusive"), ({"minNodes": 3}, "pass")])
def test_a_check_behind_another_does_not_forget_a_node_that_it_rejected(checked, fate, undecided, pool, verdict):
    pool = {"capacity": "flexStart", **pool}
    of_gpus = checked(first := cluster_of(workload_of(pool=pool)))
    health = workload_of(pool=pool, kind="health", validityHours=0)
    health = health.model_copy(update={"run": health.run.model_copy(update={"only_healthy_nodes": True})})
    pairs = cluster_of(health, first)
    pairs.speeds = {"node-2": 20.0}
    assert checked(pairs, "health-1", ["gpus-1-gpu"]).verdict == "fail"

    again = cluster_of(aimed(health, retest_of="health-1"), first)
    again.clock.sleep(HOUR)
    again.lose(2)
    if fate == "made anew":
        again.deliver([2], starts=False)
    result = merge([of_gpus, checked(again, "health-2", ["gpus-1-gpu"])])
    assert (result.verdict, [node.name for node in result.nodes if node.verdict != "pass"]) == (verdict, [undecided])


def test_a_node_that_the_earlier_check_excluded_is_no_loss(checked):
    first = cluster_of(workload_of())
    first.node("node-3")["metadata"]["labels"]["kubernetes.io/hostname"] = "node-3"
    first.workload = workload_of(excludeNodes="node-3")
    checked(first)
    result = checked(cluster_of(workload_of(kind="health"), first), "health-1", ["gpus-1-gpu"])
    assert (result.verdict, len(result.nodes)) == ("pass", 3)


def test_a_retest_that_finds_nothing_to_test_is_no_pass(checked):
    first = cluster_of(workload_of(optIn=True, validityHours=0), node_2=[WEAK])
    for node in first.all_nodes.values():
        node["metadata"]["labels"][f"{GPU_CHECK.key}-test"] = "true"
    checked(first)
    again = cluster_of(aimed(first.workload, retest_of="gpus-1-gpu"), first)
    again.deliver([2], starts=False)
    assert codes(checked(again, "gpus-2-gpu")) == ["nothing-tested"]


@pytest.mark.parametrize(("hours_later", "probed"), [(23, 1), (25, 4)])
def test_a_retest_that_is_left_on_spares_a_node_for_a_day(checked, hours_later, probed):
    checked(first := cluster_of(workload_of(validityHours=0), node_2=[WEAK]))
    again = cluster_of(aimed(first.workload, retest_of="gpus-1-gpu"), first)
    again.clock.sleep(hours_later * HOUR)
    assert checked(again, "gpus-2-gpu").verdict == "pass" and len(again.probed) == probed


def test_a_retest_of_one_gpu_has_others_to_compare_its_product_with(checked):
    wrong = [{"outcomes": {(0, "matmul"): {"digest": "other"}}}]
    workload = workload_of(pool={"machineType": "g4-standard-48"})
    checked(first := cluster_of(workload, node_2=wrong))
    again = cluster_of(aimed(workload, retest_of="gpus-1-gpu"), first, node_2=wrong)
    assert verdicts(checked(again, "gpus-2-gpu")) == ["pass", "pass", "fail", "pass"] and len(again.probed) == 3


def test_a_node_on_which_the_probe_hung_loses_its_earlier_pass(checked):
    checked(first := cluster_of(workload_of()))
    second = cluster_of(workload_of(validityHours=0), first)
    second.frozen = {"node-1"}
    checked(second, "gpus-2-gpu")
    checked(third := cluster_of(workload_of(), first), "gpus-3-gpu")
    assert third.probed == ["node-1"]


def test_a_check_behind_one_of_its_own_kind_can_be_repeated(checked):
    checked(first := cluster_of(workload_of(), node_0=[WEAK]), "quick-1-gpu")
    deep = workload_of(duration="10m")
    assert checked(cluster_of(deep, first, node_2=[WEAK]), "deep-1-gpu", ["quick-1-gpu"]).verdict == "fail"
    again = cluster_of(aimed(deep, retest_of="deep-1-gpu"), first)
    assert verdicts(checked(again, "deep-2-gpu", ["quick-1-gpu"])) == ["pass"] * 3 and again.probed == ["node-2"]


@pytest.mark.parametrize(("pulls", "verdict"), [(True, "pass"), (False, "inconclusive")])
def test_a_node_gets_time_to_pull_the_image_that_the_others_have(checked, pulls, verdict):
    cluster = cluster_of(workload_of())
    cluster.deliver([3], starts=False)
    cluster.pods("")[3]["status"]["conditions"].append({"type": "Initialized", "status": str(pulls)})
    cluster.clock.at(12 * MINUTE, partial(cluster.deliver, [3]))
    assert checked(cluster).verdict == verdict


def test_the_saved_result_has_a_command_that_can_be_pasted(checked, tmp_path):
    checked(cluster_of(workload_of(), node_0=[ALL_SLOW]))
    (file,) = tmp_path.glob("*/result.json")
    assert f"fabricbench report {file.parent} --bundle" in file.read_text() and "FOLDER" not in file.read_text()
