"""Judges the Xids in a node's kernel log, which a reboot empties and a reset of the GPUs does not."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabricbench.results.model import Fault
from fabricbench.results.probes.smi import Inventory, recovery_actions
from fabricbench.results.probes.tools import Readings, State, address_in, quoted, uptime_in
from fabricbench.results.xids import FALLEN_OFF_THE_BUS, fault_of_xid
from fabricbench.units import DAY, HOUR, format_duration

_XID = re.compile(r"NVRM: Xid \(([^)]{1,30})\): (\d{1,4})\b")
_LOGGED_AT = re.compile(r"\[ *(\d{1,12})\.\d+\]")
# How far Azure's checks and gpud look back.
_LOOK_BACK = {"reboot": 2 * HOUR, "report": 3 * DAY}


class Entry(NamedTuple):
    xid: int
    address: str
    line: str


def judge_xids(state: State, tools: Readings, inventory: Inventory) -> None:
    before, after = tools.text("kernel-log", "before"), tools.text("kernel-log", "after")
    if before is None and after is None:
        state.not_run["kernel-log"] = tools.excuse("kernel-log", "it was not read")
        return
    # With only one reading, nothing is known to be new.
    first = (after or "") if before is None else before
    old = list(_entries(first))
    recovered = {index for index, asked in recovery_actions(tools).items() if asked == "None"}
    for entry in dict.fromkeys([*_entries(after or ""), *old]):
        gpu = inventory.indexes.get(entry.address)
        fault = fault_of_xid(entry.xid, entry.line, gpu)
        if not fault or _is_known(state, fault):
            continue
        age = _age(entry, uptime_in(first))
        when = _when_logged(age) if entry in old else "during the test"
        fault.message += f" ({when}, at PCI {entry.address})" if entry.address else f" ({when})"
        # A GPU that fell off the bus is in no list, and the others may look like a whole node.
        if gpu is None and inventory.complete and inventory.indexes and entry.xid not in FALLEN_OFF_THE_BUS.numbers:
            state.warn(f"{fault.message}, but it is not among the GPUs tested")
        elif entry not in old or _still_stands(fault, age, gpu in recovered):
            state.add(fault)
        else:
            state.warn(f"{fault.message}, but it may have been reset since")


def _entries(text: str) -> Iterator[Entry]:
    opening = ""
    for line in text.splitlines():
        if xid := _XID.search(line):
            yield Entry(int(xid[2]), address_in(xid[1]), quoted(line))
        elif "NVRM: The NVIDIA GPU" in line:
            opening = line
        elif "NVRM: " in line and "fallen off the bus" in line:
            # One wording names the GPU two lines earlier.
            naming = line if address_in(line) else opening
            yield Entry(FALLEN_OFF_THE_BUS.numbers[0], address_in(naming), quoted(naming))


def _age(entry: Entry, uptime: int | None) -> int:
    """In seconds, or 0 if it is not known."""
    logged_at = _LOGGED_AT.match(entry.line)
    return max(0, uptime - int(logged_at[1])) if logged_at and uptime else 0


def _when_logged(age: int) -> str:
    return f"{format_duration(age)} before the test" if age else "before the test"


def _still_stands(fault: Fault, age: int, recovered: bool) -> bool:
    """What a reset cures is left to the GPU's present state and the load, or no retest could ever pass."""
    if fault.action == "reboot" and recovered:
        return False
    return fault.action in _LOOK_BACK and age <= _LOOK_BACK[fault.action]


def _is_known(state: State, fault: Fault) -> bool:
    """The driver repeats itself."""
    return any((known.xid, known.gpu, known.action) == (fault.xid, fault.gpu, fault.action) for known in state.faults)
