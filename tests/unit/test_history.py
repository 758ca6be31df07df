"""Whom a history blames, and whom it does not."""

import random
from functools import partial

import pytest
from conftest import mega, settings_of
from fake_cluster import FakeClock, FakeCluster
from nightly_results import CRASH, ECC, check, host, read, save
from probe_logs import probe_log

from benchmarks.history import called_declines, simulated
from fabricbench.collect.collector import collect
from fabricbench.collect.kubernetes.backend import backend_for
from fabricbench.collect.record import result_of
from fabricbench.collect.store import Destination, Store
from fabricbench.history import summary
from fabricbench.history.html import to_html
from fabricbench.history.text import to_terminal
from fabricbench.results.model import Fault, Figure, GpuTest
from fabricbench.results.probes.passes import passes_in
from fabricbench.results.probes.verdicts import Expected, judge_passes
from fabricbench.runner.probe import checks


@pytest.fixture
def history(tmp_path):
    return lambda *results: read(save(tmp_path, *results))


def by_host(history):
    return {each.physical_host: each for each in history.hosts}


def test_a_host_is_followed_through_its_names_and_a_name_blames_no_later_host(history):
    found = history(
        check(0, (host("n0", "bad"), CRASH)),
        check(1, (host("n1", "bad"), CRASH), (host("n0", "good", "xyz"), "pass")),
    )
    rows = [(each.physical_host, each.nodes, each.results, each.failures, each.verdict) for each in found.hosts]
    assert rows == [("bad", ["n0", "n1"], 2, 2, "fail"), ("good", ["n0"], 1, 0, "pass")]
    assert [each.title for each in summary.repeat_offenders(found)] == ["Host bad"]


def test_two_checks_and_a_retest_in_one_night_are_one_offence(history):
    # They straddle midnight.
    nights = [check(0.85, (host(), ECC)), check(0.9, (host(), ECC), kind="health"), check(1.1, (host(), ECC))]
    (found,) = history(*nights).hosts
    assert (found.failures, found.offences, found.repeat_offender) == (3, 1, False)


def test_a_fleet_that_is_slow_all_over_makes_no_offender(history):
    slow = Fault(kind="slow", message="slow, as all are", action="retest", gpu=0)
    (found,) = history(*(check(night, (host(), slow)) for night in range(3))).hosts
    assert (found.failures, found.offences, found.verdict, found.action) == (3, 0, "fail", "retest")


@pytest.mark.parametrize(
    ("outcomes", "verdict", "action"),
    [
        (["busy", "skipped", "lost"], "untested", "retest"),
        (["inconclusive", "inconclusive"], "inconclusive", "retest"),
        (["pass", "inconclusive"], "inconclusive", "retest"),
        (["pass", "busy"], "pass", "none"),
        ([ECC, "inconclusive", "busy", "skipped", None], "fail", "reboot"),
        ([ECC, "pass"], "pass", "none"),
    ],
)
def test_only_a_pass_clears_and_only_a_failure_counts(history, outcomes, verdict, action):
    found = history(*(check(night, (host(), outcome)) for night, outcome in enumerate(outcomes)))
    for record in (found.hosts[0], next(gpu for gpu in found.gpus if gpu.serial == "b")):
        assert (record.verdict, record.action, record.failures) == (verdict, action, outcomes.count(ECC))


@pytest.mark.parametrize(("kind", "verdict"), [("health", "fail"), ("nccl", "fail"), ("gpu", "pass")])
def test_another_check_s_pass_clears_nothing(history, kind, verdict):
    later = check(1, (host(), None if kind == "nccl" else "pass"), kind=kind, name="gpu")
    assert history(check(0, (host(), ECC)), later).hosts[0].verdict == verdict


def test_a_benchmark_that_passes_lifts_its_own_blame_and_passes_no_node(history):
    found = history(check(0, (host(), CRASH), kind="nccl"), check(1, (host(), None), kind="nccl"))
    assert (found.hosts[0].verdict, found.hosts[0].failures) == ("untested", 1)


