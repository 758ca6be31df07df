"""Judges the JSON of `dcgmi diag`, in versions 3 and 4."""

import json

from pydantic import AliasChoices, Field

from fabricbench.results.model import Action, Record
from fabricbench.results.probes.tools import Readings, State, failure, quoted

# DCGM's severities. It says to triage or does not know the others, which leaves the node undecided.
_MONITOR, _ISOLATE, _CONFIGURE, _RESET = 1, 2, 5, 6
# Its error ids. It asks for a reset when a desktop runs on the GPU.
_GRAPHICS_PROCESSES, _ROW_REMAP_FAILURE = 25, 80


class Complaint(Record):
    warning: str = ""
    error_id: int = 0
    error_severity: int = 0


class Outcome(Record):
    status: str = ""
    entity_group: str = "GPU"
    # Version 3 may list several, as in "0,1,2".
    entity: int | str = Field("", validation_alias=AliasChoices("entity_id", "gpu_id", "gpu_ids"))
    # Early releases of version 3 give only words.
    warnings: list[Complaint | str] | str = ""

    @property
    def ran(self) -> bool:
        return self.status.lower() in ("pass", "warn", "fail")

    @property
    def complaints(self) -> list[Complaint]:
        listed = [self.warnings] if isinstance(self.warnings, str) else self.warnings
        return [Complaint(warning=each) if isinstance(each, str) else each for each in listed if each]


class Test(Record):
    name: str
    results: list[Outcome] = Field(default_factory=list)
    test_summary: Outcome = Field(default_factory=Outcome)

    @property
    def ran(self) -> bool:
        return any(outcome.ran for outcome in (*self.results, self.test_summary))


class Category(Record):
    category: str = ""
    tests: list[Test | None] = Field(default_factory=list)


class Diagnosis(Record):
    runtime_error: str = ""
    test_categories: list[Category | None] = Field(default_factory=list)


class Output(Record):
    diagnosis: Diagnosis = Field(validation_alias=AliasChoices("DCGM Diagnostic", "DCGM GPU Diagnostic"))


def judge_diagnosis(state: State, tools: Readings) -> None:
    """The exit code says little: it is the same for persistence mode being off as for a failed test."""
    for reading in tools.of("dcgm"):
        try:
            # The tool may print other lines around its JSON.
            output, _ = json.JSONDecoder().raw_decode(reading.text, reading.text.index("{"))
            diagnosis = Output.model_validate(output).diagnosis
        except (ValueError, RecursionError):
            state.unread["dcgm"] = failure(reading) if reading.error else "its answer could not be read"
        else:
            _judge(state, diagnosis)


def _judge(state: State, diagnosis: Diagnosis) -> None:
    tests = [
        (group.category, test) for group in filter(None, diagnosis.test_categories) for test in group.tests if test
    ]
    of_hardware = [test for category, test in tests if category != "Deployment" and test.name != "software"]
    if diagnosis.runtime_error:
        state.unread["dcgm"] = quoted(diagnosis.runtime_error)
    elif not any(test.ran for _, test in tests):
        state.unread["dcgm"] = "it ran no test"
    elif of_hardware and not any(test.ran for test in of_hardware):
        state.unread["dcgm"] = "it skipped every test of the hardware"
    for _, test in tests:
        _judge_test(state, test)


def _judge_test(state: State, test: Test) -> None:
    name = quoted(test.name, 40)
    skipped = [quoted(str(outcome.entity), 40) for outcome in test.results if not outcome.ran]
    if not test.ran:
        state.not_run[f"dcgm {name}"] = "DCGM skipped it"
    elif skipped:
        state.not_run[f"dcgm {name}"] = quoted(f"DCGM skipped it on GPU {', '.join(skipped)}")
    # The summary repeats the GPUs' complaints, and adds those about no one GPU.
    heard: list[Complaint] = []
    for outcome in (*test.results, test.test_summary):
        complaints = outcome.complaints
        if outcome.status.lower() == "fail" and not (complaints or heard):
            complaints = [Complaint(warning="it failed, and gave no reason")]
        for complaint in complaints:
            if outcome is not test.test_summary or complaint not in heard:
                _judge_complaint(state, name, outcome, complaint)
        heard += complaints


def _judge_complaint(state: State, test: str, outcome: Outcome, complaint: Complaint) -> None:
    indexes = {str(gpu.index): gpu.index for gpu in state.gpus}
    gpu = indexes.get(str(outcome.entity)) if outcome.entity_group == "GPU" else None
    where = "" if gpu is None else f" on GPU {gpu}"
    message = f"DCGM's {test} test{where}: {quoted(complaint.warning).rstrip('.')}"
    harmless = complaint.error_severity in (_MONITOR, _CONFIGURE) or complaint.error_id == _GRAPHICS_PROCESSES
    if harmless:
        state.warn(message)
    elif complaint.error_severity in (_ISOLATE, _RESET):
        state.blame(gpu, message, _action(complaint))
    elif outcome.status.lower() == "fail":
        state.unread.setdefault("dcgm", message)
    else:
        state.warn(message)


def _action(complaint: Complaint) -> Action:
    """DCGM would isolate a GPU for one uncorrected ECC error, where Google asks for a reboot first."""
    if complaint.error_id == _ROW_REMAP_FAILURE:
        return "report"
    return "reset" if complaint.error_severity == _RESET else "reboot"
