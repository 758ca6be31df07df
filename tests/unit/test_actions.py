"""What the operator is told to do with each node, in each place, and after results are merged or opened again."""

import shlex

import pytest
from conftest import mega, settings_of
from test_saved import read, table

from benchmarks.health import Fleet, check
from fabricbench.collect.kubernetes.pods import host_of
from fabricbench.errors import BadInputError
from fabricbench.hardware.pools import Pool
from fabricbench.kinds.fleet import with_actions
from fabricbench.kinds.target import Slurm, Target
from fabricbench.results.actions import gravest, rejected, with_actions_by_hand
from fabricbench.results.gpus import inspect
from fabricbench.results.measurements import GpuReadings, SidecarReport
from fabricbench.results.merge import merge
from fabricbench.results.model import Fault, Gpu, GpuTest, Host, Node, Result
from fabricbench.results.nics import with_dead_nics
from fabricbench.results.xids import fault_of_xid

(MEGA,) = settings_of(**mega({}, {})).workloads
REBOOT = (
    "kubectl drain a --ignore-daemonsets && kubectl debug node/a -it --profile=sysadmin "
    "--image=docker.io/library/ubuntu:22.04 -- chroot /host systemctl reboot"
)
REBOOT_LABEL, NEW_GKE = "kubectl label nodes a cloud.google.com/perform-reboot=true", "v1.37.0-gke.3503000"
REPORT = "kubectl label node a cloud.google.com/fault-behavior="
BUNDLE = "fabricbench report FOLDER --bundle support.zip"
SLOW = Fault(kind="slow", message="is slow", action="report")
WRONG = Fault(kind="wrong", message="gives wrong values", action="report")
NVLINK, ECC, OFF_THE_BUS = map(fault_of_xid, (74, 48, 79))


def on(**pool):
    return MEGA.model_copy(update={"target": Target(pools={"gpu": Pool.model_validate(pool)})})


RESERVED = on(machineType="a3-megagpu-8g", reservation="ours")
SLURM = MEGA.model_copy(update={"target": Target(slurm=Slurm())})
PLACES = [RESERVED, MEGA, on(machineType="g4-standard-96"), on(machineType="g4-standard-12"), on(gpus=8), SLURM]


def told(workload, *faults, name="a", hosts=()):
    node = rejected(name, faults[0]).model_copy(update={"faults": list(faults)})
    return with_actions(workload, [node], hosts)[0]


def test_the_gravest_action():
    assert (gravest([]), gravest(["reboot", "retest", "reset"]), gravest(["report", "reboot"])) == (
        "none",
        "reboot",
        "report",
    )


def test_an_ecc_error_is_rebooted_and_reported_only_after_a_repeat():
    node = told(RESERVED, ECC)
    assert (node.action, node.action_command, node.report_command) == ("reboot", REBOOT, "")
    assert f"Only if the fault comes back, report its host with `{REPORT}XID`" in node.next_step
    assert "erases its local SSDs" in node.next_step


@pytest.mark.parametrize(
    ("faults", "reason"),
    [([SLOW], "PERFORMANCE"), ([SLOW, WRONG], "SDC"), ([OFF_THE_BUS, SLOW], "XID"), ([ECC, SLOW], "PERFORMANCE")],
)
def test_a_reserved_node_is_reported_with_its_reason_and_the_cost(faults, reason):
    node = told(RESERVED, *faults)
    assert (node.action, node.action_command, node.report_command) == ("report", REPORT + reason, REPORT + reason)
    assert "stops the VM" in node.next_step


@pytest.mark.parametrize("workload", [*PLACES[1:], on(machineType="g4-standard-96", reservation="ours")])
def test_any_other_node_goes_to_a_support_case(workload):
    node = told(workload, SLOW)
    assert (node.action, node.report_command) == ("report", "") and node.action_command.endswith(BUNDLE)


@pytest.mark.parametrize("version", ["", "v1.35.9-gke.9000000", "v1.37.0-gke.3502999", NEW_GKE, "v1.38.0-gke.1"])
def test_the_reboot_label_is_only_for_a_node_that_comes_back_from_it(version):
    host = host_of({"metadata": {"name": "a"}, "status": {"nodeInfo": {"kubeletVersion": version}}})
    assert told(MEGA, ECC, hosts=[host]).action_command == (REBOOT_LABEL if version >= NEW_GKE else REBOOT)


def test_a3_is_reset_as_root_from_the_drivers_folder():
    node = told(MEGA, NVLINK)
    assert node.action == "reset" and "kubectl debug node/a " in node.action_command
    assert "chroot /host /home/kubernetes/bin/nvidia/bin/nvidia-smi --gpu-reset;" in node.action_command
    assert node.action_command.endswith("gke-no-default-nvidia-gpu-device-plugin=false")


