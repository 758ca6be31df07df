"""The kernel log, the RDMA ports and DCGM, and how the probe runs a tool."""

import json
import os

import pytest
from conftest import shared
from fake_tools import HEALTHY, FakeNode, blamed, is_clean

from fabricbench.results.probes.passes import Reading
from fabricbench.results.probes.state import inspect_state
from fabricbench.runner.probe import state as probe_state

NOW = 1_000_000


def sample(name):
    return shared(f"logs/nodes/{name}").read_text()


def xid(number, ago=0, address="0000:9b:00", words="pid=1, name=python"):
    return f"[{NOW - ago}.000001] NVRM: Xid (PCI:{address}): {number}, {words}\n"


def with_log(old="", new="", node=None):
    node = node or FakeNode()
    node.before.dmesg, node.after.dmesg = (old, ""), (old + new, "")
    return node.state()


def at_addresses(*addresses):
    node = FakeNode(len(addresses))
    for index, address in enumerate(addresses):
        node.set(index, {"pci.bus_id": address})
    return node


def test_real_gsp_timeouts_are_one_fault_of_their_gpu():
    (fault,) = with_log(new=sample("dmesg_xid119.log")).faults
    assert (fault.gpu, fault.xid, fault.action) == (1, 119, "reboot")
    assert fault.message.endswith("(during the test, at PCI 0000:9b:00)")


def test_real_nvlink_xids_are_told_apart_by_pci_domain():
    node = at_addresses(*(f"000000{domain}:01:00.0" for domain in ("08", "09", "18", "19")))
    state = with_log(new=sample("dmesg_xid149_xid154.log"), node=node)
    assert sorted((f.gpu, f.xid) for f in state.faults) == [(0, 149), (0, 154), (1, 149), (1, 154), (2, 154), (3, 154)]
    assert {fault.action for fault in state.faults} == {"reset"}


def test_real_falls_off_the_bus_need_no_number():
    node = at_addresses("00000000:05:00.0", "00000000:18:00.0", "00000000:29:00.0")
    state = with_log(new=sample("dmesg_fallen_off_bus.log"), node=node)
    assert blamed(state) == [(0, "report"), (1, "report"), (2, "report")]


@pytest.mark.parametrize("number", [13, 31, 43, 92, 94, 137])
def test_a_programs_own_xid_is_no_evidence(number):
    assert is_clean(with_log(new=xid(number)))


def test_a_flood_of_harmless_xids_hides_no_grave_one():
    fatal = xid(145, 2, words="RLW Fatal XC0") + xid(145, 1, words="RLW Nonfatal XC0")
    state = with_log(new=fatal + "".join(xid(13, words=f"pid={pid}") for pid in range(500)))
    assert blamed(state) == [(1, "reset")]


@pytest.mark.parametrize(
    ("number", "ago", "recovery", "action"),
    [
        (74, 60, "[N/A]", None),
        (119, 60, "[N/A]", "reboot"),
        (119, 60, "None", None),
        (119, 3 * 3600, "[N/A]", None),
        (140, 86400, "None", "report"),
        (140, 4 * 86400, "None", None),
    ],
)
def test_an_old_xid_fails_only_while_nothing_can_have_cured_it(number, ago, recovery, action):
    state = with_log(old=xid(number, ago), node=FakeNode(8, HEALTHY | {"gpu_recovery_action": recovery}))
    assert blamed(state) == ([(1, action)] if action else [])
    assert len(state.warnings) == (0 if action else 1)


def test_an_old_xid_that_comes_again_is_new():
    state = with_log(old=xid(74, 600), new=xid(74))
    assert blamed(state) == [(1, "reset")] and not state.warnings


def test_an_xid_at_an_unknown_address_counts_only_if_a_gpu_is_missing():
    line = xid(140, 60, "0000:11:00")
    state = with_log(old=line)
    assert not state.faults and "not among the GPUs tested" in state.warnings[0]
    node = FakeNode(7)
    node.before.dmesg = node.after.dmesg = (line, "")
    assert blamed(node.state(8)) == [(None, "reboot"), (None, "report")]


def test_a_gpu_that_fell_off_the_bus_counts_although_nothing_lists_it():
    assert blamed(with_log(old=xid(79, 60, "0000:11:00"), node=FakeNode(7))) == [(None, "report")]


