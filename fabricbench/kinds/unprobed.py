"""What a GPU check says of the nodes on which the probe did not run, or not to its end."""

from collections import defaultdict
from collections.abc import Mapping

from fabricbench.results.actions import advice_on
from fabricbench.results.measurements import Probing
from fabricbench.results.model import Finding, Node
from fabricbench.results.xids import fault_of_xid
from fabricbench.units import named

_NEXT_STEP = "Find out why, then test it again."


def with_unprobed(
    judged: list[Node], untested: list[Node], probing: Probing, xids: Mapping[str, list[int]]
) -> tuple[list[Node], list[Finding]]:
    """All of the nodes, and the findings about those that the probe's own output says too little of."""
    heard = {node.name for node in judged}
    silent = [_silent(name, probing) for name in probing.nodes if name not in heard]
    unheard = [_with_xids(node, xids.get(node.name, [])) for node in (*silent, *untested)]
    findings = [
        Finding(code="bad-gpu", message=f"{node.name}: {node.evidence[0]}.", next_step=advice_on(node.faults))
        for node in unheard
        if node.verdict == "fail"
    ]
    by_reason = defaultdict(list)
    for name in probing.nodes:
        if name in probing.unanswered or name not in heard:
            by_reason[_reason(name, probing)].append(name)
    findings += [
        Finding(code="not-probed", severity="inconclusive", message=f"On {named(names)}: {why}.", next_step=_NEXT_STEP)
        for why, names in by_reason.items()
    ]
    return [*(_cut_off(node, probing) for node in judged), *unheard], findings


def _reason(name: str, probing: Probing) -> str:
    return probing.unanswered.get(name, "the probe said nothing").rstrip(".")


def _silent(name: str, probing: Probing) -> Node:
    evidence = [_reason(name, probing)]
    return Node(name=name, verdict="inconclusive", state="never-started", evidence=evidence, next_step=_NEXT_STEP)


def _cut_off(node: Node, probing: Probing) -> Node:
    """What was proved against it before then stands."""
    if node.name not in probing.unanswered or node.verdict == "fail":
        return node
    evidence = [_reason(node.name, probing), *node.evidence]
    lost = {"verdict": "inconclusive", "state": "lost", "evidence": evidence, "next_step": _NEXT_STEP}
    return node.model_copy(update=lost)


def _with_xids(node: Node, xids: list[int]) -> Node:
    """GKE withholds a GPU that has had a critical Xid, so the worst nodes are those that get no pod."""
    if not (faults := list(filter(None, map(fault_of_xid, xids)))):
        return node
    evidence = [*(fault.message for fault in faults), *node.evidence]
    return node.model_copy(update={"verdict": "fail", "fault": faults[0].kind, "faults": faults, "evidence": evidence})