def test_g4_is_rebooted_and_a_fractional_one_recreated():
    whole, part = (told(each, NVLINK, hosts=[Host(name="a", zone="us-central1-b")]) for each in PLACES[2:4])
    assert (whole.action, whole.action_command) == ("reboot", REBOOT)
    assert (part.action, part.action_command) == ("reboot", "gcloud compute instances delete a --zone=us-central1-b")


def test_googles_label_is_offered_only_on_gke():
    assert (
        told(on(gpus=8), ECC, hosts=[Host(name="a", instance_id="7", kubelet_version=NEW_GKE)]).action_command
        == REBOOT_LABEL
    )
    assert told(on(gpus=8), ECC, hosts=[Host(name="a")]).action_command.startswith("kubectl drain a ")
    assert told(SLURM, ECC).action_command == "scontrol reboot ASAP nextstate=RESUME reason=fabricbench a"
    assert told(SLURM, SLOW).action_command.startswith("scontrol update NodeName=a State=DRAIN ")


def test_a_machine_probed_by_hand():
    nodes = [rejected("a", NVLINK), rejected("a", ECC), rejected("a", SLOW), Node(name="a", verdict="inconclusive")]
    commands = [node.action_command for node in with_actions_by_hand(nodes)]
    assert commands == ["sudo nvidia-smi --gpu-reset", "sudo reboot", BUNDLE, "fabricbench probe"]
    # The report may be read on another machine.
    assert all(node.next_step.startswith("Log in to it") for node in with_actions_by_hand(nodes[:2]))


@pytest.mark.parametrize("workload", PLACES)
def test_a_passed_node_needs_nothing_and_an_undecided_one_a_retest(workload):
    nodes = [Node(name="a", verdict="pass"), Node(name="b", verdict="inconclusive", next_step="Free it.")]
    passed, undecided = with_actions(workload, nodes)
    assert (passed.action, passed.action_command) == ("none", "")
    assert (undecided.action, undecided.next_step) == ("retest", "Free it.") and undecided.action_command


@pytest.mark.parametrize("workload", PLACES)
@pytest.mark.parametrize("fault", [NVLINK, ECC, SLOW], ids=lambda fault: fault.action)
def test_a_name_stays_text_and_a_second_telling_changes_nothing(workload, fault):
    name = "a b; $(c) 'd"
    odd, plain = told(workload, fault, name=name), told(workload, fault, name="NAME")
    assert shlex.split(odd.action_command) == [word.replace("NAME", name) for word in shlex.split(plain.action_command)]
    assert with_actions(workload, [odd]) == [odd]


@pytest.mark.parametrize(
    ("before", "after", "action"),
    [
        ("0, 0x0", "2, 0x0", "reboot"),
        ("0, 0x0", "[GPU requires reset], 0x0", "reboot"),
        ("0, 0x0", "[N/A], 0x0", "reboot"),
        ("0, 0x0", "0, 0x88", "report"),
        ("0, 0x0", "0, 0x20", "retest"),
        ("0, 0x20", "0, 0x20", "report"),
    ],
)
def test_what_nvidia_smi_shows(before, after, action):
    def reading(third):
        csv = "".join(f"{index}, H100, s, u, 580, {third if index == 3 else '0, 0x0'}\n" for index in range(8))
        return GpuReadings(events=[{"node": "a", "csv": csv}])

    found = inspect([Host(name="a")], {"before": reading(before), "after": reading(after)}, MEGA.machine)
    (node,) = with_actions(RESERVED, found.applied_to([]))
    assert (node.verdict, node.fault, node.action, node.faults[0].gpu) == ("fail", "gpu", action, 3)
    assert bool(node.report_command) == (action == "report")


def test_a_dead_nic_is_rebooted_first():
    (node,) = with_actions(RESERVED, with_dead_nics([], SidecarReport(dead_nics={"a": "eth3"}, working=1)))
    assert (node.action_command, node.faults[0].kind) == (REBOOT, "nic") and "pods/" in node.next_step


def test_a_slow_node_of_a_health_check_has_its_figure_beside_the_bar_and_the_fleet():
    (node,) = (node for node in check(Fleet(8, 1, slow={"n0001"})).nodes if node.verdict == "fail")
    (fault,) = node.faults
    assert (fault.action, fault.figure.check, fault.figure.value) == ("report", "busbw", node.busbw)
    assert fault.figure.value < fault.figure.bar < fault.figure.fleet


@pytest.mark.parametrize("order", [1, -1])
def test_a_merged_node_has_all_faults_and_the_gravest_action_with_its_command(order):
    test = GpuTest(node="a", index=0, model="H100", verdict="fail")
    runs = [
        Result(name="health", nodes=[told(RESERVED, ECC).model_copy(update={"busbw": 180.0})]),
        Result(name="gpus", nodes=[told(RESERVED, ECC, WRONG)], gpu_tests=[test]),
        Result(name="later", nodes=with_actions(RESERVED, [Node(name="a", verdict="inconclusive")])),
    ]
    merged = merge(runs[::order])
    (node,) = merged.nodes
    assert (node.faults, node.busbw, [each.run for each in merged.gpu_tests]) == ([ECC, WRONG], 180, ["gpus"])
    assert (node.action, node.action_command, node.next_step) == ("report", f"{REPORT}SDC", runs[1].nodes[0].next_step)