def test_vms_that_share_a_host_count_once_and_the_good_one_hides_nothing(history):
    (found,) = history(check(0, (host("n0", serials="ab"), ECC), (host("n1", serials="cd"), "pass"))).hosts
    assert (found.results, found.failures, found.verdict, found.gpus) == (1, 1, "fail", ["a", "b", "c", "d"])


OTHER_GPU = ECC.model_copy(update={"gpu": 2})


@pytest.mark.parametrize(
    ("first", "second", "night", "fault", "action"),
    [
        ({"boot_id": "1"}, {"boot_id": "2"}, 0.01, ECC, "report"),
        ({"instance_id": "1"}, {"instance_id": "2"}, 30, ECC, "report"),
        ({"boot_id": "1"}, {"boot_id": "2"}, 31, ECC, "reboot"),
        ({"boot_id": "1"}, {"boot_id": "1"}, 1, ECC, "reboot"),
        ({}, {"boot_id": "2"}, 1, ECC, "reboot"),
        ({"boot_id": "1"}, {"boot_id": "2"}, 1, OTHER_GPU, "reboot"),
        ({"boot_id": "1"}, {"boot_id": "2"}, 1, CRASH, "reboot"),
        ({"boot_id": "1"}, {"boot_id": "2", "serials": "axc"}, 1, ECC, "reboot"),
    ],
)
def test_the_same_fault_after_a_proven_reboot_is_reported(history, first, second, night, fault, action):
    (found,) = history(check(0, (host(**first), ECC)), check(night, (host(**second), fault))).hosts
    assert (found.action, found.faults[-1].after_reboot) == (action, action == "report")


def test_it_stays_reported_until_it_passes(history):
    nights = [check(night, (host(boot_id=boot), CRASH)) for night, boot in enumerate("122")]
    assert history(*nights).hosts[0].action == "report"
    (found,) = history(check(3, (host(boot_id="3"), "pass"))).hosts
    assert (found.action, found.repeat_offender) == ("none", True)


def test_where_no_reboot_is_known_the_advice_says_so(history):
    (found,) = history(check(0, (host(), ECC)), check(1, (host(), "pass")), check(2, (host(), ECC))).hosts
    assert found.action == "reboot" and "If it was rebooted since it first had this fault" in found.next_step


def test_a_gpu_takes_its_faults_to_its_next_host(history):
    found = history(
        *(check(night, (host("n0", "old", "abc", boot_id="1"), ECC)) for night in (0, 1)),
        check(2, (host("n0", "old", "axc"), "busy"), (host("n1", "new", "ybz", boot_id="2"), ECC)),
    )
    hosts, gpu = by_host(found), found.gpus[0]
    assert (gpu.serial, gpu.physical_hosts, gpu.offences, gpu.action) == ("b", ["old", "new"], 3, "report")
    assert (hosts["old"].failures, hosts["old"].offences, hosts["old"].action) == (2, 0, "retest")
    assert (hosts["new"].offences, hosts["new"].action) == (1, "report")
    assert [each.title for each in summary.repeat_offenders(found)] == ["GPU b"]
    assert all(not each.failures for each in found.gpus[1:])


def test_a_gpu_that_vanishes_has_not_been_replaced(history):
    (found,) = history(check(0, (host(), ECC)), check(1, (host(serials="ac"), "inconclusive"))).hosts
    assert found.verdict == "fail"


def test_with_no_physical_host_the_gpus_tell_machines_apart(history):
    found = history(
        check(0, (host("a", "", "abc"), CRASH), (host("b", "", "def"), "pass")),
        check(1, (host("a", "", ""), None), (host("b", "", ""), None), kind="osu"),
        check(2, (host("renamed", "", "abx"), CRASH), (host("a", "", "ghi"), "pass"), (host("b", "", "dec"), "pass")),
    )
    rows = [(each.nodes, each.results, each.offences) for each in found.hosts]
    assert rows == [(["a", "renamed"], 3, 2), (["a"], 1, 0), (["b"], 3, 0)]