def test_an_xid_of_a_mig_instance_is_that_of_its_gpu():
    assert blamed(with_log(new=xid(95, address="0000:9b:00 GPU-I:05"))) == [(1, "reboot")]


def test_a_closed_kernel_log_is_not_run():
    node = FakeNode()
    node.before.dmesg = node.after.dmesg = ("", "dmesg exited with 1. Operation not permitted")
    state = node.state()
    assert is_clean(state) and "not permitted" in state.not_run["kernel-log"]


def test_a_sandboxs_made_up_log_is_not_taken_for_a_clean_one():
    assert "gVisor" in with_log(old="[    0.000000] Starting gVisor...\n").not_run["kernel-log"]


@pytest.fixture
def with_ports(tmp_path, monkeypatch):
    """Judges a node whose second port has these files before and after the load."""
    monkeypatch.setattr(probe_state, "_NICS", tmp_path)
    healthy = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "Ethernet", "counters/link_downed": "0"}

    def judge(before, after, hours=0):
        node = FakeNode(1)
        for moment, files, uptime in ((node.before, before, 50), (node.after, after, 110 + hours * 3600)):
            monkeypatch.setattr(probe_state, "_uptime", lambda uptime=uptime: f"uptime: {uptime}.5")
            for device, contents in (("mlx5_0", healthy), ("mlx5_1", healthy | files)):
                for name, content in contents.items():
                    path = tmp_path / device / "ports/1" / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(f"{content}\n")
            moment.nics = probe_state._nics()
        return node.state()

    return judge


def test_old_counts_of_a_port_are_normal(with_ports):
    state = with_ports({"counters/link_downed": "7"}, {"counters/link_downed": "7"})
    assert is_clean(state) and "nics" not in state.not_run


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"state": "1: DOWN"}, "went from ACTIVE to DOWN during the test"),
        ({"counters/link_downed": "1"}, "counted errors during the test: link_downed +1"),
        ({"counters/symbol_error": "200"}, "counted errors during the test: symbol_error +200"),
    ],
)
def test_a_port_that_fails_during_the_test_is_a_fault(with_ports, after, words):
    (fault,) = with_ports({}, after).faults
    assert (fault.kind, fault.action, fault.message) == ("nic", "reboot", f"mlx5_1 port 1 {words}")


@pytest.mark.parametrize(
    ("before", "after", "hours"),
    [
        ({"state": "1: DOWN"}, {"state": "1: DOWN"}, 0),
        ({}, {"counters/symbol_error": "5"}, 0),
        ({}, {"counters/symbol_error": "200"}, 2),
        ({}, {"hw_counters/rnr_nak_retry_err": "3"}, 0),
    ],
)
def test_a_port_that_may_be_sound_only_warns(with_ports, before, after, hours):
    state = with_ports(before, after, hours)
    assert not state.faults and "mlx5_1 port 1" in state.warnings[0]


def test_a_pod_that_sees_no_port_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(probe_state, "_NICS", tmp_path / "absent")
    node = FakeNode(1)
    node.before.nics = node.after.nics = probe_state._nics()
    assert "no port is visible" in node.state().not_run["nics"]


def with_dcgm(text, error=""):
    return inspect_state(
        [*FakeNode().readings(), Reading(moment="after", tool="dcgm", text=text, error=error)], 8, True
    )


def failing(severity, error_id=58, top="DCGM Diagnostic", entity="entity_id"):
    warnings = [{"warning": "A memory mismatch.", "error_id": error_id, "error_severity": severity}]
    results = [{entity: 0, "status": "Pass"}, {entity: 3, "status": "Fail", "warnings": warnings}]
    test = {"name": "memory", "results": results, "test_summary": {"status": "Fail", "warnings": warnings}}
    return json.dumps({top: {"test_categories": [{"category": "Hardware", "tests": [test]}]}})


def test_a_real_pass_of_dcgm_3_is_clean():
    state = with_dcgm(sample("dcgm3_level1_pass.json"))
    assert is_clean(state) and set(state.not_run) == {"nics"}


