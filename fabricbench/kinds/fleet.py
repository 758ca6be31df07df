"""What a result says of the nodes themselves, whatever was measured on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from fabricbench.kinds.backend import Backend, BackendWithSidecars
from fabricbench.kinds.workload import Workload
from fabricbench.results.actions import with_steps
from fabricbench.results.measurements import Measurements, Turnout
from fabricbench.results.model import Finding, Host, Node
from fabricbench.results.places import SlurmCluster, kubernetes_place
from fabricbench.units import count

ASK_FOR_THE_REST = "Ask for the rest of the capacity, and test it when it comes."
_OUT_OF_REACH = ("cluster-unreachable", "interrupted")


def undelivered(workload: Workload, turnout: Turnout) -> int:
    """A run that asks for a number of nodes does not miss the others."""
    if workload.run.nodes:
        return 0
    return max(0, sum(pool.nodes for pool in workload.pools) - len(turnout.delivered))


def shortfall(workload: Workload, turnout: Turnout) -> Iterator[Finding]:
    if missing := undelivered(workload, turnout):
        ordered = sum(pool.nodes for pool in workload.pools)
        enough = len(turnout.delivered) >= sum(pool.fewest_nodes for pool in workload.pools)
        yield Finding(
            code="missing-nodes",
            severity="warning" if enough else "inconclusive",
            message=f"{count(missing, 'node')} of {ordered} in {', '.join(workload.run.pool)} never arrived.",
            next_step=ASK_FOR_THE_REST,
        )


def read_sidecars(workload: Workload, backend: Backend, measured: Measurements) -> None:
    """Where a run did not pass, the cause may be in their logs alone."""
    if not workload.transport.sidecar:
        return
    result = workload.judge(measured)
    suspects: set[str] | None = {node.name for node in result.nodes if node.verdict != "pass"}
    if result.verdict == "pass" or any(halt.code in _OUT_OF_REACH for halt in measured.halts):
        suspects = set()
    elif not workload.checks_nodes:
        suspects = None
    measured.sidecars = cast(BackendWithSidecars, backend).read_sidecars(suspects)


def with_actions(workload: Workload, nodes: list[Node], hosts: Sequence[Host] = ()) -> list[Node]:
    """The nodes with what to do about each. `hosts` show whether a pool with no machine type is on GKE."""
    if workload.target.slurm:
        return with_steps(nodes, SlurmCluster())
    reserved = all(pool.capacity == "reservation" for pool in workload.pools)
    place = kubernetes_place(workload.machine, hosts, reserved)
    return with_steps(nodes, replace(place, retest=workload.target.tick_command or place.retest))


# Its earlier name.
with_report_commands = with_actions
