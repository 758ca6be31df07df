"""Judges what shows only while the GPUs work: throttling, and the PCIe link."""

import re
from collections import Counter
from typing import NamedTuple

from fabricbench.results.model import Gpu
from fabricbench.results.probes.smi import gpu_of, reasons_in
from fabricbench.results.probes.tools import Readings, Row, State, by_index, number, rows_of

_HOT, _SLOWDOWN = "software thermal slowdown", "hardware slowdown"
_TIME_THROTTLED = {
    "clocks_event_reasons_counters.sw_thermal_slowdown": _HOT,
    "clocks_event_reasons_counters.hw_thermal_slowdown": "hardware thermal slowdown",
    "clocks_event_reasons_counters.hw_power_brake_slowdown": "power brake",
}
_LASTING_SECONDS = 1
_IDLE = 0x1
# Healthy boards of these have 16 lanes. Smaller GPUs are often given fewer by design.
_FULL_WIDTH = re.compile(r"\b(H100|H200|B200)\b")
# Beside a Grace CPU, data goes over the chip-to-chip link, and PCIe may have one lane.
_GRACE = re.compile(r"\bG[BH]\d")
# DCGM's own least.
_LEAST_GENERATION = 3


def judge_throttling(state: State, tools: Readings) -> None:
    """The software power cap is what a healthy GPU does under a matrix multiply."""
    at_rest, loaded = by_index(tools.rows("gpus")), by_index(tools.rows("load"))
    before, after = (by_index(rows_of(tools.text("time-throttled", moment) or "")) for moment in ("before", "after"))
    timed = {index: _seconds_throttled(before[index][0], after[index][0]) for index in before.keys() & after.keys()}
    if not any(timed.values()):
        state.not_run["time-throttled"] = tools.excuse("time-throttled", "the GPUs do not report it")
    for gpu in state.gpus:
        _judge_reasons(state, gpu, loaded.get(gpu.index, []), at_rest[gpu.index], timed.get(gpu.index, {}))


def _seconds_throttled(before: Row, after: Row) -> dict[str, float]:
    """The counters are in microseconds, and hold all that happened before the test too."""
    seconds = {}
    for name, reason in _TIME_THROTTLED.items():
        first, last = number(before, name), number(after, name)
        if first is not None and last is not None:
            seconds[reason] = (last - first) / 1e6
    return seconds


def _judge_reasons(state: State, gpu: Gpu, loaded: list[Row], at_rest: list[Row], seconds: dict[str, float]) -> None:
    throttled = [(row, gpu_of(row).throttled) for row in loaded + at_rest]
    seen = Counter(reason for _, reasons in throttled for reason in reasons)
    counted = {reason: spent for reason, spent in seconds.items() if spent >= _LASTING_SECONDS}
    gpu.throttled = list(dict.fromkeys([*seen, *counted]))
    if not gpu.throttled:
        return
    said = ", ".join(
        f"{reason} for {counted[reason]:.0f} s" if reason in counted else reason for reason in gpu.throttled
    )
    said += next((_circumstances(row) for row, reasons in throttled if reasons), "")
    # The driver holds a warm GPU back for moments, and a change of clocks shows as a hardware slowdown.
    readings_needed = {_HOT: max(2, len(loaded)), _SLOWDOWN: 2}
    if any(seen[reason] >= readings_needed.get(reason, 0) for reason in gpu.throttled):
        state.blame(gpu.index, f"GPU {gpu.index} is throttled: {said}", "report", kind="slow")
    else:
        state.warn(f"GPU {gpu.index} was throttled briefly: {said}")


def _circumstances(row: Row) -> str:
    clock, heat = number(row, "clocks.current.sm"), number(row, "temperature.gpu")
    return "" if clock is None or heat is None else f" ({clock} MHz at {heat} °C)"


class Link(NamedTuple):
    width: int
    most_width: int
    generation: int
    most_generation: int


def judge_pcie(state: State, tools: Readings) -> None:
    loaded = by_index(tools.rows("load"))
    links = {gpu.index: link for gpu in state.gpus if (link := _best_link(loaded.get(gpu.index, [])))}
    if any(_GRACE.search(gpu.name) for gpu in state.gpus):
        state.not_run["pcie"] = "these GPUs reach their host over a chip-to-chip link"
        return
    if not links:
        state.not_run["pcie"] = tools.excuse("load", "no GPU reported its link under load")
    for gpu in state.gpus:
        if gpu.index in links:
            alike = [links[other.index] for other in state.gpus if other.name == gpu.name and other.index in links]
            _judge_link(state, gpu, links[gpu.index], alike)


def _best_link(rows: list[Row]) -> Link | None:
    """An idle GPU narrows and slows its link to save power."""
    names = ("width.current", "width.max", "gen.current", "gen.max")
    links = (Link(*(number(row, f"pcie.link.{name}") or 0 for name in names)) for row in rows if _is_working(row))
    return max(filter(all, links), default=None)


def _is_working(row: Row) -> bool:
    return not reasons_in(row) & _IDLE


def _judge_link(state: State, gpu: Gpu, link: Link, alike: list[Link]) -> None:
    """A host may give all its GPUs less than they could take, and the copies then show what that costs."""
    narrow = link.width < link.most_width
    slow = link.generation < link.most_generation
    message = (
        f"GPU {gpu.index}'s PCIe link is x{link.width}, generation {link.generation} under load, "
        f"of x{link.most_width}, generation {link.most_generation}"
    )
    too_narrow = _FULL_WIDTH.search(gpu.name) or link.width < max(other.width for other in alike)
    too_slow = link.generation < max(_LEAST_GENERATION, *(other.generation for other in alike))
    if (narrow and too_narrow) or (slow and too_slow):
        # A reboot trains the link anew.
        state.blame(gpu.index, message, "reboot")
    elif narrow or slow:
        state.warn(message)
