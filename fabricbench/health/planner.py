"""Who meets whom next. The same evidence and seed always give the same round."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from fabricbench.health.evidence import Evidence, Match, Member

MAX_NODE_ROUNDS = 12
# If this many rounds found no good pair, the test or the fabric is at fault, and more would only cost money.
_HOPELESS_ROUNDS = 4
_MAX_STREAK = 6


def next_round(evidence: Evidence) -> list[Match]:
    """Matches that share no node, or none when the check is over."""
    rng = random.Random(f"{evidence.policy.seed}:{len(evidence.trials)}")
    present = [name for name in evidence.fleet if name not in evidence.gone]
    rng.shuffle(present)
    if not evidence.trials:
        return _first_round(evidence, present)
    if not evidence.policy.second_pass:
        return _node_round(evidence, present)
    return _node_round(evidence, present) or _link_round(evidence, present) or _rail_round(evidence, present)


def _first_round(evidence: Evidence, present: list[str]) -> list[Match]:
    due = [evidence.fleet[name] for name in present if not evidence.fleet[name].spare]
    pairing = evidence.policy.pairing
    if pairing == "random":
        order = [member.name for member in due]
    elif pairing == "intraRack":
        order = _within(_groups(due, lambda member: member.rack))
    elif pairing == "interBlock":
        order = _across(_groups(due, lambda member: member.block))
    else:
        blocks = [_across(_groups(block, lambda member: member.rack)) for block in _members_by_block(due)]
        order = _within(blocks)
    # An odd node out takes a spare if there is one, and otherwise a proven partner in the next round.
    order += [name for name in present if evidence.fleet[name].spare][: len(order) % 2]
    return [Match(pair) for pair in zip(order[::2], order[1::2], strict=False)]


def _groups(members: Iterable[Member], key: Callable[[Member], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member.name)
    return list(groups.values())


def _members_by_block(members: list[Member]) -> list[list[Member]]:
    blocks = dict.fromkeys(member.block for member in members)
    return [[member for member in members if member.block == block] for block in blocks]


def _within(groups: list[list[str]]) -> list[str]:
    """An order in which neighbours come from one group. Each group's odd one goes to the end."""
    even = [name for group in groups for name in group[: len(group) // 2 * 2]]
    return even + [group[-1] for group in groups if len(group) % 2]


def _across(groups: list[list[str]]) -> list[str]:
    """An order in which neighbours come from different groups, as far as their sizes allow."""
    names = [name for group in sorted(groups, key=len, reverse=True) for name in group]
    half = (len(names) + 1) // 2
    return [name for pair in itertools.zip_longest(names[:half], names[half:]) for name in pair if name]


class _Round:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.taken: set[str] = set()
        self.matches: list[Match] = []

    def pair(self, names: Iterable[str], partners_for: Callable[[str], Iterable[str]], again: bool = False) -> None:
        """Gives each name its first free partner that it has not been bad with, or `again`, that is no witness yet."""
        for name in names:
            if name in self.taken:
                continue
            history = self._evidence.history[name]
            barred = {name, *(trial.partner_of(name) for trial in history if not self._evidence.good(trial))}
            if again:
                barred = {name, *self._evidence.witnesses(name, hopeful=True)}
            free = (other for other in partners_for(name) if other not in self.taken and other not in barred)
            if partner := next(free, None):
                self.add(Match((name, partner)))

    def add(self, match: Match) -> None:
        self.matches.append(match)
        self.taken.update(match.nodes)


def _node_round(evidence: Evidence, present: list[str]) -> list[Match]:
    rounds = len({trial.round for trial in evidence.of("node")})
    if rounds >= (MAX_NODE_ROUNDS if evidence.good_links else _HOPELESS_ROUNDS):
        return []
    # Nodes that were good before go first: they are witnesses, and their next trial completes a case.
    doubtful = sorted(
        (name for name in present if _needs_a_trial(evidence, name)),
        key=lambda name: not evidence.was_ever_good(name),
    )
    trusted = [name for name in present if evidence.trusted(name)]
    trusted_in = defaultdict(list)
    for name in trusted:
        trusted_in[evidence.fleet[name].rack].append(name)
    linked = defaultdict(list)
    for one, other in sorted(sorted(link) for link in evidence.good_links if len(link) == 2):
        linked[one].append(other)
        linked[other].append(one)

    def rack_of(name: str) -> str:
        return evidence.fleet[name].rack

    def elsewhere(name: str) -> Iterator[str]:
        tried = {rack_of(trial.partner_of(name)) for trial in evidence.bad_streak(name)}
        yield from (other for rack in linked[rack_of(name)] for other in trusted_in[rack])
        yield from (other for other in trusted if rack_of(other) not in tried)
        yield from trusted

    # Two witnesses in other racks did not settle it, so see whether the rack works on the inside.
    cut_off = [name for name in doubtful if len(evidence.witnesses(name, hopeful=True)) >= 2]
    witnesses = [name for name in doubtful if evidence.was_ever_good(name)]
    spares = [name for name in present if evidence.fleet[name].spare and not evidence.history[name]]
    this = _Round(evidence)
    this.pair(doubtful, lambda name: trusted_in[rack_of(name)])
    this.pair(cut_off, lambda name: (other for other in doubtful if rack_of(other) == rack_of(name)))
    this.pair(doubtful, elsewhere)
    this.pair(doubtful, elsewhere, again=True)
    this.pair(witnesses, lambda _: witnesses)
    this.pair(doubtful, lambda _: spares)
    this.pair(doubtful, lambda _: (name for name in doubtful if not evidence.was_ever_good(name)))
    this.pair(doubtful, lambda _: () if this.matches else doubtful)
    return this.matches


def _needs_a_trial(evidence: Evidence, name: str) -> bool:
    if not evidence.history[name]:
        return not evidence.fleet[name].spare
    if not evidence.policy.second_pass or evidence.trusted(name):
        return False
    case_is_made = evidence.convicts(name, evidence.witnesses(name, hopeful=True))
    return not case_is_made and len(evidence.bad_streak(name)) < _MAX_STREAK


def _link_round(evidence: Evidence, present: list[str]) -> list[Match]:
    """A bad trial between two good nodes: try other nodes on that link, or failing that, the same two again."""
    usable = {name for name in present if evidence.trusted(name)}
    this, probed = _Round(evidence), {evidence.link_of(*trial.match.nodes) for trial in evidence.of("link")}
    planned = set()
    for trial in evidence.loose:
        pair, link = trial.match.nodes, evidence.link_of(*trial.match.nodes)
        if link in evidence.bad_links or link in planned or frozenset(pair) in evidence.retrials:
            continue
        free = usable - this.taken
        if len(link) == 2 and link not in evidence.good_links and link not in probed:
            others = [
                [other for other in evidence.racks[evidence.fleet[name].rack] if other in free and other != name]
                for name in pair
            ]
            if all(others):
                this.add(Match((others[0][0], others[1][0]), "link"))
                planned.add(link)
                continue
        if free.issuperset(pair):
            this.add(Match(pair, "link"))
    return this.matches


def _rail_round(evidence: Evidence, present: list[str]) -> list[Match]:
    """One launch for each rail of each slow node, to tell one bad NIC from a node that is slow all over."""
    done: dict[str, set[int | None]] = defaultdict(set)
    for trial in evidence.of("rail"):
        done[trial.match.nodes[0]].add(trial.match.rail)
    trusted = [name for name in present if evidence.trusted(name)]
    this = _Round(evidence)
    for name in sorted(evidence.failed - evidence.gone):
        rails = [rail for rail in range(evidence.policy.rails) if rail not in done[name]]
        if not rails or any(trial.fault for trial in evidence.bad_streak(name)):
            continue
        rack = evidence.racks[evidence.fleet[name].rack]
        nearest_first = itertools.chain((other for other in rack if other in trusted), trusted)
        if partner := next((other for other in nearest_first if other not in this.taken), None):
            this.add(Match((name, partner), "rail", rails[0]))
    return this.matches
