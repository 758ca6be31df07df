"""Our bar at size, and the search through a size that misses it."""

import random
from functools import partial
from itertools import count

import pytest
from conftest import codes, mega, settings_of
from fake_cluster import LAUNCH_SECONDS, FakeClock, FakeCluster
from transcripts import DONE, output

from fabricbench.cli.report import judge_files
from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import MEASUREMENTS_FILE, judge_again, keep_measurements
from fabricbench.collect.store import Destination, Store
from fabricbench.errors import BadInputError
from fabricbench.hardware.machines import MACHINES
from fabricbench.report.grids import reason
from fabricbench.results.files import judged as judged_log
from fabricbench.results.measurements import Measurements
from fabricbench.results.parse import parse_bytes
from fabricbench.units import GIB, MIB

# Google's two-node all-gather on A3 Mega, in GB/s.
PUBLISHED = {MIB: 7.34, 4 * MIB: 26.49, 16 * MIB: 79.49, 64 * MIB: 121.49, 256 * MIB: 166.55, 8 * GIB: 188.73}


def workload_of(nodes, pool=None, **run):
    keys = mega({"nodes": nodes, "placement": "none", **(pool or {})}, {"minBytes": "2G", **run})
    return settings_of(**keys).workloads[0]


def judged(nodes, speed, pool=None, **run):
    workload = workload_of(nodes, pool, **run)
    lines = [line for launch in workload.plan()["launches"] for line in output(launch, float(speed(launch)))]
    return workload.judge(Measurements(log="\n".join([*lines, DONE, ""]).encode()))


def sweep(collective, *speeds, **run):
    by_nodes = {2 << step: speed for step, speed in enumerate(speeds)}
    return judged(max(by_nodes), lambda launch: by_nodes[launch["nodes"]], scaling=True, collectives=collective, **run)


def soak(speeds, nodes=32, **run):
    keys = {"soak": "1m", "collectives": "all_reduce", "minBytes": "8G", "repeats": len(speeds)}
    return judged(nodes, lambda launch: speeds[launch["repeat"]], **keys, **run)


def test_a_fleet_that_falls_away_with_size_fails_at_the_first_slow_size():
    result = sweep("all_reduce", 330, 170, 80, 30, 12)
    assert result.verdict == "fail" and "8 nodes" in reason(result) and "our bar" in reason(result)


def test_an_all_reduce_may_halve_beyond_two_nodes_and_an_all_gather_may_not():
    assert sweep("all_reduce", 340, 185, 180, 175, 170, 165).verdict == "pass"
    assert sweep("all_gather", 188, 186, 184, 180, 175, 166).verdict == "pass"
    assert sweep("all_gather", 188, 110).verdict == "fail"


@pytest.mark.parametrize(("busbw", "verdict"), [(170.0, "pass"), (12.0, "fail")])
def test_a_log_with_two_nodes_and_more_is_judged_as_a_scaling_sweep(busbw, verdict):
    first, *_, last = workload_of(32, scaling=True, collectives="all_reduce").plan()["launches"]
    lines = [*output(first, 330.0), *output(last, busbw), DONE, ""]
    assert judged_log(parse_bytes("\n".join(lines).encode()), None).verdict == verdict


@pytest.mark.parametrize(("busbw", "verdict"), [(170.0, "pass"), (12.0, "fail")])
def test_the_sizes_may_come_in_a_log_each(tmp_path, busbw, verdict):
    first, *_, last = workload_of(32, scaling=True, collectives="all_reduce").plan()["launches"]
    for name, lines in (("two", output(first, 330.0)), ("more", output(last, busbw))):
        (tmp_path / name).write_text("\n".join([*lines, DONE, ""]))
    result = judge_files([str(tmp_path / "two"), str(tmp_path / "more")], MACHINES["a3-megagpu-8g"], None)
    assert result.verdict == verdict and "our bar" in result.findings[-1].message


def test_a_sweep_of_latencies_has_no_bar():
    assert codes(sweep("all_reduce", 0.01, 0.004, minBytes="1K", maxBytes="1K")) == ["not-judged"]


def test_a_fleet_that_is_slow_at_every_size_is_not_its_own_measure():
    assert sweep("all_reduce", 24, 12, 12).verdict == "fail"


