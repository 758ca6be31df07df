"""Splits a slow group of nodes until a node, a pair, or a link between racks is named."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median

from fabricbench.results.actions import rejected
from fabricbench.results.measurements import PartTrial, Search
from fabricbench.results.model import Fault, Figure, Finding, Host
from fabricbench.units import count

# In topology order.
Part = Sequence[Host]
Pair = tuple[Host, Host]
# Two sides that are good apart and slow together.
Joint = tuple[Part, Part]
# Runs the parts side by side.
Measure = Callable[[Sequence[Part]], list[PartTrial]]

# Under this share of another part of its size, a part is slower beyond any noise.
_CLEARLY = 0.8
# More than this are not so many faults, but one of the whole fabric.
_MOST_JOINTS = 3
_WHOLE_FABRIC = "Suspect the settings, the plugin or the whole fabric."
_RETEST = "Run a health check with pairing: interRack."


class Searcher:
    """Writes each conclusion into `found` as it comes, so that a search that is cut off loses none."""

    def __init__(self, fleet: Part, measure: Measure, found: Search) -> None:
        self._fleet, self._measure, self._found = fleet, measure, found
        self._good: dict[str, Host] = {}
        # By number of nodes. An all-reduce is so much faster on few of them that a floor alone would pass a slow one.
        self._best: dict[int, float] = {}
        self._good_pairs: list[float] = []

    def search(self, group: Part) -> None:
        smallest, joints = self._halve(group)
        joints += self._try_members(smallest)
        if len(joints) > _MOST_JOINTS:
            message = f"In {len(joints)} places, halves that are good apart are slow together. No one link explains it."
            self._say("slow-all-over", message, _WHOLE_FABRIC)
            return
        for joint in joints:
            self._try_joint(*self._narrow(*joint))

    def _trials(self, parts: Sequence[Part]) -> list[PartTrial]:
        trials = self._measure(parts) if parts else []
        for trial in trials:
            self._best[len(trial.nodes)] = max(trial.busbw or 0, self._best.get(len(trial.nodes), 0))
        for part, trial in zip(parts, trials, strict=True):
            if trial.busbw is not None and trial.busbw < _CLEARLY * self._best[len(part)]:
                trial.slow = True
            if trial.slow is False:
                self._good |= {host.name: host for host in part}
                if len(part) == 2 and trial.busbw:
                    self._good_pairs.append(trial.busbw)
        return trials

    def _is_slow(self, part: Part) -> bool:
        return bool(self._trials([part])[0].slow)

    def _halve(self, group: Part) -> tuple[list[Part], list[Joint]]:
        """The slow parts that are too small to halve, and the joints."""
        slow, smallest, joints = [group], [], []
        while slow:
            smallest += [part for part in slow if len(part) < 4]
            halved = [_halves(part, least=2) for part in slow if len(part) >= 4]
            halves = [half for both in halved for half in both]
            outcomes = [trial.slow for trial in self._trials(halves)]
            joints += [both for n, both in enumerate(halved) if outcomes[2 * n : 2 * n + 2] == [False, False]]
            slow = [half for half, outcome in zip(halves, outcomes, strict=True) if outcome]
        return smallest, joints

    def _try_members(self, parts: Sequence[Part]) -> list[Joint]:
        """Blames those that are slow beside good nodes. A part whose members are all good is a joint."""
        suspects = [host for part in parts for host in part]
        for host in suspects:
            self._good.pop(host.name, None)
        if suspects and not self._has_partners():
            self._say("slow-all-over", "Every part was slow, down to pairs, so no node can be blamed.", _WHOLE_FABRIC)
            return []
        # For each suspect, the partners that it was slow with, and the figures.
        slow: dict[str, list[tuple[Host, float]]] = {host.name: [] for host in suspects}
        for _ in range(2):
            met = {name: [partner for partner, _ in each] for name, each in slow.items()}
            for pairs in self._rounds([host for host in suspects if host.name not in self._good], met):
                for (host, partner), trial in zip(pairs, self._trials(pairs), strict=True):
                    slow[host.name] += [(partner, trial.busbw or 0)] if trial.slow else []
        for host in suspects:
            if host.name not in self._good and len(slow[host.name]) == 2:
                self._conclude(host, *slow[host.name])
        return [_halves(part) for part in parts if all(host.name in self._good for host in part)]

    def _has_partners(self) -> bool:
        # Shifted twice, so that among three nodes each is left out once.
        for shift in range(min(3, len(self._fleet))):
            if not self._good:
                turned = [*self._fleet[shift:], *self._fleet[:shift]]
                self._trials(list(zip(turned[::2], turned[1::2], strict=False)))
        return bool(self._good)

    def _rounds(self, hosts: list[Host], met: dict[str, list[Host]]) -> Iterator[list[Pair]]:
        """Each with a good partner: of its own rack if there is one, and else of one that it has not met."""
        while hosts:
            free, pairs, waiting = list(self._good.values()), [], []
            for host in hosts:
                at_home = any(each.rack == host.rack for each in self._good.values())
                if not (choice := [each for each in free if each.rack == host.rack or not at_home]):
                    waiting.append(host)
                    continue
                racks = {each.rack for each in met[host.name]}
                partner = min(choice, key=lambda each: (each.rack in racks, each in met[host.name]))
                free.remove(partner)
                pairs.append((host, partner))
            yield pairs
            hosts = waiting

    def _conclude(self, host: Host, first: tuple[Host, float], second: tuple[Host, float]) -> None:
        (one, figure), (other, again) = first, second
        if one.rack == other.rack != host.rack:
            self._say("slow-part", f"{host.name} was slow beside {one.rack}, which may be that link's fault.", _RETEST)
            return
        if other == one:
            other = min(self._good.values(), key=lambda each: (each == one, each.rack != one.rack))
        # The partners together, and afterwards: the fabric may have been congested since they were good.
        if other == one or not self._is_clearly_faster((one, other), max(figure, again)):
            return
        evidence = f"was twice slow beside good nodes: {one.name} and {other.name} are fast without it"
        usual = median(self._good_pairs) if self._good_pairs else None
        speed = Figure(check="busbw", value=again, unit="GB/s", bar=_CLEARLY * self._best[2], fleet=usual)
        node = rejected(host.name, Fault(kind="slow", message=evidence, action="report", figure=speed))
        node.busbw = again
        self._found.nodes.append(node)
        self._say("bad-node", f"{host.name} {evidence}.", node.next_step)

    def _is_clearly_faster(self, control: Pair, than: float) -> bool:
        (trial,) = self._trials([control])
        return than < _CLEARLY * (trial.busbw or 0)

    def _narrow(self, left: Part, right: Part) -> Joint:
        """Keeps the half of each side that is still slow with the other."""
        for _ in range(2):
            while _can_narrow(left, right):
                kept = next((half for half in _halves(left)[::-1] if self._is_slow(self._both(half, right))), None)
                if kept is None:
                    break
                left = kept
            left, right = right, left
        return left, right

    def _try_joint(self, left: Part, right: Part) -> None:
        """A link slows every pair across it. Where only some are slow, the fault is their own."""
        across = list(zip(left, right, strict=False))
        trials = self._trials(across)
        slow = [pair for pair, trial in zip(across, trials, strict=True) if trial.slow]
        if len(slow) == len(across):
            fastest = max(trial.busbw or 0 for trial in trials)
            if (control := self._control_for(left, right)) and self._is_clearly_faster(control, fastest):
                self._name_joint(left, right)
        elif slow:
            self._try_members(slow)
        elif len(together := self._both(left, right)) > 2 and self._is_slow(together):
            span = f"{count(len(together), 'node')}, from {together[0].name} to {together[-1].name},"
            next_step = "Ask your provider whether the links that they share are oversubscribed."
            self._say("slow-part", f"{span} are slow together, and no smaller part of them was.", next_step)

    def _control_for(self, left: Part, right: Part) -> Pair | None:
        """One of the joint's nodes, with a good one of its own rack that is not across the joint."""
        for side, other in ((left, right), (right, left)):
            for host in self._good.values():
                if host.rack == side[0].rack and host != side[0] and host not in other:
                    return side[0], host
        return None

    def _name_joint(self, left: Part, right: Part) -> None:
        sides = [" and ".join(sorted({host.rack for host in side})) for side in (left, right)]
        if all(sides) and sides[0] != sides[1]:
            message = f"Nodes that are good apart are slow across the link between {sides[0]} and {sides[1]}."
            self._say("bad-link", message, "Report the racks to your provider. Replacing nodes will not help.")
        else:
            message = f"{left[0].name} and {right[0].name} are good with others, and slow together."
            self._say("bad-pair", message, "Report the path between them to your provider.")

    def _both(self, one: Part, other: Part) -> Part:
        names = {host.name for host in (*one, *other)}
        return [host for host in self._fleet if host.name in names]

    def _say(self, code: str, message: str, next_step: str) -> None:
        self._found.findings.append(Finding(code=code, message=message, next_step=next_step))


def _halves(part: Part, least: int = 1) -> Joint:
    """Cut between the racks nearest to the middle, if that leaves `least` nodes on each side."""
    between = [index for index, (a, b) in enumerate(pairwise(part), 1) if a.rack != b.rack]
    cuts = [cut for cut in between if least <= cut <= len(part) - least] or [len(part) // 2]
    cut = min(cuts, key=lambda cut: abs(2 * cut - len(part)))
    return part[:cut], part[cut:]


def _can_narrow(side: Part, other: Part) -> bool:
    """Down to one rack, or within one rack down to one node."""
    racks = {host.rack for host in side}
    return len(side) > 1 and (len(racks) > 1 or not racks.isdisjoint(host.rack for host in other))
