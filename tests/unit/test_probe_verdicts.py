"""From the probe's logs to verdicts: real ones from an H100, and fleets made from those."""

import gzip
import io
import json
import random

import pytest
from conftest import FIXTURES
from probe_logs import CHECKS, no_load_log, probe_log

from fabricbench.cli.report import judge_files
from fabricbench.errors import BadInputError
from fabricbench.results.files import open_result, read_result
from fabricbench.results.probes.passes import Reading, passes_in
from fabricbench.results.probes.verdicts import Expected, judge_passes, to_measure_again

EIGHT = Expected(gpus=8)
G4 = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def fleet(nodes=3, **same):
    return b"".join(probe_log(f"good-{number}", **same) for number in range(nodes))


def twice(node="bad", **faults):
    return probe_log(node, **faults) + probe_log(node, seed=1, time=1.9e9, **faults)


def judge(log, expected=EIGHT, **more):
    return judge_passes(passes_in(log), expected, **more)


def not_passed(result):
    return {node.name: (node.verdict, node.action) for node in result.nodes if node.verdict != "pass"}


def codes(result):
    return {finding.code for finding in result.findings}


def real(name):
    return open_result(str(FIXTURES / "probe" / f"{name}.log"))


def test_a_real_healthy_gpu_passes_and_what_one_gpu_cannot_show_is_not_run():
    result = real("healthy")
    assert result.verdict == "pass"
    assert {"peer", "comparison", "nvlink", "nics"} <= result.nodes[0].not_run.keys()
    assert [figure.check for figure in result.gpu_tests[0].figures] == [each for each in CHECKS if each != "peer"]


def test_twenty_real_healthy_runs_pass_alone_and_as_a_fleet():
    passes = passes_in(gzip.decompress((FIXTURES / "probe" / "twenty-healthy.log.gz").read_bytes()))
    assert [judge_passes([each], Expected()).verdict for each in passes] == ["pass"] * 24
    nodes = [each.model_copy(update={"node": f"n{number}"}) for number, each in enumerate(passes)]
    result = judge_passes(nodes, Expected())
    assert result.verdict == "pass" and not any("comparison" in node.not_run for node in result.nodes)


def test_a_second_process_on_a_real_gpu_fails_it_and_is_named():
    (node,) = real("shared").nodes
    assert (node.verdict, node.action) == ("fail", "retest") and "End the other process" in node.next_step
    assert [fault.figure.check for fault in node.faults] == ["matmul", "memory"]
    assert all("another process" in fault.message for fault in node.faults)


def test_half_of_the_pcie_lanes_fail_a_gpu_that_has_no_like():
    result = judge(twice(gpus=1, slow={(0, "to_gpu"): 0.625, (0, "from_gpu"): 0.625}), Expected())
    assert [fault.figure.check for fault in result.nodes[0].faults] == ["from_gpu"]


def test_one_flipped_bit_on_a_real_gpu_fails_it():
    (node,) = real("flipped-bit").nodes
    assert (node.verdict, node.fault, node.action) == ("fail", "wrong", "report")
    assert node.evidence[0] == "GPU 0's matrix multiply gave 1 wrong result"


def test_a_real_bug_of_the_program_and_its_xid_43_blame_no_node():
    assert b"): 43, pid=" in (FIXTURES / "probe" / "crash.log").read_bytes()
    (node,) = real("crash").nodes
    assert (node.verdict, node.faults) == ("inconclusive", [])
    assert "device-side assert" in node.not_run["memory"]


def test_two_real_ranks_agree_on_the_product_and_the_weights():
    result = real("two-ranks")
    assert "comparison" not in result.nodes[0].not_run and "results-differ" not in codes(result)


