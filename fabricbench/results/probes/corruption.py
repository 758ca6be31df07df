"""Finds the GPUs that computed or copied wrongly. Such a fault comes and goes, so one sighting is enough."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from fabricbench.results.model import Fault, Finding
from fabricbench.results.probes.passes import Outcome, Pass
from fabricbench.runner.probe.bars import SPEEDS
from fabricbench.units import count

Place = tuple[str, int]

_DIFFERS = {
    "matmul": "GPU {} got another product than the other GPUs from the same matrices",
    "training": "GPU {} ended the training with other weights than the node's other GPUs",
}
_SPLIT = {
    "matmul": "its GPUs got {} different products from the same matrices",
    "training": "its GPUs ended the training with {} different sets of weights",
}


@dataclass
class Corruption:
    # By node.
    faults: dict[str, list[Fault]] = field(default_factory=lambda: defaultdict(list))
    doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # GPUs whose product no other could be compared with.
    alone: set[Place] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)

    def blame(self, place: tuple[str, int | None], message: str) -> None:
        self.faults[place[0]].append(Fault(kind="wrong", message=message, action="report", gpu=place[1]))


def find_corruption(passes: Mapping[str, list[Pass]]) -> Corruption:
    found = Corruption()
    _compare_with_itself(passes, found)
    digests: dict[tuple[str, Hashable], dict[str, set[Place]]] = defaultdict(lambda: defaultdict(set))
    for each, outcome in _outcomes(passes):
        if outcome.digest and outcome.check in _DIFFERS:
            digests[outcome.check, _same_work(each, outcome)][outcome.digest].add((each.node, outcome.gpu))
    for (check, _), holders in digests.items():
        _compare_with_others(check, list(holders.values()), found)
    return found


def _outcomes(passes: Mapping[str, list[Pass]]) -> Iterator[tuple[Pass, Outcome]]:
    for own in passes.values():
        for each in own:
            yield from ((each, outcome) for outcome in each.outcomes if outcome.check in SPEEDS)


def _compare_with_itself(passes: Mapping[str, list[Pass]], found: Corruption) -> None:
    tested = {(each.node, outcome.gpu) for each, outcome in _outcomes(passes)}
    wrong = [(each.node, outcome) for each, outcome in _outcomes(passes) if outcome.wrong]
    everywhere = {
        check for check in SPEEDS if tested == {(node, each.gpu) for node, each in wrong if each.check == check}
    }
    for node, outcome in wrong:
        message = f"GPU {outcome.gpu}'s {SPEEDS[outcome.check].title} gave {count(outcome.wrong, 'wrong result')}"
        if len(tested) > 1 and outcome.check in everywhere:
            found.doubts[node].append(f"{message}, as every GPU's did, which points to the software")
        else:
            found.blame((node, outcome.gpu), message)


def _same_work(each: Pass, outcome: Outcome) -> Hashable:
    """Another chip or library adds in another order. Training is exact only among the ranks of one pass."""
    if outcome.check == "training":
        return id(each)
    device = next((device for device in each.devices if device.gpu == outcome.gpu), None)
    return device and (device.model, device.processors), *sorted(each.versions.items())


def _compare_with_others(check: str, groups: list[set[Place]], found: Corruption) -> None:
    """Each group got one result. A GPU whose result no other shares is wrong, if others agree on theirs."""
    agreed = [group for group in groups if len(group) > 1]
    lone = sorted(place for group in groups if len(group) == 1 for place in group)
    if agreed:
        for place in lone:
            found.blame(place, _DIFFERS[check].format(place[1]))
    elif len(set(lone)) > 1:
        for node, gpu in lone:
            found.doubts[node].append(f"{_DIFFERS[check].format(gpu)}, and no third one says which is right")
    elif len(lone) > 1:
        found.blame(lone[0], f"GPU {lone[0][1]} got two different products from the same matrices")
    elif check == "matmul":
        found.alone.update(lone)
    # Software cannot split one node's GPUs, but a bad link hands the same damage to all behind it.
    results = Counter(node for group in agreed for node in {node for node, _ in group})
    split = [node for node in results if results[node] > 1]
    for node in split:
        found.blame((node, None), _SPLIT[check].format(results[node]))
    if len(agreed) > 1 and not split:
        message = f"GPUs of one model fall into {len(agreed)} groups, each with its own product of the same matrices."
        next_step = "Check that all nodes have the same driver and libraries."
        found.findings.append(Finding(code="mixed-results", severity="warning", message=message, next_step=next_step))
