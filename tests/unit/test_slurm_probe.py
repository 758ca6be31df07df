"""What the Slurm backend makes of a probe's step that did not end well."""

from conftest import FIXTURES

from fabricbench.collect.slurm_probe import unanswered

WHOLE = (FIXTURES / "probe/healthy.log").read_bytes()


def test_each_node_has_its_own_reason_and_one_that_ended_has_none():
    output = WHOLE + b"The probe on a ended with code 127\nThe probe on b ended with code 1\n"
    reasons = unanswered(["gpu-machine", "a", "b", "c"], output, "python9", "the probe did not end within 1m")
    assert list(reasons) == ["a", "b", "c"]
    assert reasons["a"].startswith("python9 cannot be started") and "ended with code 1." in reasons["b"]
    assert reasons["c"] == "the probe did not end within 1m"


def test_a_pass_that_was_cut_off_gets_slurm_s_cause():
    cancelled = b"slurmstepd: error: *** STEP 7.0 ON gpu-machine CANCELLED AT 2025-01-01T00:00:00 ***\n"
    output = b"".join(WHOLE.splitlines(keepends=True)[:-1]) + cancelled
    assert "cancelled" in unanswered(["gpu-machine"], output, "python3", "")["gpu-machine"]
