"""Judges nvidia-smi's account of a node's GPUs and their memory."""

import re
from dataclasses import dataclass

from fabricbench.results.gpus import gpu_faults, parse_gpus
from fabricbench.results.model import Gpu
from fabricbench.results.probes.passes import Reading
from fabricbench.results.probes.tools import (
    Readings,
    Row,
    State,
    address_in,
    by_index,
    failure,
    number,
    quoted,
    rows_of,
)
from fabricbench.runner.gpus import FIELDS
from fabricbench.units import count

REASONS = "clocks_throttle_reasons.active"
_BITS = re.compile(r"0x[0-9A-Fa-f]{1,16}")
_LOST = re.compile(r"Unable to determine the device handle.*")
# An idle GPU shows a few MiB, and the smallest CUDA program takes hundreds.
_IDLE_MIB = 256
# Older drivers answer with numbers.
_YES, _NO = ("Yes", "1"), ("No", "0")


@dataclass(frozen=True)
class Inventory:
    # The GPUs' indexes by PCI address.
    indexes: dict[str, int]
    # No GPU is lost or missing, so one at another address is not ours to judge.
    complete: bool


def reasons_in(row: Row) -> int:
    return int(row[REASONS], 16) if _BITS.fullmatch(row.get(REASONS, "")) else 0


def gpu_of(row: Row) -> Gpu:
    """The row must have an index. Fields that it lacks are left empty."""
    cells = row | {"index": str(number(row, "index"))}
    if not cells.get(REASONS, "").startswith("["):
        cells[REASONS] = hex(reasons_in(row))
    return parse_gpus(",".join(cells.get(name, "").replace('"', "") for name in FIELDS))[0]


def judge_gpus(state: State, tools: Readings, expected: int, always_has_ecc: bool) -> Inventory:
    """Fills in `state.gpus`, on which the other judges rely."""
    seen = by_index(tools.rows("gpus"))
    state.gpus = [_last_known(rows) for _, rows in sorted(seen.items())]
    for moment in ("before", "after"):
        if not any(reading.moment == moment for reading in tools.of("gpus")):
            state.unread.setdefault("nvidia-smi", f"it was not read {moment} the load")
    for reading in tools.of("gpus"):
        _judge_listing(state, reading, max(expected, len(seen)))
    complete = bool(seen) and not state.faults
    for gpu in state.gpus:
        _judge_answers(state, gpu, always_has_ecc)
    for index, (row, *_) in by_index(rows_of(tools.text("gpus", "before") or "")).items():
        if (used := number(row, "memory.used") or 0) > _IDLE_MIB:
            state.shared[index] = f"another process held {used:,} MiB of GPU {index} before the test"
    indexes = {address_in(row.get("pci.bus_id", "")): index for index, rows in seen.items() for row in rows}
    indexes.pop("", None)
    return Inventory(indexes, complete)


def _last_known(rows: list[Row]) -> Gpu:
    """A GPU that has stopped answering keeps the identity that it gave before."""
    gpus = [gpu_of(row) for row in rows]
    counts = [gpu.uncorrected_ecc for gpu in gpus if gpu.uncorrected_ecc is not None]
    errors = list(dict.fromkeys(error for gpu in gpus for error in gpu.errors))
    return gpus[0].model_copy(update={"uncorrected_ecc": max(counts, default=None), "errors": errors})


def _judge_listing(state: State, reading: Reading, expected: int) -> None:
    listed = len(by_index(rows_of(reading.text)))
    lost = _LOST.search(f"{reading.text}\n{reading.error}")
    cut_short = len(reading.text.strip().splitlines()) != 1 + listed or not reading.text.endswith("\n")
    if lost:
        state.blame(None, f"a GPU is lost: {quoted(lost[0])}", "reboot")
    elif not listed or (listed < expected and cut_short):
        why = failure(reading) if reading.error else "its answer could not be read"
        state.unread.setdefault("nvidia-smi", f"{why} ({reading.moment} the load)")
    elif listed < expected:
        state.blame(None, f"nvidia-smi lists {count(listed, 'GPU')} of {expected}", "reboot")
    elif reading.error:
        state.warn(quoted(f"{reading.error} {reading.text.strip().splitlines()[-1]}"))


def _judge_answers(state: State, gpu: Gpu, always_has_ecc: bool) -> None:
    """Throttling is left to the judge of the load. Google answers all the rest with a reboot."""
    for message in gpu_faults([gpu.model_copy(update={"throttled": []})], 1, always_has_ecc):
        state.blame(gpu.index, message, "reboot")
    if gpu.uncorrected_ecc is None and not (gpu.errors or always_has_ecc):
        state.not_run["ecc"] = "ECC is off or hidden"


def judge_remapping(state: State, tools: Readings, inventory: Inventory) -> None:
    """Rows that were remapped long ago are normal."""
    rows = [row for row in tools.rows("remapped-rows") if row.get("remapped_rows.pending") in (*_YES, *_NO)]
    if not rows:
        state.not_run["row-remapping"] = tools.excuse("remapped-rows", "the GPUs do not report it")
    for row in rows:
        index = inventory.indexes.get(address_in(row.get("gpu_bus_id", "")))
        subject = "a GPU" if index is None else f"GPU {index}"
        if row.get("remapped_rows.failure") in _YES:
            state.blame(index, f"{subject} failed to remap a bad row of its memory", "report")
        elif row["remapped_rows.pending"] in _YES:
            state.blame(index, f"{subject} has a bad row of memory that is remapped only at its next reset", "reset")


def answers_to(tools: Readings, tool: str, name: str) -> dict[int, str]:
    """Each GPU's latest value of one field, if it has one."""
    return {
        index: row[name]
        for index, rows in by_index(tools.rows(tool)).items()
        for row in rows
        if row.get(name, "") not in ("", "N/A") and not row[name].startswith("[")
    }


def judge_sram(state: State, tools: Readings) -> None:
    answers = answers_to(tools, "sram-threshold", "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded")
    if not answers:
        state.not_run["sram-threshold"] = tools.excuse("sram-threshold", "the GPUs do not report it")
    for index, exceeded in answers.items():
        if exceeded in _YES:
            state.blame(index, f"GPU {index} is past NVIDIA's threshold of uncorrected SRAM errors", "report")


def recovery_actions(tools: Readings) -> dict[int, str]:
    return answers_to(tools, "recovery-action", "gpu_recovery_action")


def judge_recovery(state: State, tools: Readings) -> None:
    answers = recovery_actions(tools)
    if not answers:
        state.not_run["recovery-action"] = tools.excuse("recovery-action", "the GPUs do not report it")
    for index, asked in answers.items():
        message = f"GPU {index} asks for the recovery action {asked}"
        if "Reboot" in asked:
            state.blame(index, message, "reboot")
        elif "Reset" in asked or "Drain" in asked:
            state.blame(index, message, "reset")
        elif asked != "None":
            state.warn(message)
