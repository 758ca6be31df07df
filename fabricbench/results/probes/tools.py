"""What the judges of a node's state share: the tools' words, and the account that they add to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabricbench.results.model import Action, Fault, Gpu
from fabricbench.results.probes.passes import Reading
from fabricbench.runner.probe.state import NO_ANSWER

# One GPU's answer to an nvidia-smi query, by field.
Row = dict[str, str]

_NUMBER = re.compile(r"(\d{1,20})(?: \w+)?")
_UPTIME = re.compile(r"uptime: (\d{1,12})")
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.IGNORECASE)


@dataclass
class State:
    """What a node's hardware knows of itself."""

    gpus: list[Gpu] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # By check, what does not apply or cannot be seen here.
    not_run: dict[str, str] = field(default_factory=dict)
    # By tool, what should have worked and did not. The node is then undecided.
    unread: dict[str, str] = field(default_factory=dict)
    # By GPU, the sign that another process was using it. That is no fault, but may explain a slow figure.
    shared: dict[int, str] = field(default_factory=dict)

    def blame(self, gpu: int | None, message: str, action: Action, kind: str = "gpu") -> None:
        self.add(Fault(kind=kind, message=message, action=action, gpu=gpu))

    def add(self, fault: Fault) -> None:
        if fault not in self.faults:
            self.faults.append(fault)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


class Readings:
    """The readings of one pass."""

    def __init__(self, readings: Iterable[Reading]) -> None:
        self._by_tool: dict[str, list[Reading]] = {}
        for reading in readings:
            self._by_tool.setdefault(reading.tool, []).append(reading)

    def of(self, tool: str) -> list[Reading]:
        return self._by_tool.get(tool, [])

    def text(self, tool: str, moment: str) -> str | None:
        """None unless the tool worked at that moment."""
        return next((each.text for each in self.of(tool) if each.moment == moment and not each.error), None)

    def rows(self, tool: str) -> list[Row]:
        """Of all moments, the earliest first."""
        return [row for reading in self.of(tool) for row in rows_of(reading.text)]

    def hung(self) -> dict[str, str]:
        """By tool. A GPU that hangs a query is not one that lacks the feature."""
        readings = [each for own in self._by_tool.values() for each in own]
        answered = {(each.tool, each.moment) for each in readings if NO_ANSWER not in each.error}
        return {each.tool: failure(each) for each in readings if (each.tool, each.moment) not in answered}

    def excuse(self, tool: str, otherwise: str) -> str:
        """Why the tool gave nothing to judge."""
        failed = [reading for reading in self.of(tool) if reading.error]
        if failed:
            return failure(failed[-1])
        return otherwise if self.of(tool) else "it was not read"


def failure(reading: Reading) -> str:
    """nvidia-smi gives its reason in its output."""
    return quoted(f"{reading.error} {reading.text[:300]}")


def quoted(text: str, most: int = 240) -> str:
    """A tool's words as one short, printable line."""
    return "".join(filter(str.isprintable, " ".join(text[: 4 * most].split())))[:most]


def rows_of(text: str) -> list[Row]:
    """The rows of nvidia-smi's CSV, which quotes nothing. Lines that do not fit its header are left out."""
    fields: list[str] = []
    rows = []
    for line in text.splitlines():
        cells = [cell.strip()[:100] for cell in line.split(",")]
        if not line.isprintable():
            continue
        if {"index", "gpu_bus_id"} & set(cells):
            # Without units, and by the name that every driver answers to.
            fields = [cell.partition(" [")[0].replace("_event_reasons.", "_throttle_reasons.") for cell in cells]
        elif len(cells) == len(fields):
            rows.append(dict(zip(fields, cells, strict=True)))
    return rows


def by_index(rows: Iterable[Row]) -> dict[int, list[Row]]:
    grouped: dict[int, list[Row]] = {}
    for row in rows:
        if (index := number(row, "index")) is not None:
            grouped.setdefault(index, []).append(row)
    return grouped


def number(row: Row, name: str) -> int | None:
    """A whole number, with or without its unit."""
    match = _NUMBER.fullmatch(row.get(name, ""))
    return int(match[1]) if match else None


def uptime_in(text: str) -> int | None:
    """Seconds since the node's boot, from a reading's first line."""
    match = _UPTIME.match(text)
    return int(match[1]) if match else None


def address_in(text: str) -> str:
    """The first PCI address, as the kernel log writes it. nvidia-smi pads the domain and uses capitals."""
    match = _ADDRESS.search(text)
    return f"{int(match[1], 16):04x}:{match[2]}:{match[3]}".lower() if match else ""
