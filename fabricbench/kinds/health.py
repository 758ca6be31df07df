"""`kind: health`: tests nodes in pairs, round after round, until each is shown good or bad."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, ClassVar, Literal, cast, get_args

from pydantic import Field
from pydantic.alias_generators import to_camel

from fabricbench.hardware.labels import HEALTH, HOSTNAME_LABEL, Requirement, label_in
from fabricbench.hardware.machines import Floor
from fabricbench.hardware.pools import MAX_NODES
from fabricbench.health.coverage import NODES_FOR_A_BAR, link_counts
from fabricbench.health.evidence import Evidence, Match, Member, Policy
from fabricbench.health.marks import Marking
from fabricbench.health.planner import next_round
from fabricbench.health.transcripts import trial_of
from fabricbench.health.verdicts import conclude, pairs_of, untested_findings
from fabricbench.kinds.backend import Backend, DirectedBackend, Group, HaltError, noting_halts
from fabricbench.kinds.fleet import ASK_FOR_THE_REST, read_sidecars, shortfall, undelivered, with_actions
from fabricbench.kinds.nccl_tests import NcclCollective, NcclTests, NcclTestsRun
from fabricbench.results.gpus import inspect
from fabricbench.results.judge import judge_log
from fabricbench.results.measurements import Measurements, PairTests, Turnout
from fabricbench.results.model import Finding, Node, Result
from fabricbench.results.nics import nic_findings, with_dead_nics
from fabricbench.results.parse import parse_bytes
from fabricbench.runner.plan import Launch
from fabricbench.schema.fields import Bandwidth, CommaList, Duration, NodeName, Number, Size, one_of
from fabricbench.schema.problem import Problem
from fabricbench.units import GIB, HOUR, MINUTE, format_size

Pairing = Literal["random", "intraRack", "interRack", "interBlock"]
# Rounds in a row that may give no trial at all, because connections to the pods failed.
_MAX_EMPTY_ROUNDS = 3


class HealthRun(NcclTestsRun):
    kind: Literal["health"]
    collective: NcclCollective = "all_gather"
    """What each pair runs."""
    min_bytes: Size = 2 * GIB
    max_bytes: Size = 8 * GIB
    repeats: Number = Field(3, ge=1, le=100)
    timeout: Duration = HOUR
    pair_timeout: Duration = 10 * MINUTE
    """Limit on one pair's launches."""
    min_busbw: Bandwidth | None = None
    """GB/s that a pair's mean must reach. Without it: the published floor, else the fleet sets the bar."""
    pairing: Annotated[Pairing, one_of(get_args(Pairing))] = "random"
    """Who meets whom in the first round. `interRack` goes on until every pair of racks is tried."""
    second_pass: bool = True
    """Test suspects further. Without it they stay inconclusive."""
    validity_hours: Number = Field(24, ge=0, le=24 * 365)
    """A node that passed within this many hours is not tested again."""
    dry_run: bool = True
    """Write labels but no taints."""
    max_tainted_share: float = Field(0.25, ge=0, le=1)
    """If more of the fleet than this would be tainted, none is."""
    opt_in: bool | None = None
    """Test only nodes labelled `aiinfra/nccl-healthcheck-test=true`. On by default on existing clusters."""
    only_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Test these nodes alone. Naming a node opts it in."""
    exclude_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Leave these nodes out."""
    seed: Number = 0
    """Another value draws other pairs."""


