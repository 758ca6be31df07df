"""Gives an action to the nodes of a result that was saved before nodes had one. No stored key changes."""

from collections.abc import Iterable
from typing import Any

from fabricbench.hardware.machines import MACHINES, unlisted
from fabricbench.results.actions import first_action, with_steps
from fabricbench.results.model import Fault, Figure, Node, Result
from fabricbench.results.places import kubernetes_place


def add_actions(result: Result, contexts: Iterable[dict[str, Any]], floor: float | None) -> None:
    """`contexts` are those of its runs. Only runs on Kubernetes judged nodes then."""
    names = [str(context.get("machine")) for context in contexts]
    machine = next((MACHINES[name] for name in names if name in MACHINES), unlisted(0))
    reserved = any(node.report_command for node in result.nodes)
    place = kubernetes_place(machine, result.hosts, reserved)
    for node in result.nodes:
        if node.verdict == "pass" or node.action != "none":
            continue
        if node.verdict == "fail" and not node.faults:
            node.faults = [fault_of(node, floor)]
        (today,) = with_steps([node], place)
        node.action, node.action_command = today.action, today.action_command


def fault_of(node: Node, floor: float | None) -> Fault:
    """For a node that failed before faults were listed."""
    message = node.evidence[0] if node.evidence else "failed"
    kind = "slow" if " is throttled: " in message else node.fault
    fault = Fault(kind=kind, message=message, action=first_action(kind))
    if node.fault == "slow" and node.busbw is not None:
        fault.figure = Figure(check="busbw", value=node.busbw, unit="GB/s", bar=floor)
    return fault