@pytest.mark.parametrize("check", ["matmul", "memory", "to_gpu", "from_gpu", "peer"])
def test_a_slow_gpu_is_measured_again_and_only_then_fails(check):
    slow = {(5, check): 0.3 if check == "to_gpu" else 0.6}
    once = fleet() + probe_log("bad", slow=slow)
    assert not_passed(judge(once)) == {"bad": ("inconclusive", "retest")}
    assert to_measure_again(passes_in(once), EIGHT) == ["bad"]

    result = judge(fleet() + twice(slow=slow))
    assert not_passed(result) == {"bad": ("fail", "report")}
    (fault,) = result.nodes[0].faults
    assert (fault.gpu, fault.figure.check, len(fault.figure.earlier)) == (5, check, 1)
    assert [(test.node, test.index) for test in result.gpu_tests if test.verdict != "pass"] == [("bad", 5)]

    cleared = judge(once + probe_log("bad"))
    assert cleared.verdict == "pass" and "gpu-warning" in codes(cleared)


def test_a_gpu_that_is_slow_only_the_second_time_is_not_failed():
    log = fleet() + probe_log("bad", slow={(1, "matmul"): 0.8}) + probe_log("bad", slow={(2, "matmul"): 0.8})
    assert not_passed(judge(log)) == {"bad": ("inconclusive", "retest")}


def test_the_fleet_finds_what_the_floor_lets_through_even_with_half_of_it_slow():
    slow = {(gpu, "matmul"): 0.85 for gpu in range(8)}
    assert judge(twice(slow=slow)).verdict == "pass"
    assert list(not_passed(judge(fleet(1) + twice(slow=slow)))) == ["bad"]
    assert judge(fleet(1) + twice(slow=slow), Expected(max_slowdown=0.25)).verdict == "pass"


def test_a_fleet_that_is_slow_all_over_fails_and_nobody_is_told_to_report_it():
    slow = {(gpu, "matmul"): 0.7 for gpu in range(8)}
    result = judge(twice("a", slow=slow) + twice("b", slow=slow))
    assert not_passed(result) == {"a": ("fail", "retest"), "b": ("fail", "retest")}
    assert "slow-all-over" in codes(result)
    assert judge(twice(slow=slow), Expected(floors={"matmul": 400})).verdict == "pass"


def test_models_are_not_held_against_each_other():
    slower = {(gpu, check): 0.6 for gpu in range(8) for check in ("matmul", "memory", "training")}
    other = {(gpu, "matmul"): {"digest": "other"} for gpu in range(8)}
    result = judge(fleet() + probe_log("g4", model=G4, slow=slower, outcomes=other))
    assert (result.verdict, codes(result)) == ("pass", set())


def test_without_a_switch_a_copy_is_held_against_the_same_two_gpus_of_other_nodes():
    across_sockets = {(3, "peer"): 0.5, (7, "peer"): 0.5}
    good = fleet(model=G4, slow=across_sockets)
    assert judge(good).verdict == "pass"
    assert list(not_passed(judge(good + twice(model=G4, slow=across_sockets | {(3, "peer"): 0.2})))) == ["bad"]


def test_a_dead_link_blames_its_gpu_and_not_the_one_that_copies_to_it():
    result = judge(fleet() + twice(slow={(3, "peer"): 0.1, (4, "peer"): 0.1, (0, "training"): 0.5}))
    assert [fault.gpu for fault in result.nodes[0].faults] == [4]


def test_slow_training_alone_fails_the_node_and_no_one_gpu():
    result = judge(fleet() + twice(slow={(0, "training"): 0.5}))
    assert [(fault.gpu, fault.figure.check) for fault in result.nodes[0].faults] == [(None, "training")]


def test_a_model_with_no_floor_passes_only_beside_its_like():
    assert codes(alone := judge(probe_log("a", gpus=1, model="X"), Expected())) == {"no-floor"}
    assert alone.verdict == "inconclusive"
    assert judge(probe_log("a", model="X")).verdict == "pass"
    assert judge(probe_log("a", gpus=1, model="X"), Expected(floors={"matmul": 100})).verdict == "pass"


@pytest.mark.parametrize("check", ["matmul", "training"])
def test_a_result_that_no_other_gpu_has_fails_at_once_and_a_good_pass_does_not_clear_it(check):
    log = fleet() + probe_log("bad", outcomes={(6, check): {"digest": "other"}})
    for result in (judge(log), judge(log + probe_log("bad"))):
        assert not_passed(result) == {"bad": ("fail", "report")}
        assert [(fault.kind, fault.gpu) for fault in result.nodes[0].faults] == [("wrong", 6)]


