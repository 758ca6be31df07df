"""From a node's faults to what its operator should do.

`with_steps` serves any place. `with_actions_by_hand` is for machines that were probed with no workload.
"""

from collections.abc import Iterable, Sequence
from typing import get_args

from fabricbench.results.model import Action, Fault, Node
from fabricbench.results.places import GKE_REBOOTS_FROM, REPORTING_COSTS, RESET, Place, Step, gke_reboot

_MILDEST_FIRST: tuple[Action, ...] = get_args(Action)
# Google asks for a report of a slow host and of one that corrupts data, and the fault-behavior label says which.
_REPORTED_AS = {"wrong": "SDC", "slow": "PERFORMANCE"}
_ONLY_IF_IT_RETURNS = "A host is reported only if the fault comes back."
# For findings, which do not know where the node runs.
ADVICE: dict[Action, str] = {
    "none": "",
    "retest": "Test the node again.",
    "reset": f"Reset the node's GPUs, and test it again. {_ONLY_IF_IT_RETURNS}",
    "reboot": f"Reboot the node, and test it again. {_ONLY_IF_IT_RETURNS}",
    "report": "Take the node out of use, and report its host.",
}
# A raw log names no node that could carry the command.
_HOW: dict[Action, str] = {
    "reset": f"To reset them, run `{RESET}` there as root.",
    "reboot": f"To reboot on GKE {GKE_REBOOTS_FROM} or later, run `{gke_reboot('NODE')}`.",
    "report": "On GKE that stops the VM and erases its local SSDs.",
}


def gravest(actions: Iterable[Action]) -> Action:
    return max(actions, key=_MILDEST_FIRST.index, default="none")


def first_action(kind: str) -> Action:
    """For a fault of which only the kind is known. A reboot costs little, so it comes before a report."""
    return "report" if kind in _REPORTED_AS else "reboot"


def action_of(node: Node) -> Action:
    if node.verdict == "pass":
        return "none"
    if node.verdict == "inconclusive":
        return "retest"
    action = gravest(fault.action for fault in node.faults)
    return first_action(node.fault) if action == "none" else action


def advice_on(faults: Sequence[Fault]) -> str:
    """The next step of a finding about a node that has these faults."""
    return sentences(ADVICE[gravest(fault.action for fault in faults)], *(fault.next_step for fault in faults))


def rejected(name: str, fault: Fault) -> Node:
    """A node that fails for this one fault."""
    return Node(
        name=name,
        verdict="fail",
        fault=fault.kind,
        faults=[fault],
        evidence=[fault.message],
        next_step=advice_on([fault]),
    )


def advice_on_a_line(action: Action, particulars: str) -> str:
    """The next step of a known line of a log."""
    return sentences(ADVICE[action], _HOW.get(action, ""), particulars)


def sentences(*each: str) -> str:
    return " ".join(dict.fromkeys(filter(None, each)))


def with_steps(nodes: Iterable[Node], place: Place) -> list[Node]:
    """The nodes with their `action`, `action_command`, `report_command` and `next_step`, whatever those were."""
    return [node.model_copy(update=_what_to_do(node, place)) for node in nodes]


def with_actions_by_hand(nodes: Iterable[Node]) -> list[Node]:
    """For machines that were probed with no workload. The commands are to be run on the machine itself."""
    return with_steps(nodes, Place())


def _what_to_do(node: Node, place: Place) -> dict[str, str]:
    action = action_of(node)
    if action == "none":
        return {"action": action, "action_command": "", "report_command": ""}
    particulars = [fault.next_step for fault in node.faults]
    if action == "retest":
        next_step = node.next_step or sentences("Test it again.", *particulars)
        return {"action": action, "action_command": place.retest, "report_command": "", "next_step": next_step}
    report = place.report(node.name, _reason(node))
    if action == "report":
        step, next_step = report, sentences(report.words, *particulars)
    else:
        step = place.reset(node.name) if action == "reset" else place.reboot(node.name)
        order = f"{step.words}, then test it again with `{place.retest}`."
        next_step = sentences(order, *particulars, _after(report))
    return {
        "action": step.action,
        "action_command": step.command,
        "report_command": step.command if step.reports else "",
        "next_step": next_step,
    }


def _after(report: Step) -> str:
    if report.reports:
        return f"Only if the fault comes back, report its host with `{report.command}`. {REPORTING_COSTS}"
    return f"If the fault comes back, open a support case with `{report.command}`."


def _reason(node: Node) -> str:
    """Of the faults that decide the action, the one that says most about the host."""
    action = action_of(node)
    deciding = [fault for fault in node.faults if fault.action == action]
    if any(fault.xid is not None for fault in deciding):
        return "XID"
    kinds = {fault.kind for fault in deciding} or {node.fault}
    return next((reason for kind, reason in _REPORTED_AS.items() if kind in kinds), "unspecified")
