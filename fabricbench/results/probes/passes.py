"""Reads the probe's events, of any number of nodes and in any interleaving, into passes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError

from fabricbench.errors import BadInputError
from fabricbench.results.model import Record
from fabricbench.runner.transcript import MARKER
from fabricbench.units import MIB

MAX_BYTES = 256 * MIB
PROBE_BEGINS = f'{MARKER}{{"event": "probe"'.encode()
EVENTS = ("probe", "software", "device", "outcome", "reading", "continued", "no-load", "probed")


class Device(Record):
    """A GPU as PyTorch numbers and names it."""

    gpu: int = Field(ge=0)
    model: str
    uuid: str = ""
    processors: int = 0


class Outcome(Record):
    """Of one check on one GPU. It has a value, an error, or the reason why it does not apply."""

    gpu: int = Field(ge=0)
    check: str
    value: float | None = Field(None, ge=0, le=1e12)
    # How many results differed from what the same GPU had computed or been given.
    wrong: int = Field(0, ge=0)
    digest: str = ""
    error: str = ""
    skipped: str = ""
    # The other end of a copy between GPUs.
    peer: int | None = None


class Reading(Record):
    """A tool's own words about the node's state."""

    moment: Literal["before", "load", "after"]
    tool: str
    text: str = ""
    # It failed, or is not there.
    error: str = ""
    # Of the text, which comes in pieces.
    length: int | None = None


class Pass(Record):
    """One round of all checks on one node."""

    node: str
    time: float = 0
    boot_id: str = ""
    versions: dict[str, str] = Field(default_factory=dict)
    devices: list[Device] = Field(default_factory=list)
    outcomes: list[Outcome] = Field(default_factory=list)
    readings: list[Reading] = Field(default_factory=list)
    # Why no GPU could be loaded, such as that there is no PyTorch.
    code: str = ""
    error: str = ""
    # It came to its end, and none of its lines was lost.
    whole: bool = False
    ended: float = 0

    def model_of(self, gpu: int) -> str:
        return next((device.model for device in self.devices if device.gpu == gpu), "")

    def renumbered(self, numbers: Mapping[int, int]) -> "Pass":
        if all(old == new for old, new in numbers.items()):
            return self
        copy = self.model_copy(deep=True)
        for device in copy.devices:
            device.gpu = numbers[device.gpu]
        for outcome in copy.outcomes:
            outcome.gpu = numbers.get(outcome.gpu, outcome.gpu)
            if outcome.peer is not None:
                outcome.peer = numbers.get(outcome.peer, outcome.peer)
        return copy


def passes_in(log: bytes) -> list[Pass]:
    """For a collector's own log, which needs no cleaning."""
    return read_passes(log.decode(errors="replace").split("\n"), "The log")


def read_passes(lines: Iterable[str], name: str) -> list[Pass]:
    passes: list[Pass] = []
    open_passes: dict[str, tuple[Pass, list[str]]] = {}
    size = 0
    for line in lines:
        if MARKER not in line:
            continue
        if (size := size + len(line)) > MAX_BYTES:
            raise BadInputError(f"{name} is over the limit of 256 MiB for the probe's output. Split it by node.")
        event = event_in(line)
        kind, node = event.pop("event", None), event.get("node")
        if kind not in EVENTS or not isinstance(node, str):
            continue
        try:
            # A node whose first line was lost must not drop out of the result.
            if kind == "probe" or node not in open_passes:
                passes.append(Pass(node=node, time=event["time"], boot_id=event.get("boot_id", "")))
                open_passes[node] = (passes[-1], [])
            if kind != "probe":
                _take(*open_passes[node], kind, event)
            if kind == "probed":
                del open_passes[node]
        except (ValidationError, KeyError):
            # The count at the pass's end shows that a line was lost.
            continue
    for each in passes:
        # Half of a table would read as GPUs that are missing.
        each.readings = [reading for reading in each.readings if reading.length in (None, len(reading.text))]
    return passes


def event_in(text: str) -> dict[str, Any]:
    try:
        event = json.loads(text.partition(MARKER)[2])
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


def _take(current: Pass, taken: list[str], name: str, event: dict[str, Any]) -> None:
    fields = {key: value for key, value in event.items() if key not in ("node", "time")}
    if name == "software":
        current.versions = Pass(node=current.node, versions=fields).versions
    elif name == "device":
        current.devices.append(Device.model_validate(fields))
    elif name == "outcome":
        current.outcomes.append(Outcome.model_validate(fields))
    elif name == "reading":
        current.readings.append(Reading.model_validate(fields))
    elif name == "continued" and current.readings:
        current.readings[-1].text += str(fields["text"])
    elif name == "no-load":
        current.code, current.error = str(fields["code"]), str(fields["message"])
    elif name == "probed":
        current.whole = fields["events"] == len(taken)
        current.ended = Pass(node=current.node, time=event["time"]).time
    taken.append(name)