def test_a_result_that_several_gpus_share_is_no_corruption():
    result = judge(fleet() + probe_log("other", outcomes={(gpu, "matmul"): {"digest": "b"} for gpu in range(8)}))
    assert (result.verdict, codes(result)) == ("pass", {"mixed-results"})


def test_of_two_gpus_that_differ_neither_is_blamed():
    result = judge(probe_log("a", gpus=2, outcomes={(1, "matmul"): {"digest": "b"}}), Expected())
    assert (result.verdict, codes(result)) == ("inconclusive", {"results-differ"})


def test_wrong_results_on_every_gpu_point_to_the_software():
    assert judge(fleet(outcomes={(gpu, "matmul"): {"wrong": 9} for gpu in range(8)})).verdict == "inconclusive"


def test_what_the_hardware_knows_decides_the_action_for_its_symptoms():
    ecc = {(2, "gpus"): (", 0, 0x", ", 3, 0x")}
    result = judge(fleet() + twice(state=ecc, slow={(2, "memory"): 0.5}, outcomes={(2, "memory"): {"wrong": 1}}))
    assert not_passed(result) == {"bad": ("fail", "reboot")}


def test_an_error_fails_a_gpu_only_if_it_comes_back_and_other_gpus_have_none():
    def failing(gpus, why="CUDA error: unknown error"):
        return {(gpu, "memory"): {"error": why} for gpu in gpus}

    once = fleet() + probe_log("bad", outcomes=failing([1]))
    assert not_passed(judge(once)) == {"bad": ("inconclusive", "retest")}
    assert to_measure_again(passes_in(once), EIGHT) == ["bad"]
    assert judge(once + probe_log("bad")).verdict == "pass"
    assert not_passed(judge(fleet() + twice(outcomes=failing([1])))) == {"bad": ("fail", "reboot")}
    assert judge(twice(outcomes=failing(range(8)))).verdict == "inconclusive"
    assert judge(fleet() + twice(outcomes=failing([1], "CUDA out of memory"))).verdict == "inconclusive"


def test_a_node_with_too_few_gpus_fails():
    assert not_passed(judge(fleet() + probe_log("bad", gpus=7))).keys() == {"bad"}
    assert judge(fleet() + probe_log("bad", gpus=7)).verdict == "fail"


def test_without_pytorch_nothing_passes_and_no_node_is_blamed():
    result = judge(fleet() + no_load_log("bare") + no_load_log("bare"))
    assert not_passed(result) == {"bare": ("inconclusive", "retest")}
    assert "no-pytorch" in codes(result) and set(CHECKS) <= result.nodes[0].not_run.keys()


def test_an_xid_from_the_nodes_condition_counts_unless_it_is_the_programs():
    assert not_passed(judge(fleet(), xids={"good-0": [48], "good-1": [13]})) == {"good-0": ("fail", "reboot")}


def test_a_gpu_has_the_drivers_number_when_pytorch_sees_only_some():
    lines = twice(gpus=4, slow={(0, "matmul"): 0.5}).splitlines(keepends=True)
    swap = {b'"uuid": "bad-0"': b'"uuid": "bad-3"', b'"uuid": "bad-3"': b'"uuid": "bad-0"'}
    log = b"".join(next((line.replace(a, b) for a, b in swap.items() if a in line), line) for line in lines)
    assert [fault.gpu for fault in judge(log, Expected()).nodes[0].faults] == [3]


def test_a_log_that_lost_any_line_does_not_pass():
    lines = (FIXTURES / "probe" / "healthy.log").read_bytes().splitlines(keepends=True)
    for lost in range(len(lines)):
        for kept in (lines[:lost] + lines[lost + 1 :], lines[: max(1, lost)]):
            assert read_result(io.BytesIO(b"".join(kept)), "log").verdict == "inconclusive", lost