@pytest.mark.parametrize("serial", ["", "0000000000000", "N/A"])
def test_a_hidden_serial_number_joins_no_machines(history, serial):
    found = history(check(0, (host("a", "", [serial]), CRASH)), check(1, (host("b", "", [serial]), CRASH)))
    assert [each.offences for each in found.hosts] == [1, 1] and found.gpus == []


def test_a_rehearsal_is_held_against_no_real_host(history):
    found = history(check(0, (host(), "pass")), *(check(n, (host(), ECC), cpu_figures=True) for n in (1, 2)))
    assert [(each.cpu_figures, each.failures) for each in found.hosts] == [(True, 2), (False, 0)]
    assert "Repeat offender: Host h (rehearsal)" in (text := to_terminal(found)) and "\n  h (rehearsal)  " in text


def test_a_real_check_on_kubernetes_shows_a_fault_that_outlives_a_reboot(tmp_path):
    workload = settings_of(**mega({"placement": "none", "nodes": 2}, {"kind": "gpu"})).workloads[0]
    for night in range(2):
        cluster = FakeCluster(workload, FakeClock(5))
        cluster.deliver(range(2))
        for name, node in cluster.all_nodes.items():
            node["metadata"]["labels"]["cloud.google.com/gce-topology-host"] = f"under-{name}"
            node["status"] = {"nodeInfo": {"bootID": f"{name}-{night}"}}
        crash = {"outcomes": {(3, "matmul"): {"error": "it crashed"}}, "time": 1.8e9 + 86400 * night}
        cluster.probes = {"node-1": [crash]}
        store = Store(Destination.at("test", str(tmp_path), None, ()), f"run-{night}", "")
        measured = collect(workload, partial(backend_for, cluster, "job", []), store, cluster.clock)
        assert store.save(result_of(workload, measured, f"run-{night}", "test")).nodes[1].action == "reboot"
    rows = [(each.physical_host, each.results, each.offences, each.action) for each in read(tmp_path).hosts]
    assert rows == [("under-node-1", 2, 2, "report"), ("under-node-0", 2, 0, "none")]


def test_the_probe_says_which_boot_it_ran_in(monkeypatch, capfd):
    monkeypatch.setattr(checks.state, "boot_id", lambda: "boot-7")
    monkeypatch.setattr(checks.Pass, "_read_state", lambda *_: None)
    monkeypatch.setattr(checks.Pass, "_open_gpus", lambda _: False)
    checks.Pass("a", 1, 0).run()
    passes = passes_in(capfd.readouterr().out.encode() + probe_log("older"))
    assert [each.boot_id for each in judge_passes(passes, Expected()).hosts] == ["boot-7", ""]


def fading(nights, share, per_day=1, **keys):
    """Four nodes of one GPU. `share` gives a node's speed from its number and how far along the nights are."""
    dice = random.Random(0)
    for night in range(nights):
        hosts = [host(f"n{number}-{night // 10}", f"h{number}", [f"s{number}"]) for number in range(4)]
        result = check(night / per_day, *((each, "pass") for each in hosts), **keys)
        speeds = [100 * share(number, night / nights) * dice.gauss(1, 0.005) for number in range(4)]
        for node, speed in zip(result.nodes, speeds, strict=True):
            node.busbw, figure = speed, Figure(check="matmul", value=7 * speed, unit="")
            result.gpu_tests.append(GpuTest(node=node.name, index=0, model="H100", verdict="pass", figures=[figure]))
        yield result


def one_fades(number, along):
    return 1 - 0.08 * along * (number == 2)


