"""What the kinds that test each node have in common: which nodes they take, spare and miss."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import Field, model_validator

from fabricbench.hardware.labels import HOSTNAME_LABEL, Mark, Requirement, check_of, failed_none, label_in, label_not_in
from fabricbench.hardware.pools import MAX_NODES
from fabricbench.health.verdicts import untested_findings
from fabricbench.kinds.backend import Backend, DirectedBackend, HaltError
from fabricbench.kinds.fleet import ASK_FOR_THE_REST, shortfall, undelivered
from fabricbench.kinds.guest import excusing_the_taken, learnt_of
from fabricbench.kinds.run import BaseRun
from fabricbench.kinds.workload import Workload
from fabricbench.results.measurements import Measurements, Turnout
from fabricbench.results.model import Finding, Node, Result
from fabricbench.schema.fields import CommaList, NodeName, Number
from fabricbench.units import HOUR, named

# `retest` stays in the stack's file, and must not spare a node for ever.
_RETEST_HOURS = 24


class CheckRun(BaseRun):
    validity_hours: Number = Field(24, ge=0, le=24 * 365)
    """A node that passed within this many hours is not tested again. With `schedule` the default is 0."""
    dry_run: bool = True
    """Write labels but no taints."""
    max_tainted_share: float = Field(0.25, ge=0, le=1)
    """If more of the fleet than this would be tainted, none is."""
    opt_in: bool | None = None
    """Test only nodes with the check's `test` label set to `true`. On by default on existing clusters."""
    only_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Test these nodes alone. Naming a node opts it in."""
    exclude_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Leave these nodes out."""

    @model_validator(mode="after")
    def _ticks_spare_no_node(self) -> Self:
        if self.schedule and "validity_hours" not in self.model_fields_set:
            return self.model_copy(update={"validity_hours": 0})
        return self

    # These leave out what equals the field's default, and with a schedule that would turn 24 into 0.

    def chosen(self) -> dict[str, Any]:
        return super().chosen() | ({"validityHours": self.validity_hours} if self.schedule else {})

    def arguments(self) -> Any:
        return super().arguments() | ({"validity_hours": self.validity_hours} if self.schedule else {})