def test_no_value_in_any_field_crashes_the_judge():
    dice, lines = random.Random(0), probe_log("a", gpus=2).splitlines()
    for _ in range(300):
        edited, at = list(lines), dice.randrange(len(lines))
        event = json.loads(lines[at].partition(b" ")[2])
        event[dice.choice(list(event))] = dice.choice([None, -1, 1e300, float("nan"), "", "x", [], {}, True, 99])
        edited[at] = b"@@fabricbench " + json.dumps(event).encode()
        assert json.loads(read_result(io.BytesIO(b"\n".join(edited)), "log").to_json())["schema"] == 1


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: "".join(f"node-7: {line}\nUserWarning: no NumPy\n" for line in text.splitlines()).encode(),
    ],
)
def test_a_log_as_people_save_it_gives_the_same_result(dress):
    text = (FIXTURES / "probe" / "healthy.log").read_text()
    assert read_result(io.BytesIO(dress(text)), "log").to_json() == real("healthy").to_json()


def test_logs_of_several_machines_are_one_fleet_and_a_copy_is_no_second_measurement(tmp_path):
    slow = {(gpu, "matmul"): 0.85 for gpu in range(8)}
    logs = {"good": fleet(), "first": probe_log("bad", slow=slow), "second": probe_log("bad", slow=slow, time=1.9e9)}
    for name, log in logs.items():
        (tmp_path / name).write_bytes(log)

    def verdict(*names):
        return judge_files([str(tmp_path / name) for name in names], None, None).verdict

    assert (verdict("good", "first", "first"), verdict("second", "good", "first")) == ("inconclusive", "fail")


def test_two_machines_of_one_name_are_refused():
    other = probe_log("b", time=1.9e9).replace(b'"node": "b"', b'"node": "a"')
    with pytest.raises(BadInputError, match="--node"):
        read_result(io.BytesIO(probe_log("a") + other), "log")


def test_a_node_that_lost_its_first_line_is_still_judged():
    rest = probe_log("bad", outcomes={(1, "memory"): {"wrong": 1}}).partition(b"\n")[2]
    assert not_passed(judge(fleet() + rest)) == {"bad": ("fail", "report")}
    assert not_passed(judge(fleet() + probe_log("cut").split(b"\n", 5)[5])) == {"cut": ("inconclusive", "retest")}


def test_a_line_that_came_twice_is_no_second_measurement():
    lines = probe_log("bad", slow={(1, "matmul"): 0.6}).splitlines(keepends=True)
    log = b"".join(line * (2 if b'"outcome"' in line else 1) for line in lines)
    assert not_passed(judge(fleet() + log)) == {"bad": ("inconclusive", "retest")}


def test_a_cut_copy_does_not_hide_the_whole_log():
    whole = probe_log("bad", outcomes={(1, "memory"): {"wrong": 1}})
    assert read_result(io.BytesIO(whole + whole[:3000]), "log").verdict == "fail"


@pytest.mark.parametrize("check", CHECKS)
def test_a_check_with_no_figure_and_no_reason_is_no_pass(check):
    result = judge(fleet() + probe_log("bad", outcomes={(3, check): {"value": None}}))
    assert not_passed(result) == {"bad": ("inconclusive", "retest")}


def test_gpus_that_pytorch_does_not_see_pass_only_if_the_run_asked_for_fewer():
    (whole,), (part,) = passes_in(probe_log("a")), passes_in(probe_log("a", gpus=2))
    part.readings = whole.readings
    (node,) = judge_passes([part], Expected()).nodes
    assert node.verdict == "inconclusive" and "2, 3, 4, 5, 6, 7" in node.evidence[0]
    (node,) = judge_passes([part], Expected(gpus=2)).nodes
    assert node.verdict == "pass" and "other-gpus" in node.not_run


def test_a_node_with_fewer_gpus_than_its_like_is_pointed_out():
    result = judge(fleet() + probe_log("short", gpus=7), Expected())
    assert ["short" in finding.message for finding in result.findings] == [True]


@pytest.mark.parametrize("check", ["matmul", "training"])
def test_a_node_whose_gpus_split_into_two_results_fails(check):
    # A ring passes a damaged gradient on to every rank behind the bad link.
    result = judge(fleet() + probe_log("bad", outcomes={(gpu, check): {"digest": "b"} for gpu in (5, 6, 7)}))
    assert not_passed(result) == {"bad": ("fail", "report")}
    assert [(fault.kind, fault.gpu) for fault in result.nodes[0].faults] == [("wrong", None)]


