"""What `history --json` prints. Keys may be added; none is renamed, removed or given another meaning."""

from abc import abstractmethod
from typing import Literal

from pydantic import BaseModel, Field

from fabricbench.results.model import Action


class Failure(BaseModel):
    """One fault in one result."""

    time: str
    run_id: str
    source: str
    node: str
    physical_host: str
    gpu: int | None
    serial: str
    kind: str
    message: str
    # As the result gave it.
    action: Action
    # No later pass of the same check has cleared it.
    open: bool
    after_reboot: bool


class Decline(BaseModel):
    check: str
    unit: str
    # The medians of the first and the last days.
    before: float
    now: float
    loss: float
    days: int
    # For the plot: each day's time, figure and fleet median.
    points: list[tuple[float, float, float]] = Field(exclude=True)


class Record(BaseModel):
    """What is known of a host or a GPU."""

    # Names, the latest last.
    nodes: list[str]
    # The results that name it, and those in which it failed.
    results: int
    failures: int
    offences: int
    repeat_offender: bool
    verdict: Literal["pass", "fail", "inconclusive", "untested"]
    action: Action
    next_step: str
    first_seen: str
    last_seen: str
    # When it last passed or failed.
    last_judged: str
    cpu_figures: bool
    faults: list[Failure]
    declines: list[Decline]

    @property
    @abstractmethod
    def title(self) -> str: ...


class HostRecord(Record):
    physical_host: str
    # Serial numbers, as last seen.
    gpus: list[str]

    @property
    def title(self) -> str:
        return f"Host {self.physical_host}" if self.physical_host else f"Node {self.nodes[-1]}"


class GpuRecord(Record):
    serial: str
    model: str
    # Where it was last seen.
    index: int
    # The latest last.
    physical_hosts: list[str]

    @property
    def title(self) -> str:
        return f"GPU {self.serial}"


class FleetDecline(Decline):
    stack: str


class History(BaseModel):
    # Each run counts once.
    results: int
    first_seen: str
    last_seen: str
    hosts: list[HostRecord]
    gpus: list[GpuRecord]
    fleet_declines: list[FleetDecline]
    # For each file that could not be used, why.
    skipped: list[str]

    def to_json(self) -> str:
        return self.model_dump_json(indent=1, ensure_ascii=True) + "\n"
