"""What a check found beyond its failed nodes: about links, about the fleet, and about how it was judged."""

from collections.abc import Iterable, Iterator
from statistics import median

from fabricbench.health.bar import FLEET_SHARE, NEAR
from fabricbench.health.coverage import has_a_bar, link_counts
from fabricbench.health.doubts import Doubts
from fabricbench.health.evidence import TRIALS_TO_BLAME, Evidence
from fabricbench.results.model import Finding, Node
from fabricbench.units import count, named

_BELOW_THE_FLEET = 0.85


def fleet_findings(doubts: Doubts, nodes: list[Node]) -> Iterator[Finding]:
    evidence = doubts.evidence
    if not evidence.trials:
        yield Finding(
            code="nothing-tested",
            severity="inconclusive",
            message="No pair was tested, so there is no new verdict.",
            next_step="Wait for busy nodes. For any that passed lately, set validityHours to 0 and remove retest.",
        )
        return
    yield from _fabric_faults(doubts)
    yield from _open_questions(doubts, nodes)
    yield from _warnings(doubts, nodes)
    yield _bar(evidence)
    yield from _coverage(evidence)


def _listed(pairs: Iterable[frozenset[str]], joint: str) -> str:
    return named(sorted(joint.join(sorted(pair)) for pair in pairs))


def _fabric_faults(doubts: Doubts) -> Iterator[Finding]:
    if links := doubts.evidence.bad_links:
        yield Finding(
            code="bad-link",
            message=f"Good nodes are bad across these links between racks: {_listed(links, ' to ')}.",
            next_step="Report the racks to your provider. Replacing nodes will not help.",
        )
    if pairs := doubts.evidence.bad_pairs:
        yield Finding(
            code="bad-pair",
            message=f"These nodes are good with others, and were bad together {TRIALS_TO_BLAME} times: "
            f"{_listed(pairs, ' and ')}.",
            next_step="Report the path between them to your provider.",
        )
    if pairs := doubts.corrupt_pairs:
        yield Finding(
            code="wrong-values",
            message=f"Wrong values came from {_listed(pairs, ' and ')}, and could not be pinned on one node.",
            next_step="Keep both out of use, and test them again with more repeats.",
        )


def _open_questions(doubts: Doubts, nodes: list[Node]) -> Iterator[Finding]:
    evidence = doubts.evidence
    unsure = [node.name for node in nodes if node.verdict == "inconclusive" and node.state == "tested"]
    near = [name for name in unsure if evidence.trusted(name) and not doubts.clears_the_bar(name)]
    if near or doubts.marginal_links:
        yield _at_the_floor(doubts, near)
    if not evidence.failed and not any(map(evidence.good, evidence.full_trials)):
        yield Finding(
            code="no-good-pair",
            severity="inconclusive",
            message="No pair was good, so no node can be blamed.",
            next_step="With many nodes, suspect the test, its floor or the fabric. With two or three, add more.",
        )
    elif not has_a_bar(evidence):
        yield Finding(
            code="no-bar",
            severity="inconclusive",
            message="No floor applies, and too few pairs were measured for the fleet to set its own bar.",
            next_step="Set minBusbw, or test three or more nodes.",
        )
    elif rest := sorted(set(unsure) - set(near)):
        yield Finding(
            code="undecided",
            severity="inconclusive",
            message=f"The evidence cannot tell for {named(rest)}.",
            next_step="See each node's evidence, and test again.",
        )


def _at_the_floor(doubts: Doubts, names: list[str]) -> Finding:
    evidence = doubts.evidence
    usual = evidence.usual_busbw
    links = sorted(f"the link {' to '.join(sorted(link))}" for link in doubts.marginal_links)
    whole = "The fleet is at the floor. " if usual < (1 + NEAR) * evidence.bar else ""
    return Finding(
        code="at-the-floor",
        severity="inconclusive",
        message=f"{whole}Not shown to reach {evidence.bar:.4g} GB/s, nor slower than the median of {usual:.4g} "
        f"beyond the noise: {named(names + links)}.",
        next_step="Compare the floor with what this machine should reach, and test again with more iters.",
    )


def _warnings(doubts: Doubts, nodes: list[Node]) -> Iterator[Finding]:
    passed = [node for node in nodes if node.verdict == "pass"]
    in_bad_pairs = {name for pair in doubts.evidence.bad_pairs for name in pair}
    if forgiven := [node.name for node in passed if node.name in doubts.strikes and node.name not in in_bad_pairs]:
        yield Finding(
            code="slow-once",
            severity="warning",
            message=f"{named(forgiven)} passed on further trials, after a slow one that was probably congestion.",
            next_step="If a later check names the same node, test it with more repeats.",
        )
    speeds = {node.name: node.busbw for node in passed if node.busbw}
    usual = median(speeds.values()) if speeds else 0
    if laggards := [name for name, speed in speeds.items() if speed < _BELOW_THE_FLEET * usual]:
        yield Finding(
            code="below-the-fleet",
            severity="warning",
            message=f"{named(laggards)} passed, but far below the fleet's median of {usual:.4g} GB/s.",
            next_step="One node of each such pair is probably weak. Test again with a higher minBusbw.",
        )


def _bar(evidence: Evidence) -> Finding:
    rounds = count(max(trial.round for trial in evidence.trials), "round")
    if evidence.policy.floor:
        return Finding(code="floor", severity="note", message=f"{rounds} against a floor of {evidence.bar:g} GB/s.")
    return Finding(
        code="not-judged",
        severity="note",
        message=f"Bandwidth was not judged against a floor, as none applies. In {rounds}, pairs had to "
        f"reach {FLEET_SHARE:.0%} of the fleet's best.",
    )


def _coverage(evidence: Evidence) -> Iterator[Finding]:
    tried, links = link_counts(evidence)
    asked = evidence.policy.pairing == "interRack"
    if asked and tried < links:
        yield Finding(
            code="links-untried",
            severity="inconclusive",
            message=f"interRack left {count(links - tried, 'link')} between racks untried.",
            next_step="Raise timeout if the check ran out of time. Otherwise a rack had no good node to try them with.",
        )
    message = f"{tried} of {links} links between racks were tried."
    if not links:
        message += " The nodes have no rack labels." if "" in evidence.racks else " The nodes are in one rack."
    next_step = "Set pairing: interRack to try them all." if tried < links and not asked else ""
    yield Finding(code="links-tried", severity="note", message=message, next_step=next_step)