@pytest.mark.parametrize(
    ("check", "why", "action"),
    [
        ("training", "ArithmeticError: the loss went from 9.1 to nan, and should have fallen", "report"),
        ("peer", "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution", "reset"),
        ("memory", "RuntimeError: CUDA error: uncorrectable ECC error encountered", "reboot"),
    ],
)
def test_a_good_pass_does_not_clear_an_error_that_only_hardware_makes(check, why, action):
    log = fleet() + probe_log("bad", outcomes={(1, check): {"error": why}})
    for result in (judge(log), judge(log + probe_log("bad"))):
        assert not_passed(result) == {"bad": ("fail", action)}


def test_a_loss_that_falls_nowhere_blames_no_node():
    diverged = {(gpu, "training"): {"error": "ArithmeticError: the loss went from 9 to nan"} for gpu in range(8)}
    assert judge(fleet(outcomes=diverged)).verdict == "inconclusive"


def test_a_gpu_that_crashes_in_another_check_the_second_time_fails():
    first, second = ({(1, check): {"error": "its process died"}} for check in ("matmul", "memory"))
    log = fleet() + probe_log("bad", outcomes=first) + probe_log("bad", outcomes=second)
    assert not_passed(judge(log)) == {"bad": ("fail", "reboot")}


def test_an_error_is_not_held_against_a_node_with_another_model_or_pytorch():
    failing = {(gpu, check): {"error": "no kernel image is available"} for gpu in range(8) for check in CHECKS}
    older = twice(outcomes=failing).replace(b'"PyTorch": "2.', b'"PyTorch": "1.')
    for log in (twice(model="NVIDIA B200", outcomes=failing), older):
        assert not_passed(judge(fleet() + log)) == {"bad": ("inconclusive", "retest")}


def test_another_process_gets_no_node_rebooted_or_reported():
    held = {(2, "gpus"): (", 0 MiB", ", 70000 MiB")}
    crowded = twice(state=held, outcomes={(2, "matmul"): {"error": "CUBLAS_STATUS_ALLOC_FAILED"}})
    assert not_passed(judge(fleet() + crowded)) == {"bad": ("inconclusive", "retest")}
    assert not_passed(judge(fleet() + twice(state=held, slow={(1, "peer"): 0.5}))) == {"bad": ("fail", "retest")}
    slow = {(2, "matmul"): 0.5}
    held_at_first = probe_log("bad", state=held, slow=slow) + probe_log("bad", slow=slow)
    assert not_passed(judge(fleet() + held_at_first)) == {"bad": ("fail", "retest")}
    assert not_passed(judge(fleet() + twice(state=held, slow={(5, "matmul"): 0.5}))) == {"bad": ("fail", "report")}


@pytest.mark.parametrize("slow", [(2, "memory"), (1, "peer"), (0, "training")])
def test_a_slow_node_with_an_ecc_error_is_rebooted_however_that_is_known(slow):
    from_smi = judge(fleet() + twice(state={(2, "gpus"): (", 0, 0x", ", 3, 0x")}, slow={slow: 0.5}))
    from_gke = judge(fleet() + twice(slow={slow: 0.5}), xids={"bad": [48]})
    assert not_passed(from_smi) == not_passed(from_gke) == {"bad": ("fail", "reboot")}


def test_one_gpus_ecc_error_does_not_excuse_anothers_wrong_result():
    log = probe_log("bad", state={(2, "gpus"): (", 0, 0x", ", 3, 0x")}, outcomes={(5, "matmul"): {"wrong": 1}})
    assert not_passed(judge(fleet() + log)) == {"bad": ("fail", "report")}


def test_what_only_the_first_pass_could_not_settle_is_still_told():
    first, second = passes_in(twice("a"))
    first.readings.append(Reading(moment="after", tool="dcgm", error="dcgmi exited with 226."))
    (node,) = judge_passes([first, second], EIGHT).nodes
    assert node.verdict == "pass" and "226" in node.evidence[0]
