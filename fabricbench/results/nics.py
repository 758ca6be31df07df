"""Judges what the nodes' sidecars said of their NICs."""

from fabricbench.results.actions import advice_on, rejected
from fabricbench.results.measurements import SidecarReport
from fabricbench.results.model import Fault, Finding, Node
from fabricbench.units import named


def nic_findings(sidecars: SidecarReport) -> list[Finding]:
    """A node is blamed only beside one whose sidecar works."""
    dead = sidecars.dead_nics
    if dead and not sidecars.working:
        return [
            Finding(
                code="dead-nic",
                severity="inconclusive",
                message=f"The sidecar found a NIC dead on {named(sorted(dead))}, and worked on no other node.",
                next_step="Check the pool's networks and the sidecar's version. Its logs are under pods/.",
                evidence=dead[min(dead)],
            )
        ]
    return [
        Finding(
            code="dead-nic", message=f"{name} has a dead NIC.", next_step=advice_on([_dead_nic(said)]), evidence=said
        )
        for name, said in sorted(dead.items())
    ]


def with_dead_nics(verdicts: list[Node], sidecars: SidecarReport) -> list[Node]:
    """The nodes' verdicts, with every node failed that has a dead NIC, even if its pod seemed lost."""
    dead = sidecars.dead_nics if sidecars.working else {}
    failed = [rejected(name, _dead_nic(said)) for name, said in dead.items()]
    return [*(node for node in verdicts if node.name not in dead), *failed]


def _dead_nic(said: str) -> Fault:
    next_step = "Its sidecar's logs are under pods/."
    return Fault(kind="nic", message=f"has a dead NIC: {said}", action="reboot", next_step=next_step)
