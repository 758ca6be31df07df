"""Holds each GPU's speeds against those of its like in the run, and against the floors behind that."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from fabricbench.results.model import Figure
from fabricbench.results.probes.passes import Outcome, Pass
from fabricbench.runner.probe.bars import FLOORS, SPEEDS, bar, typical

# Slow once is a suspicion. It takes a second measurement to fail a GPU, or to clear it.
Standing = Literal["good", "recovered", "suspect", "slow"]


@dataclass(frozen=True)
class Speed:
    node: str
    # None for training, where all of a node's GPUs move in step.
    gpu: int | None
    model: str
    figure: Figure
    floor: float | None
    peer: int | None

    @property
    def standing(self) -> Standing:
        least = self.figure.bar or 0
        was_slow = any(value < least for value in self.figure.earlier)
        if self.figure.value >= least:
            return "recovered" if was_slow else "good"
        return "slow" if was_slow else "suspect"

    @property
    def is_slow_all_over(self) -> bool:
        """Its like are under the floor too."""
        return bool(self.floor and self.figure.fleet and self.figure.fleet < self.floor)

    def __str__(self) -> str:
        figure = self.figure
        subject = "" if self.gpu is None else f"GPU {self.gpu}'s "
        fleet = f"; the fleet has {rounded(figure.fleet)}" if figure.fleet else ""
        return (
            f"{subject}{SPEEDS[figure.check].title} ran at {rounded(figure.value)} {figure.unit}, "
            f"against a bar of {rounded(figure.bar or 0)}{fleet}"
        )


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def judge_speeds(
    passes: Mapping[str, list[Pass]],
    floors: Mapping[str, float],
    max_slowdown: float | None,
    spared: Mapping[str, float],
) -> list[Speed]:
    """`passes` are by node, oldest first. Each speed is the latest. `spared` is the fleet that is not here."""
    history: dict[tuple[str, int | None, str], list[float]] = defaultdict(list)
    latest: dict[tuple[str, int | None, str], tuple[Pass, Outcome]] = {}
    for node, own in passes.items():
        for each in own:
            for gpu, outcome in _measured(each):
                history[node, gpu, outcome.check].append(outcome.value or 0)
                latest[node, gpu, outcome.check] = (each, outcome)
    alike = defaultdict(list)
    for key, source in latest.items():
        alike[_like(*source)].append(history[key][-1])
    fleets = {like: typical(values) for like, values in alike.items()}
    speeds = []
    for (node, gpu, check), (each, outcome) in latest.items():
        model = each.model_of(outcome.gpu)
        fleet = max(fleets[_like(each, outcome)] or 0, spared.get(check, 0)) or None
        floor = floors.get(check, FLOORS.get(model, {}).get(check))
        *earlier, value = history[node, gpu, check]
        least = bar(floor, fleet, SPEEDS[check].tolerance if max_slowdown is None else max_slowdown)
        figure = Figure(check=check, value=value, unit=SPEEDS[check].unit, bar=least, fleet=fleet, earlier=earlier)
        speeds.append(Speed(node, gpu, model, figure, floor, outcome.peer))
    return speeds


def _measured(each: Pass) -> Iterator[tuple[int | None, Outcome]]:
    valued = [outcome for outcome in each.outcomes if outcome.value is not None and outcome.check in SPEEDS]
    # A line that came twice is one measurement.
    distinct = {(outcome.gpu, outcome.check): outcome for outcome in valued if outcome.check != "training"}
    yield from ((outcome.gpu, outcome) for outcome in distinct.values())
    if training := [outcome for outcome in valued if outcome.check == "training"]:
        yield None, min(training, key=lambda outcome: outcome.value or 0)


def _like(each: Pass, outcome: Outcome) -> Hashable:
    """Figures with the same key should be the same."""
    model, check = each.model_of(outcome.gpu), outcome.check
    if check == "training":
        return model, check, len(each.devices), each.versions.get("PyTorch")
    if check == "peer" and "peer" not in FLOORS.get(model, {}):
        # Without a switch between all GPUs, a copy's speed depends on which two they are.
        return model, check, len(each.devices), outcome.gpu, outcome.peer
    return model, check


def to_blame(speeds: list[Speed]) -> list[Speed]:
    """Of one node's speeds, those that are under their bar and that no other explains."""
    low = [speed for speed in speeds if speed.standing in ("suspect", "slow")]
    ring = {speed.gpu: speed.peer for speed in low if speed.figure.check == "peer"}

    def is_explained(speed: Speed) -> bool:
        if speed.gpu is None:
            return any(other.gpu is not None and other.standing == "slow" for other in low)
        # A bad link slows the copies into its GPU too. The one that sends them takes its own in at full speed.
        return speed.figure.check == "peer" and speed.peer in ring and speed.gpu not in ring.values()

    return [speed for speed in low if not is_explained(speed)]
