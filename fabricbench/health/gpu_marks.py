"""The labels that a GPU check leaves on nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median_low

from fabricbench.hardware.labels import GPU_CHECK, Mark
from fabricbench.health.marks import Labels, Tainting, number_in
from fabricbench.results.measurements import Turnout
from fabricbench.results.model import Finding, Node, Result
from fabricbench.runner.probe.bars import SPEEDS

_PREFIX = GPU_CHECK.key


@dataclass(frozen=True)
class GpuMarking:
    dry_run: bool
    max_tainted_share: float
    # A digest of the settings that decide what a pass means.
    test: str

    def vouched_for(self, labels: Mapping[str, str]) -> bool:
        """Cluster Health Scanner writes the same `result` after another test, and names no settings."""
        return labels.get(f"{_PREFIX}-settings") == self.test

    def marks(self, result: Result, turnout: Turnout) -> dict[str, Mark]:
        fleets = _fleet_figures(result)

        def labels_of(node: Node) -> Labels:
            own = fleets[node.name]
            return {
                f"{_PREFIX}-result": node.verdict,
                f"{_PREFIX}-runtime-sec": str(int(turnout.seen_at)),
                f"{_PREFIX}-settings": self.test,
                **{_fleet_label(check): f"{own[check]:.6f}" if check in own else None for check in SPEEDS},
            }

        return self._tainting.marks(result.nodes, turnout, labels_of)

    def findings(self, nodes: list[Node], turnout: Turnout) -> Iterator[Finding]:
        return self._tainting.findings(nodes, turnout)

    @property
    def _tainting(self) -> Tainting:
        return Tainting(self.dry_run, self.max_tainted_share)


def fleet_in(labels: Iterable[Mapping[str, str]]) -> dict[str, float]:
    """By check, the median of the fleet that these nodes were tested in."""
    figures = defaultdict(list)
    for own in labels:
        for check in SPEEDS:
            if figure := number_in(own.get(_fleet_label(check), "")):
                figures[check].append(figure)
    return {check: median_low(values) for check, values in figures.items()}


def _fleet_label(check: str) -> str:
    return f"{_PREFIX}-fleet-{check.replace('_', '-')}"


def _fleet_figures(result: Result) -> dict[str, dict[str, float]]:
    """By node and check. A copy's speed may depend on which two GPUs it is between, so the lowest counts."""
    fleets: dict[str, dict[str, float]] = defaultdict(dict)
    for test in result.gpu_tests:
        own = fleets[test.node]
        for figure in test.figures:
            if figure.fleet:
                own[figure.check] = min(figure.fleet, own.get(figure.check, figure.fleet))
    return fleets
