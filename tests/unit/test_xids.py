"""Each Xid gets the same advice from the table and from a raw log."""

import pytest
from conftest import shared
from test_causes import CUT, WHOLE, faults, judged

from fabricbench.results.signatures import signature_of
from fabricbench.results.xids import fault_of_xid

GOOGLE = {
    "none": (13, 31, 92, 94, 137),
    "reset": (74, 109, 149),
    "reboot": (48, 63, 64, 95, 119, 120),
    "report": (79, 140),
}


def line_of(xid, text="pid=1504, name=python"):
    return f"[12.5] NVRM: Xid (PCI:0000:84:00): {xid}, {text}"


def action_of(xid, line=""):
    fault = fault_of_xid(xid, line)
    return fault.action if fault else "none"


@pytest.mark.parametrize(("xid", "action"), [(xid, action) for action, xids in GOOGLE.items() for xid in xids])
def test_an_xid_gets_what_google_asks_for(xid, action):
    assert action_of(xid) == action


def test_a_log_and_the_table_agree_on_every_xid():
    for xid in range(1, 1000):
        assert signature_of(line_of(xid)).action == action_of(xid, line_of(xid)), xid


@pytest.mark.parametrize(
    ("xid", "text", "action"),
    [
        (145, "RLW_SRC_TRACK Nonfatal XC0 i0 Link 00", "none"),
        (145, "RLW_SRC_TRACK Fatal XC0 i0 Link 00", "reset"),
        (149, "NETIR_LINK_EVT Nonfatal XC0 i0 Link 04 (0x02a485c6 0x00000000)", "reset"),
        (154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", "reboot"),
        (154, "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)", "reset"),
        (154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "none"),
    ],
)
def test_some_xids_mean_what_their_line_says(xid, text, action):
    line = line_of(xid, text)
    assert action_of(xid, line) == signature_of(line).action == action


def test_an_xid_of_a_mig_instance_means_the_same():
    assert signature_of("NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7194").action == "none"


def test_a_fault_names_its_gpu_and_xid():
    fault = fault_of_xid(48, gpu=3)
    assert (fault.gpu, fault.xid, fault.message) == (3, 48, "GPU 3 logged Xid 48: an uncorrectable ECC error")


@pytest.mark.parametrize(
    "line", [line_of(48), "a: Test CUDA failure common.cu:1 'uncorrectable ECC error encountered'"]
)
def test_an_ecc_error_in_a_log_is_told_to_reboot(line):
    finding = judged(*CUT, line).findings[0]
    assert finding.code == "gpu-fault" and finding.next_step.startswith("Reboot")
    assert "perform-reboot=true" in finding.next_step and "report its host" not in finding.next_step


@pytest.mark.parametrize("xid", [8, 13, 31, 32, 43, 45, 92, 94, 137])
def test_another_programs_xid_does_not_fail_a_whole_run(xid):
    for result in (judged(line_of(xid), *WHOLE), judged(*WHOLE, line_of(xid))):
        assert result.verdict == "pass"
        assert any("no evidence against the node" in finding.message for finding in result.findings)


@pytest.mark.parametrize("xid", [13, 31, 137])
def test_a_run_that_died_of_its_own_xid_is_told_to_debug(xid):
    result = judged(*CUT, line_of(xid))
    assert faults(result)[0] == "gpu-kernel-fault" and result.findings[0].next_step.startswith("Debug")


def test_the_gravest_of_a_logs_xids_comes_first():
    result = judged(line_of(74), line_of(63), line_of(79))
    assert [finding.line for finding in result.findings] == [3, 1, 2]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("xid119", "Reboot"), ("xid149_xid154", "Reset"), ("fallen_off_bus", "Take the node out of use")],
)
def test_real_kernel_logs(name, advice):
    result = judged(*shared(f"logs/nodes/dmesg_{name}.log").read_text().splitlines())
    assert faults(result)[0] == "gpu-fault" and result.findings[0].next_step.startswith(advice)