class Health(NcclTests):
    run: HealthRun

    checks_nodes: ClassVar = True
    runs_on_slurm: ClassVar = False

    @property
    def nodes(self) -> int:
        run = self.run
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
        return not (self.target.own_nodes or self.run.only_nodes)

    @property
    def policy(self) -> Policy:
        run, machine = self.run, self.machine
        published = (floor.busbw for floor in self._floors_for_pairs if not self._departures_from(floor))
        rails = self.ranks_per_node if machine.transport.rails and self.ranks_per_node > 1 else 0
        return Policy(run.min_busbw or next(published, None), run.pairing, run.second_pass, run.seed, rails)

    @property
    def _floors_for_pairs(self) -> list[Floor]:
        return [floor for floor in self.machine.floors if floor.nodes == 2]

    def _departures_from(self, floor: Floor) -> list[str]:
        """The settings that the floor is published for, of those that this run has otherwise."""
        run = self.run
        settings = (
            (f"collective: {floor.collective}", run.collective == floor.collective),
            (f"minBytes: {format_size(floor.min_bytes)}", run.min_bytes == floor.min_bytes),
            (f"maxBytes: {format_size(floor.max_bytes)}", run.max_bytes == floor.max_bytes),
            (f"gpusPerNode: {self.machine.gpus}", self.ranks_per_node == self.machine.gpus),
        )
        return [setting for setting, same in settings if not same]

    @property
    def marking(self) -> Marking:
        run = self.run
        sweep = f"{run.min_bytes}-{run.max_bytes}-{self.ranks_per_node}"
        return Marking(f"{run.collective}_perf", run.dry_run, run.max_tainted_share, sweep)

    def node_requirements(self, health_checks: list[str]) -> list[Requirement]:
        required = super().node_requirements(health_checks)
        if self.needs_opt_in:
            required.append(label_in(f"{HEALTH}-test", "true"))
        if self.run.only_nodes:
            required.append(label_in(HOSTNAME_LABEL, *self.run.only_nodes))
        if self.run.exclude_nodes:
            required.append({"key": HOSTNAME_LABEL, "operator": "NotIn", "values": list(self.run.exclude_nodes)})
        return required

    def series(self, nodes: int) -> list[Launch]:
        return [self.sweep(self.run.collective, 2)]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.nodes < 2:
            yield Problem("nodes", self.nodes, "a health check tests pairs. Give it two or more.")
        for key in sorted(self.run.model_fields_set & {"baseline", "only_healthy_nodes"}):
            yield Problem(to_camel(key), None, "is not for a health check. Remove it.")

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if self.policy.floor:
            return
        if floors := self._floors_for_pairs:
            nearest = min(floors, key=lambda floor: len(self._departures_from(floor)))
            yield (
                f"Run {self.run.name} loses the published floor of {nearest.busbw:g} GB/s, which is for "
                f"{', '.join(self._departures_from(nearest))}. With no floor, a fleet that is slow all over passes. "
                "Set that, or minBusbw."
            )
        if self.nodes < NODES_FOR_A_BAR:
            yield f"Run {self.run.name} has no floor and only one pair: it will be inconclusive. Set minBusbw."

    def direct(self, backend: Backend, measured: Measurements) -> None:
        directed = cast(DirectedBackend, backend)
        measured.turnout = turnout = directed.gather()
        if not turnout.delivered:
            raise directed.no_capacity(turnout, self.nodes)
        measured.gpus["before"] = directed.read_gpus(turnout.ready, "before")
        measured.pairs = pairs = PairTests()
        with noting_halts(measured):
            self._play(directed, turnout, pairs)
        pairs.lost = sorted(directed.lost)
        alive = [name for name in turnout.ready if name not in directed.lost]
        measured.gpus["after"] = directed.read_gpus(alive, "after")
        read_sidecars(self, backend, measured)
        # While the pods still hold the nodes, so that nobody else's can land on a bad one first.
        directed.mark(self.marking.marks(self.judge(measured), turnout))

    def judge(self, measured: Measurements) -> Result:
        turnout, pairs = measured.turnout or Turnout(), measured.pairs or PairTests()
        if measured.halts and measured.pairs is None:
            return Result(findings=measured.halts, hosts=turnout.hosts).settle()
        evidence = self._evidence(turnout, pairs)
        tested, findings = conclude(evidence)
        # The nodes' verdicts decide. What the logs named only explains them.
        findings += [cause.model_copy(update={"severity": "warning", "line": None}) for cause in pairs.causes]
        nodes = with_dead_nics([*tested, *self._absent_nodes(turnout)], measured.sidecars)
        findings = [*nic_findings(measured.sidecars), *findings, *untested_findings(nodes)]
        if not (self.run.only_nodes or self.needs_opt_in):
            findings += shortfall(self, turnout)
            nodes += self._undelivered_nodes(turnout)
        elif not turnout.hosts and not self.run.only_nodes:
            next_step = f"Run: kubectl label node NODE {HEALTH}-test=true"
            findings.append(
                Finding(code="no-opt-in", severity="inconclusive", message="No node has opted in.", next_step=next_step)
            )
        gpus = inspect(turnout.hosts, measured.gpus, self.machine)
        nodes = gpus.applied_to(nodes)
        return Result(
            findings=[*measured.halts, *findings, *gpus.findings, *self.marking.findings(nodes, turnout)],
            hosts=gpus.hosts,
            nodes=with_actions(self, nodes, gpus.hosts),
            pairs=pairs_of(evidence),
            cpu_figures=pairs.cpu_figures,
            context={
                "floor": evidence.bar,
                "links": dict(zip(("tried", "total"), link_counts(evidence), strict=True)),
                "versions": gpus.versions | pairs.versions,
            },
        ).settle()

    def passed_lately(self, turnout: Turnout, node: str) -> bool:
        if node not in turnout.passed_at:
            return False
        is_recent = 0 <= turnout.seen_at - turnout.passed_at[node] < self.run.validity_hours * HOUR
        return is_recent and self.marking.vouched_for(turnout.health_labels.get(node, {}), self.policy.floor)

    def _evidence(self, turnout: Turnout, pairs: PairTests) -> Evidence:
        fleet = (
            Member(host.name, host.rack, host.block, self.passed_lately(turnout, host.name))
            for host in turnout.ready_hosts
        )
        return Evidence(fleet, pairs.trials, self.policy, pairs.lost)

    def _play(self, backend: DirectedBackend, turnout: Turnout, pairs: PairTests) -> None:
        empty = 0
        for number in count(1):
            if not (matches := next_round(self._evidence(turnout, pairs))):
                return
            before = len(pairs.trials)
            self._round(backend, number, matches, pairs)
            empty = empty + 1 if len(pairs.trials) == before else 0
            if empty >= _MAX_EMPTY_ROUNDS:
                raise HaltError("exec-failed", "No command ran in the pods.", "Check that you may use pods/exec.")

    def _round(self, backend: DirectedBackend, number: int, matches: list[Match], pairs: PairTests) -> None:
        groups = [Group(match.nodes, self._launches_of(match)) for match in matches]
        logs = [parse_bytes(output) for output in backend.run_round(groups, self.run.pair_timeout)]
        faults = [
            [each for each in judge_log(log, self.machine) if each.severity in ("fail", "inconclusive")] for log in logs
        ]
        backend.clear([name for match, found in zip(matches, faults, strict=True) if found for name in match.nodes])
        pairs.lost = sorted(backend.lost)
        for match, log, found in zip(matches, logs, faults, strict=True):
            # A launch that lost a pod, or its connection, says nothing about the fabric.
            if found and not (log.named("done") and backend.lost.isdisjoint(match.nodes)):
                continue
            pairs.trials.append(trial_of(number, match, log, found))
            pairs.versions |= log.versions
            pairs.cpu_figures |= log.cpu_figures
            if found and all(cause.code != found[0].code for cause in pairs.causes):
                pairs.causes.append(found[0])

    def _launches_of(self, match: Match) -> list[Launch]:
        launches = self.launches(2)
        if match.rail is None:
            return launches
        # One GPU on each node, which leaves NCCL the one NIC next to it.
        env = {**launches[0]["env"], "NCCL_TESTS_DEVICE": str(match.rail)}
        return [{**launches[0], "ranks_per_node": 1, "env": env}]

    def _absent_nodes(self, turnout: Turnout) -> Iterator[Node]:
        run, known = self.run, {host.name for host in turnout.hosts}
        absent = {} if run.nodes and len(turnout.ready) >= run.nodes else dict(turnout.absent)
        for name in run.only_nodes:
            if name not in known and name not in run.exclude_nodes:
                absent[name] = ("missing", "is not in the pool")
        for name, (state, why) in absent.items():
            if state == "busy" and self.passed_lately(turnout, name):
                yield Node(name=name, verdict="pass", state="skipped", evidence=["passed within the validity window"])
            else:
                next_step = "Test it once it can run a pod."
                yield Node(name=name, verdict="inconclusive", state=state, evidence=[why], next_step=next_step)

    def _undelivered_nodes(self, turnout: Turnout) -> Iterator[Node]:
        """They have no names, so they are numbered."""
        for number in range(1, undelivered(self, turnout) + 1):
            yield Node(
                name=f"missing-{self.run.pool[0]}-{number}",
                verdict="inconclusive",
                state="missing",
                evidence=["was never delivered"],
                next_step=ASK_FOR_THE_REST,
            )