@pytest.mark.parametrize("size", PUBLISHED)
def test_the_published_sweep_meets_our_bar_at_any_size_and_with_the_same_share_for_more_ranks(size):
    for nodes in (2, 64):
        if (top := size * nodes // 2) <= 16 * GIB:
            keys = {"soak": "1m", "collectives": "all_gather", "minBytes": top, "maxBytes": top, "repeats": 6}
            result = judged(nodes, lambda _: PUBLISHED[size], **keys)
            assert result.verdict == "pass" and "our bar" in result.findings[0].message


def test_the_bar_is_the_user_s_to_set():
    slowish = ("all_gather", 188, 150)
    assert [sweep(*slowish, minScaling=share).verdict for share in (0.7, 0.9)] == ["pass", "fail"]
    assert sweep("all_reduce", 330, 12, minScaling=0).verdict == "pass"
    assert sweep("all_reduce", 330, 12, minBusbw=10).verdict == "pass"
    assert sweep("all_reduce", 330, 12, minBusbw=10, minScaling=0.7).verdict == "fail"
    with pytest.raises(BadInputError, match=r"minScaling.*scaling or soak"):
        workload_of(4, minScaling=0.5)


def test_a_machine_without_a_published_floor_is_held_to_its_own_two_nodes():
    g4 = {"machineType": "g4-standard-48", "capacity": "onDemand"}
    assert [sweep("all_gather", 5, top, pool=g4).verdict for top in (4.8, 2)] == ["pass", "fail"]
    assert "Set minBusbw" in "".join(workload_of(2, g4, soak="1m").warnings())


def test_a_soak_has_a_bar_and_forgives_only_a_rare_dip():
    assert soak([12] * 8).verdict == "fail"
    assert soak([175] * 8).verdict == "pass"
    assert soak([175] * 20 + [60] + [175] * 19).verdict == "pass"
    assert soak([175] * 36 + [60] * 4).verdict == "inconclusive"


@pytest.mark.parametrize("speeds", [[175] * 96 + [12] * 4, [180] * 15 + [108] * 85, [180] * 85 + [113] * 15])
def test_a_soak_with_a_drop_that_lasts_does_not_pass(speeds):
    assert soak(speeds).verdict != "pass"


@pytest.mark.parametrize(
    "run", [{"env": {"NCCL_TESTS_SPLIT": "DIV 8"}}, {"collectives": [{"name": "reduce", "mask": 8}]}]
)
def test_a_bar_that_cannot_be_applied_is_warned_of_and_if_asked_for_refused(run):
    assert "has no bar" in "".join(workload_of(4, scaling=True, **run).warnings())
    with pytest.raises(BadInputError, match=r"minScaling.*cannot be applied"):
        workload_of(4, scaling=True, minScaling=0.9, **run)


class Fabric(FakeCluster):
    """A ring in topology order, as fast as its slowest node or link."""

    def __init__(self, nodes, rack_size, slow_nodes=(), slow_link=(), also=lambda hosts: 185.0, **run):
        super().__init__(workload_of(nodes, scaling=True, **{"collectives": "all_gather", **run}), FakeClock(5))
        self.deliver(range(nodes))
        self._racks = {f"node-{n}": f"rack-{n // rack_size:03}" for n in range(nodes)}
        for n, (name, node) in enumerate(self.all_nodes.items()):
            topology = {"block": "block", "subblock": self._racks[name], "host": f"{n:04}"}
            node["metadata"]["labels"] |= {f"cloud.google.com/gce-topology-{k}": v for k, v in topology.items()}
        self.speeds = {f"node-{n}": 70.0 for n in slow_nodes}
        self._slow_link, self._also = {f"rack-{n:03}" for n in slow_link}, also

    def _speed(self, hosts):
        racks = [self._racks[host] for host in hosts]
        crosses = any({racks[n - 1], racks[n]} == self._slow_link for n in range(len(racks)))
        return round(min(super()._speed(hosts), 60.0 if crosses else 185.0, self._also(hosts)), 2)


@pytest.fixture
def searched(tmp_path):
    def searched(cluster):
        workload, store = cluster.workload, Store(Destination.at("t", str(tmp_path), None, ()), "run", "")
        measured = collect(workload, partial(backend_for, cluster, "job", []), store, cluster.clock)
        result = workload.judge(measured)
        assert not measured.halts and not cluster.holds_gpus
        keep_measurements(workload, measured, store)
        store.save(result)
        assert judge_again(store.folder / MEASUREMENTS_FILE).findings == result.findings
        return result

    return searched


def rejected(result):
    return sorted(int(node.name.removeprefix("node-")) for node in result.nodes if node.verdict == "fail")


def test_a_healthy_sweep_spends_nothing_on_a_search(searched):
    result = searched(Fabric(8, 4))
    assert result.verdict == "pass" and "parts" not in result.context


@pytest.mark.parametrize("seed", range(12))
def test_the_slow_nodes_are_named_and_no_other(searched, seed):
    draw = random.Random(seed)
    nodes = (3, 4, 5, 7, 18, 32)[seed % 6]
    slow = sorted(draw.sample(range(nodes), 1 + nodes // 16))
    result = searched(Fabric(nodes, 8 if nodes < 16 else 6, slow_nodes=slow))
    assert (result.verdict, rejected(result)) == ("fail", slow)
    assert reason(result).startswith(f"node-{slow[0]} was twice slow beside")


@pytest.mark.parametrize("link", [(0, 1), (2, 3), (3, 4), (0, 7), (0, 3), (6, 7)])
def test_a_slow_link_is_named_and_no_node(searched, link):
    result = searched(Fabric(32, 4, slow_link=link))
    assert (result.verdict, rejected(result), codes(result)[0]) == ("fail", [], "bad-link")
    assert f"between rack-{link[0]:03} and rack-{link[1]:03}" in reason(result)


def test_a_node_alone_in_its_rack_is_not_blamed_for_its_link(searched):
    result = searched(Fabric(5, 4, slow_link=(0, 1)))
    assert (result.verdict, rejected(result)) == ("fail", [])


@pytest.mark.parametrize(("from_nodes", "code"), [(2, "slow-all-over"), (8, "slow-part")])
def test_a_fault_of_the_whole_fabric_blames_no_node(searched, from_nodes, code):
    result = searched(Fabric(16, 16, also=lambda hosts: 30.0 if len(hosts) >= from_nodes else 185.0))
    assert (result.verdict, rejected(result), codes(result)[0]) == ("fail", [], code)


def test_slow_links_everywhere_are_one_fault(searched):
    cluster = Fabric(32, 4, also=lambda hosts: 60.0 if len({int(h[5:]) // 4 for h in hosts}) > 1 else 185.0)
    result = searched(cluster)
    assert (rejected(result), codes(result)[0], result.context["parts"][-1]["round"]) == ([], "slow-all-over", 4)


def test_a_node_is_not_blamed_for_links_that_are_slow_for_its_partners_too(searched):
    result = searched(Fabric(9, 4, also=lambda hosts: 60.0 if len({int(h[5:]) // 4 for h in hosts}) > 1 else 185.0))
    assert (result.verdict, rejected(result)) == ("fail", [])


def test_congestion_that_sets_in_during_the_search_blames_no_node(searched):
    launches = count()
    result = searched(Fabric(16, 8, slow_nodes=[9], also=lambda _: 185.0 if next(launches) < 7 else 70.0))
    assert (result.verdict, rejected(result)) == ("fail", [])


@pytest.mark.parametrize("seed", range(10))
def test_noise_at_the_floor_names_nothing(searched, seed):
    draw = random.Random(seed)
    result = searched(Fabric(8, 4, minBusbw=170, also=lambda _: 165 * draw.uniform(0.95, 1.05)))
    assert result.context["parts"] and not {"bad-node", "bad-link", "bad-pair"} & set(codes(result))


@pytest.mark.parametrize(("slow", "rack_size"), [(0, 2), (9, 2), (0, 8), (9, 8)])
def test_a_slow_node_is_found_where_pairs_run_twice_as_fast(searched, slow, rack_size):
    class AllReduce(Fabric):
        def _speed(self, hosts):
            return (340.0 if len(hosts) == 2 else 180.0) * (0.5 if f"node-{slow}" in hosts else 1)

    assert rejected(searched(AllReduce(16, rack_size, collectives="all_reduce", minBusbw=150))) == [slow]


def test_a_node_lost_during_the_search_is_named(searched):
    cluster = Fabric(8, 4, slow_nodes=[6])
    cluster.clock.at(4.5 * LAUNCH_SECONDS, partial(cluster.lose, 3))
    result = searched(cluster)
    assert result.verdict == "fail" and any("it lost node-3" in finding.message for finding in result.findings)


@pytest.mark.parametrize("sizes", [(185.0, 185.0, 60.0), (185.0, 60.0, 60.0)])
def test_sizes_that_were_slow_only_once_are_no_failure(searched, sizes):
    speeds = iter(sizes)
    result = searched(Fabric(8, 4, also=lambda _: next(speeds, 185.0)))
    assert (result.verdict, rejected(result)) == ("inconclusive", []) and "Measured again" in reason(result)


def test_the_search_stays_within_the_run_s_time_limit(searched):
    result = searched(Fabric(2, 4, slow_nodes=[1], timeout="59s"))
    assert result.verdict == "fail" and "no-culprit" in codes(result) and "parts" not in result.context


def test_the_node_that_a_search_names_has_its_figure_and_action(searched):
    (node,) = searched(Fabric(16, 8, slow_nodes=[9])).nodes
    figure = node.faults[0].figure
    assert (node.action, figure.check, figure.value) == ("report", "busbw", node.busbw) and node.action_command
    assert figure.value < figure.bar < figure.fleet