def test_a_real_failure_of_persistence_mode_only_warns():
    state = with_dcgm(sample("dcgm4_level2_config_fail_hardware_pass.json"), "dcgmi exited with 226.")
    assert not state.faults and not state.unread
    (warning,) = state.warnings
    assert warning.startswith("DCGM's software test on GPU 0: Persistence Mode")


def test_real_skipped_tests_prove_nothing():
    state = with_dcgm(sample("dcgm4_level2_config_fail_hardware_skip.json"), "dcgmi exited with 226.")
    assert not state.faults and state.unread == {"dcgm": "it skipped every test of the hardware"}
    assert {"dcgm memory", "dcgm pcie"} <= set(state.not_run)


@pytest.mark.parametrize(
    ("text", "action"),
    [
        (failing(2), "reboot"),
        (failing(6, 85), "reset"),
        (failing(2, 80), "report"),
        (failing(2, top="DCGM GPU Diagnostic", entity="gpu_id"), "reboot"),
        (f"Warning: a notice\n{failing(2)}\nand another", "reboot"),
    ],
)
def test_dcgm_blames_the_gpu_for_severities_2_and_6(text, action):
    state = with_dcgm(text, "dcgmi exited with 205.")
    assert blamed(state) == [(3, action)] and not state.unread
    assert state.faults[0].message == "DCGM's memory test on GPU 3: A memory mismatch"


@pytest.mark.parametrize(
    ("severity", "error_id", "decided"), [(1, 5, True), (5, 55, True), (6, 25, True), (3, 1, False), (4, 30, False)]
)
def test_other_failures_of_dcgm_blame_nobody(severity, error_id, decided):
    state = with_dcgm(failing(severity, error_id))
    assert not state.faults
    assert (bool(state.warnings), bool(state.unread)) == (decided, not decided)


@pytest.mark.parametrize(
    ("text", "error", "why"),
    [
        ("", "dcgmi is not installed", "not installed"),
        ("Error: Unable to start an embedded host engine.", "dcgmi exited with 253.", "embedded host engine"),
        ('{"DCGM Diagnostic": {"runtime_error": "DCGM is paused"}}', "", "DCGM is paused"),
        ('{"DCGM Diagnostic": {}}', "", "ran no test"),
        ('{"DCGM Diagnostic": {"test_categories": 7}}', "", "could not be read"),
        pytest.param('{"a":' * 100_000, "", "could not be read", id="deep"),
        (failing(2)[:-9], "", "could not be read"),
        (
            '{"DCGM GPU Diagnostic": {"test_categories": [{"tests": [{"name": "PCIe", "results": '
            '[{"gpu_ids": "0,1", "status": "Fail", "warnings": "Too slow"}]}]}]}}',
            "",
            "PCIe test: Too slow",
        ),
    ],
)
def test_a_diagnosis_that_settles_nothing_leaves_the_node_undecided(text, error, why):
    state = with_dcgm(text, error)
    assert not state.faults and why in state.unread["dcgm"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


def test_dcgms_json_is_kept_whatever_its_exit_code(install):
    install("dcgmi", """printf '{\\n\\t"asked" : "%s"\\n}' "$*"; exit 226""")
    assert probe_state.run_dcgm(1) == ("dcgm", '{"asked":"diag -j -r 1"}', "dcgmi exited with 226.")
    assert "-r 3 -p pcie.dont_bind_numa=1" in probe_state.run_dcgm(3)[1]


def test_a_tool_that_hangs_is_given_up(install, monkeypatch):
    monkeypatch.setattr(probe_state, "_LOAD_SECONDS", 0.05)
    install("nvidia-smi", "exec sleep 600")
    assert list(probe_state.read_state("load")) == [("load", "", "nvidia-smi did not answer within 0.05 s")]


def test_nvidia_smi_is_only_ever_asked(install, tmp_path):
    install("nvidia-smi", f"""echo "$*" >> {tmp_path}/calls; printf '\\377'""")
    install("dmesg", 'test -z "$*"')
    readings = {tool: (text, error) for tool, text, error in probe_state.read_state("before")}
    assert readings["gpus"] == ("\ufffd", "") and readings["kernel-log"][0].startswith("uptime: ")
    calls = (tmp_path / "calls").read_text().splitlines()
    assert sorted(call for call in calls if not call.startswith("--query-")) == ["nvlink -e", "nvlink -s"]
