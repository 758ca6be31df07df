"""A check among tenants: what it says of the nodes that it could not have, and which it may mark."""

from collections.abc import Iterator, Mapping, Sequence

from fabricbench.hardware.labels import Check
from fabricbench.health.evidence import Match
from fabricbench.health.verdicts import untested_findings
from fabricbench.kinds.backend import PREEMPTED
from fabricbench.results.measurements import Turnout
from fabricbench.results.model import Finding, Node, Result
from fabricbench.units import named

# The states of a node that someone else had the use of.
_TAKEN = ("busy", "gave-way")


def with_partners(preempted: set[str], matches: Sequence[Match]) -> dict[str, str]:
    """Why each gives way. The partner waits for the next check too: a tenant that has come may well want more."""
    sides = (side for match in matches for side in (match.nodes, match.nodes[::-1]))
    partners = {node: f"its partner {other} was pre-empted" for node, other in sides if other in preempted}
    return partners | dict.fromkeys(preempted, PREEMPTED)


def with_those_that_gave_way(nodes: list[Node], gave_way: Mapping[str, str]) -> list[Node]:
    """What was proved against a node before then stands."""
    failed = {node.name for node in nodes if node.verdict == "fail"}
    next_step = "Test it when it is idle again."
    untested = [
        Node(name=name, verdict="inconclusive", state="gave-way", evidence=[why], next_step=next_step)
        for name, why in gave_way.items()
        if name not in failed
    ]
    return [*(node for node in nodes if node.name in failed or node.name not in gave_way), *untested]


def excusing_the_taken(nodes: list[Node], turnout: Turnout, check: Check) -> Iterator[Finding]:
    """`idleOnly` asks for the idle nodes alone. The others keep it from passing only if they are known to be bad."""
    for finding in untested_findings(nodes):
        yield finding.model_copy(update={"severity": "warning"}) if finding.code in _TAKEN else finding
    taken = (node.name for node in nodes if node.state in _TAKEN)
    said = {name: turnout.health_labels.get(name, {}).get(f"{check.key}-result") for name in taken}
    if rejected := [name for name, word in said.items() if word in ("fail", "crash")]:
        yield Finding(
            code="still-rejected",
            severity="inconclusive",
            message=f"Failed an earlier check, and in use now: {named(rejected)}.",
            next_step="Drain those nodes and test them again. With dryRun: false, a taint keeps new pods off.",
        )


def learnt_of(result: Result, halted: bool) -> set[str]:
    """The nodes to mark. All others stay as the last check left them."""
    decided = {node.name for node in result.nodes if node.verdict != "inconclusive"}
    # Doubts that are left when a check is cut short are not the node's doing.
    if halted or any(node.state == "gave-way" for node in result.nodes):
        return decided
    tried = {*(test.node for test in result.gpu_tests), *(name for pair in result.pairs for name in pair.nodes)}
    return decided | {node.name for node in result.nodes if node.state == "lost" or node.name in tried}