class NodeCheck(Workload):
    run: CheckRun

    checks_nodes: ClassVar = True

    @property
    def nodes(self) -> int:
        run = self.run
        if self.target.slurm:
            return super().nodes
        if run.only_nodes:
            return run.nodes or len(set(run.only_nodes) - set(run.exclude_nodes))
        return run.nodes or sum(pool.nodes for pool in self.pools)

    @property
    def is_directed(self) -> bool:
        return True

    @property
    def needs_opt_in(self) -> bool:
        if self.run.opt_in is not None:
            return self.run.opt_in
        return not (self.target.own_nodes or self.target.slurm or self.run.only_nodes)

    def node_requirements(self, health_checks: list[str]) -> list[Requirement]:
        # It overwrites the label that names a check of its own kind, and could then never be repeated.
        own_kind = [job for job in health_checks if check_of(job) == self.check]
        required = super().node_requirements([job for job in health_checks if job not in own_kind])
        required += failed_none(own_kind)
        if self.needs_opt_in:
            required.append(label_in(f"{self.check.key}-test", "true"))
        if self.run.only_nodes:
            required.append(label_in(HOSTNAME_LABEL, *self.run.only_nodes))
        if self.run.exclude_nodes:
            required.append(label_not_in(HOSTNAME_LABEL, *self.run.exclude_nodes))
        return required

    def gather(self, backend: Backend, measured: Measurements) -> Turnout:
        """Halts where there is no node to test."""
        measured.turnout = turnout = backend.gather()
        if turnout.hosts:
            return turnout
        if not turnout.delivered:
            raise cast(DirectedBackend, backend).no_capacity(turnout, self.nodes)
        if turnout.shut_out or (self.run.only_healthy_nodes and not self.needs_opt_in):
            raise HaltError("too-few-healthy", "No node passed the checks before it.", "See their results.")
        return turnout

    # The nodes that need no test.

    @abstractmethod
    def vouched_for(self, labels: Mapping[str, str]) -> bool:
        """Whether the pass in a node's labels was of this same test."""

    def passed_lately(self, turnout: Turnout, node: str) -> bool:
        is_recent = _passed_within(turnout, node, self.run.validity_hours)
        return is_recent and self.vouched_for(turnout.health_labels.get(node, {}))

    def passed_before(self, turnout: Turnout, node: str) -> bool:
        """Whether this is a retest, and the node passed the attempt before it."""
        return node in turnout.passed_before and _passed_within(turnout, node, _RETEST_HOURS)

    def all_passed_before(self, turnout: Turnout) -> bool:
        """Whether a retest has nothing to do because an earlier check still turns the other nodes down."""
        if not (self.run.only_healthy_nodes and self._takes_whole_pools):
            return False
        return bool(turnout.hosts) and all(self.passed_before(turnout, host.name) for host in turnout.hosts)

    def is_spared(self, turnout: Turnout, node: str) -> bool:
        return self.passed_before(turnout, node) or self.passed_lately(turnout, node)

    def spared_node(self, turnout: Turnout, name: str) -> Node:
        when = "before this retest" if self.passed_before(turnout, name) else "within the validity window"
        return Node(name=name, verdict="pass", state="skipped", evidence=[f"passed {when}"])

    # The nodes that could not be tested.

    def absent_nodes(self, turnout: Turnout) -> Iterator[Node]:
        run = self.run
        absent = {} if self._has_its_number(turnout) else dict(turnout.absent)
        accounted = {*(host.name for host in turnout.hosts), *run.exclude_nodes, *self._left_out(turnout)}
        absent |= {name: ("missing", "is not in the pool") for name in run.only_nodes if name not in accounted}
        for name, (state, why) in absent.items():
            if state == "busy" and self.is_spared(turnout, name):
                yield self.spared_node(turnout, name)
            else:
                next_step = "Test it once it can run a pod."
                yield Node(name=name, verdict="inconclusive", state=state, evidence=[why], next_step=next_step)

    def untested_findings(self, nodes: list[Node], turnout: Turnout) -> Iterator[Finding]:
        if self.run.idle_only and any(node.state == "tested" for node in nodes):
            return excusing_the_taken(nodes, turnout, self.check)
        return untested_findings(nodes)

    def mark(self, backend: Backend, marks: Mapping[str, Mark], result: Result, measured: Measurements) -> None:
        names = learnt_of(result, measured) if self.is_a_guest else marks.keys()
        cast(DirectedBackend, backend).mark({name: mark for name, mark in marks.items() if name in names})

    def nodes_out_of_reach(self, turnout: Turnout) -> Iterator[Node]:
        """Those that `turnout_findings` are about. The undelivered have no names, so they are numbered."""
        for name, title in self._shut_out(turnout).items():
            evidence, next_step = [f"has not passed a {title}, or still has its taint"], _way_in(title)
            yield Node(name=name, verdict="inconclusive", state="never-started", evidence=evidence, next_step=next_step)
        if not self._takes_whole_pools:
            return
        for number in range(1, undelivered(self, turnout) + 1):
            yield Node(
                name=f"missing-{self.run.pool[0]}-{number}",
                verdict="inconclusive",
                state="missing",
                evidence=["was never delivered"],
                next_step=ASK_FOR_THE_REST,
            )

    def turnout_findings(self, turnout: Turnout) -> Iterator[Finding]:
        if self._takes_whole_pools:
            yield from shortfall(self, turnout)
        elif self.needs_opt_in and not (turnout.hosts or self.run.only_nodes):
            also = " and passed the checks before it" if self.run.only_healthy_nodes else ""
            yield Finding(
                code="no-opt-in",
                severity="inconclusive",
                message=f"No node has opted in{also}.",
                next_step=f"Run: kubectl label node NODE {self.check.key}-test=true",
            )
        shut_out = self._shut_out(turnout)
        fewest = sum(pool.fewest_nodes for pool in self.pools)
        enough = any(pool.min_nodes for pool in self.pools) and len(turnout.hosts) >= fewest
        for title in sorted(set(shut_out.values())):
            names = [name for name, check in shut_out.items() if check == title]
            yield Finding(
                code="left-out",
                severity="warning" if enough or self.run.idle_only else "inconclusive",
                message=f"Not tested, since a {title} has tainted them or ran before they came: {named(names)}.",
                next_step=_way_in(title),
            )

    @property
    def _takes_whole_pools(self) -> bool:
        return not (self.target.slurm or self.run.only_nodes or self.needs_opt_in)

    def _has_its_number(self, turnout: Turnout) -> bool:
        """A run that asks for a number of nodes does not miss the others."""
        return bool(self.run.nodes and len(turnout.ready) >= self.run.nodes)

    def _shut_out(self, turnout: Turnout) -> dict[str, str]:
        return {} if self._has_its_number(turnout) else turnout.shut_out

    def _left_out(self, turnout: Turnout) -> set[str]:
        """Those that are there, and that an earlier check has turned down."""
        if self.run.only_healthy_nodes:
            return set(turnout.delivered) - {host.name for host in turnout.hosts}
        return set(turnout.shut_out)


def _passed_within(turnout: Turnout, node: str, hours: int) -> bool:
    return node in turnout.passed_at and 0 <= turnout.seen_at - turnout.passed_at[node] < hours * HOUR


def _way_in(title: str) -> str:
    return f"Run a {title} first, with dryRun: false to lift its taint. A new rerun repeats one that has passed."