def test_slow_decline_is_named_and_plotted_while_every_check_still_passes(history):
    found = history(*fading(30, one_fades))
    assert {(each.title, each.decline.check) for each in summary.slower(found)} == {
        ("GPU s2", "matmul"),
        ("Host h2", "busbw"),
    }
    (decline,) = found.gpus[0].declines
    assert (decline.before, decline.now, decline.days) == (pytest.approx(687, 0.01), pytest.approx(651, 0.01), 30)
    assert "Slow decline: GPU s2" in to_terminal(found) and to_html(found).count("<svg") == 2


def test_a_fleet_that_slows_together_blames_no_node(history):
    found = history(*fading(30, lambda _, along: 1 - 0.1 * along))
    assert [each.title for each in summary.slower(found)] == ["The fleet of prod"] * 2


@pytest.mark.parametrize(
    "results",
    [
        fading(30, one_fades, cpu_figures=True),
        fading(30, one_fades, per_day=10),
        fading(30, lambda number, along: 0.5 if number == 2 and along > 0.9 else 1),
        fading(30, lambda number, along: 1 if number == 2 else 1 + 0.1 * along),
    ],
    ids=["a rehearsal", "three days of retests", "two bad nights", "the others got faster"],
)
def test_what_is_no_decline(history, results):
    assert summary.slower(history(*results)) == []


def test_other_settings_of_the_pair_test_start_a_new_series(history):
    results = list(fading(30, lambda number, along: 0.8 if number == 2 and along >= 0.5 else 1, gpu_tests=[]))
    for result in results[15:]:
        result.context["settings"]["maxBytes"] = 1
    assert not any(each.declines for each in history(*results).hosts)


@pytest.mark.parametrize("days", [8, 14, 30, 365])
def test_noise_is_seldom_called_a_decline(days):
    assert called_declines(simulated(1000, days, 0.05)) <= 1
    assert called_declines(simulated(1000, days, 0.01, dips=0.05)) == 0
    assert called_declines(simulated(1000, days, 0.02, memory=0.7)) <= 6


def test_a_loss_is_found_whether_it_is_gradual_or_a_step():
    assert called_declines(simulated(200, 90, 0.01, loss=0.08)) == 200
    stepped = simulated(200, 90, 0.01)
    stepped[:, -7:] *= 0.92
    assert called_declines(stepped) >= 195


def test_names_stay_text_on_the_page_and_in_the_terminal(history):
    name = "<script>\x1b[2J$x^$"
    fault = CRASH.model_copy(update={"message": name})
    found = history(*(check(night, (host(name, name, [name]), fault)) for night in range(2)))
    assert "<script" not in (page := to_html(found)) and "&lt;script" in page and page.count("<svg") == 1
    assert "\x1b" not in to_terminal(found)


def test_a_milder_failure_clears_no_graver_one(history):
    wrong = Fault(kind="wrong", message="GPU 1 gave wrong results", action="report", gpu=1)
    shared = Fault(kind="slow", message="slow, as all are", action="retest", gpu=1)
    nights = [check(night, (host(), outcome)) for night, outcome in enumerate([ECC, "pass", wrong, shared])]
    found = history(*nights)
    for record in (found.hosts[0], found.gpus[0]):
        assert (record.action, [each.open for each in record.faults]) == ("report", [False, True, True])
        assert nights[2].run_id in record.next_step
    assert summary.repeat_offenders(found)[0].fault.endswith(wrong.message)


@pytest.mark.parametrize("hosts", [("h", "h", ""), ("", "h", "h"), ("h", "", "h")])
def test_a_result_that_names_no_host_is_placed_by_its_gpus(history, hosts):
    nights = enumerate(zip(hosts, (ECC, ECC, "inconclusive"), strict=True))
    (found,) = history(*(check(night, (host(on=on), outcome)) for night, (on, outcome) in nights)).hosts
    assert (found.physical_host, found.results, found.offences, found.verdict) == ("h", 3, 2, "fail")


def test_gpus_that_move_together_join_no_hosts(history):
    found = history(check(0, (host(on="old"), CRASH)), check(1, (host(on="new"), "pass")))
    assert [(each.physical_host, each.failures) for each in found.hosts] == [("old", 1), ("new", 0)]