@pytest.mark.parametrize("order", [1, -1])
def test_a_merged_host_is_the_fuller_one_and_the_one_that_failed(order):
    gpus = [Gpu(index=index, name="H100") for index in range(2)]
    placed, probed = Host(name="a", physical_host="p1", gpus=gpus[:1]), Host(name="a", gpus=gpus)
    assert merge([Result(hosts=[placed]), Result(hosts=[probed])][::order]).hosts == [
        Host(name="a", physical_host="p1", gpus=gpus)
    ]
    failed = Result(hosts=[placed], nodes=[rejected("a", SLOW)])
    replaced = Result(hosts=[Host(name="a", physical_host="p2", gpus=gpus)], nodes=[Node(name="a", verdict="pass")])
    assert merge([failed, replaced][::order]).hosts == [placed]


@pytest.mark.parametrize(
    ("fault", "evidence", "action", "command"),
    [
        ("gpu", "GPU 0 has 2 uncorrected ECC errors", "reboot", REBOOT),
        ("gpu", "GPU 0 is throttled: power brake", "report", f"{REPORT}PERFORMANCE"),
        ("wrong", "gives wrong values", "report", f"{REPORT}SDC"),
        ("", "", "reboot", REBOOT),
    ],
)
def test_an_older_result_gets_actions_and_keeps_what_it_stored(fault, evidence, action, command):
    stored = {"name": "a", "verdict": "fail", "fault": fault, "evidence": [evidence], "next_step": "Old words."}
    stored["report_command"] = f"{REPORT}unspecified"
    others = [{"name": "b", "verdict": "inconclusive"}, {"name": "c", "verdict": "pass"}]
    nodes = read(verdict="fail", nodes=[stored, *others], context={"machine": "a3-megagpu-8g"}).nodes
    assert [node.action for node in nodes] == [action, "retest", "none"] and nodes[0].action_command == command
    assert nodes[0].model_dump(include=set(stored)) == stored


def test_an_older_slow_node_gets_its_figure():
    slow = {"name": "a", "verdict": "fail", "fault": "slow", "busbw": 90}
    figure = read(verdict="fail", nodes=[slow], context={"floor": 150}).nodes[0].faults[0].figure
    assert (figure.value, figure.bar) == (90, 150)


def gpu_test(verdict="pass", **figure):
    figures = [{"check": "matmul", "value": 600, "unit": "TFLOPS", "bar": 500} | figure]
    return {"gpu_tests": [{"node": "a", "index": 0, "model": "H100", "verdict": verdict, "figures": figures}]}


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        (gpu_test(), "pass"),
        (gpu_test("fail"), "fail"),
        (gpu_test("inconclusive"), "inconclusive"),
        (gpu_test(value=300), "fail"),
        ({"nodes": [{"name": "a", "verdict": "pass", "faults": [ECC.model_dump()]}]}, "fail"),
        ({"nodes": [{"name": "a", "verdict": "pass", "action": "reboot"}]}, "fail"),
    ],
)
def test_a_saved_pass_is_held_to_its_own_gpu_tests_and_faults(fields, verdict):
    assert read(tables=[table(300)], **fields).verdict == verdict


@pytest.mark.parametrize(
    ("fields", "where"),
    [
        (gpu_test(value=-1), r"gpu_tests\[0\].figures\[0\].value"),
        (gpu_test(earlier=[1, 1e300]), r"gpu_tests\[0\].figures\[0\].earlier\[1\]"),
        (
            {"nodes": [{"name": "a", "verdict": "fail", "faults": [ECC.model_dump() | {"gpu": -1}]}]},
            r"nodes\[0\].faults\[0\].gpu",
        ),
    ],
)
def test_an_impossible_figure_in_the_new_keys_is_refused(fields, where):
    with pytest.raises(BadInputError, match=where):
        read(**fields)


def test_a_slow_node_with_an_ecc_error_is_rebooted_first():
    csv = "".join(f"{index}, H100, s, u, 580, {int(index == 3)}, 0x0\n" for index in range(8))
    found = inspect([Host(name="a")], {"after": GpuReadings(events=[{"node": "a", "csv": csv}])}, MEGA.machine)
    (node,) = with_actions(RESERVED, found.applied_to([rejected("a", SLOW)]))
    assert (node.action_command, [fault.kind for fault in node.faults]) == (REBOOT, ["gpu", "slow"])


def test_the_step_after_a_reboot_is_the_retest():
    assert "test it again with `pulumi up --config retest=true`" in told(MEGA, ECC).next_step
    assert "test it again with `pulumi up`" in told(SLURM, ECC).next_step
