"""What the kinds that launch a tool over a range of message sizes have in common."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Self

from fabricbench.kinds.run import Run
from fabricbench.kinds.workload import Workload
from fabricbench.runner.plan import Launch, Plan
from fabricbench.schema.problem import Problem
from fabricbench.units import GIB, format_size


class Sweep(Workload):
    run: Run

    @property
    def size_limit(self) -> int | None:
        """The largest message that the GPU has room for, if its memory is known."""
        if not (gigabytes := self.machine.gpu_memory_gb):
            return None
        # nccl-tests keeps three buffers when it checks data, and silently shortens a sweep that does not fit.
        reserve = 1 + min(4, math.ceil(gigabytes / 16))
        return (gigabytes * 10**9 - reserve * GIB) // 3

    def with_sizes_that_fit(self) -> Self:
        """Lowers the default sizes on a small GPU. A size that the user chose is left for the rules to refuse."""
        run, limit = self.run, self.size_limit
        if limit is None or run.max_bytes <= limit or "max_bytes" in run.model_fields_set:
            return self
        sizes = {"max_bytes": 1 << limit.bit_length() - 1}
        if "min_bytes" not in run.model_fields_set:
            sizes["min_bytes"] = min(run.min_bytes, sizes["max_bytes"])
        return self.model_copy(update={"run": run.model_copy(update=sizes)})

    @property
    def baseline(self) -> str | None:
        return self.run.baseline

    @property
    def measuring_limit(self) -> int:
        return self.run.timeout

    @abstractmethod
    def series(self, nodes: int) -> list[Launch]:
        """One launch of each thing that it measures on that many nodes."""

    def launches(self, nodes: int) -> list[Launch]:
        # Repeats go round all series, so that a drift in time does not favour one of them.
        series = self.series(nodes)
        return [{**launch, "repeat": repeat} for repeat in range(self.run.repeats) for launch in series]

    def plan(self) -> Plan:
        cpus = self.run.cpus or self.transport.cpus
        return {**super().plan(), "cpus": "" if cpus in (None, "none") else str(cpus)}

    def launch(self, tool: str, benchmark: str, nodes: int, argv: list[str]) -> Launch:
        return {**super().launch(tool, benchmark, nodes, argv), "max_bytes": self.run.max_bytes}

    def setting_problems(self) -> Iterator[Problem]:
        run = self.run
        if run.min_bytes > run.max_bytes:
            advice = f"is above maxBytes ({format_size(run.max_bytes)}). Lower it, or raise maxBytes."
            yield Problem("minBytes", format_size(run.min_bytes), advice)
