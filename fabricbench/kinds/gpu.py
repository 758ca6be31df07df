"""`kind: gpu`: loads and checks every GPU of every node at once, and judges each against its like."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

from fabricbench.hardware.images import PYTORCH
from fabricbench.hardware.labels import CHECKS, GPU_CHECK, GPU_JOB_SUFFIX, Check
from fabricbench.health.gpu_marks import GpuMarking, fleet_in
from fabricbench.kinds.backend import PREEMPTED, Backend, DirectedBackend, ProbingBackend, noting_halts
from fabricbench.kinds.check import NodeCheck
from fabricbench.kinds.fleet import with_actions
from fabricbench.kinds.gpu_settings import PULL_ALLOWANCE, GpuRun
from fabricbench.kinds.guest import with_those_that_gave_way
from fabricbench.kinds.unprobed import with_unprobed
from fabricbench.kinds.workload import RunImages
from fabricbench.results.measurements import Measurements, Probing, Turnout
from fabricbench.results.model import Finding, Host, Result
from fabricbench.results.probes.passes import passes_in
from fabricbench.results.probes.verdicts import Expected, judge_passes, to_measure_again
from fabricbench.runner.plan import NO_LAUNCHER, Launch
from fabricbench.runner.probe.checks import time_limit
from fabricbench.runner.probe.options import MAX_SECONDS
from fabricbench.runner.probe.state import dcgm_seconds
from fabricbench.schema.fields import digest
from fabricbench.schema.problem import Problem
from fabricbench.units import MINUTE, format_duration

# For reaching the node, and starting Python.
_PASS_GRACE = MINUTE
# Beside the matrix multiply, no pass is quicker. PyTorch alone takes 6 to 12 s to start.
_LEAST_OVERHEAD = 15
# The settings that change what a pass says of a node.
_WHAT_IS_TESTED = ("duration", "dcgm", "floors", "maxSlowdown", "image", "python", "privileged")


class Gpu(NodeCheck):
    run: GpuRun

    check: ClassVar = GPU_CHECK
    job_suffix: ClassVar = GPU_JOB_SUFFIX
    only_kubernetes: ClassVar = frozenset(
        {"validity_hours", "dry_run", "max_tainted_share", "opt_in", "only_nodes", "exclude_nodes"}
    )

    @property
    def ranks_per_node(self) -> int:
        """One probe drives all of a node's GPUs."""
        return 1

    @property
    def launcher(self) -> str:
        return "srun" if self.target.slurm else NO_LAUNCHER

    @property
    def tolerated_checks(self) -> tuple[Check, ...]:
        # Its own, or the taint could never come off. And a bad GPU may be why a node failed a health check.
        return CHECKS

    @property
    def images(self) -> RunImages:
        return RunImages(self.run.image or PYTORCH)

    @property
    def pod_env(self) -> dict[str, str]:
        return dict(self.machine.env)

    @property
    def pass_limit(self) -> int:
        return self.run.timeout or time_limit(self.run.duration, self.run.dcgm) + _PASS_GRACE

    @property
    def measuring_limit(self) -> int:
        return self._import_allowance + 2 * self.pass_limit

    @property
    def pull_allowance(self) -> int:
        return self._import_allowance if self.target.slurm else min(PULL_ALLOWANCE, self.run.start_timeout)

    @property
    def extent(self) -> dict[str, Any]:
        return super().extent | {"pullMinutes": self.pull_allowance // MINUTE}

    @property
    def _import_allowance(self) -> int:
        """Pyxis imports its image in the first step, so no limit on the start covers it."""
        return PULL_ALLOWANCE if self.target.slurm and self.run.image else 0

    @property
    def marking(self) -> GpuMarking:
        chosen = self.run.chosen()
        test = digest({key: chosen[key] for key in _WHAT_IS_TESTED if key in chosen})
        return GpuMarking(self.run.dry_run, self.run.max_tainted_share, test)

    def launches(self, nodes: int) -> list[Launch]:
        run = self.run
        # Only the collector has the whole fleet in view, so it decides who is measured again.
        argv = [run.python, "--seconds", str(run.duration), "--passes", "1"]
        if run.dcgm:
            argv += ["--dcgm", str(run.dcgm)]
        return [self.launch("probe", "probe", nodes, argv)]

    def setting_problems(self) -> Iterator[Problem]:
        run = self.run
        if run.duration > MAX_SECONDS:
            advice = f"is over the limit. Use {format_duration(MAX_SECONDS)} or less."
            yield Problem("duration", format_duration(run.duration), advice)
        elif run.timeout and run.timeout < (least := run.duration + _LEAST_OVERHEAD + dcgm_seconds(run.dcgm or 0)):
            advice = f"leaves no time for all checks, which need over {format_duration(least)}. Raise it, or remove it."
            yield Problem("timeout", format_duration(run.timeout), advice)

    def problems(self) -> Iterator[Problem]:
        run, gpus = self.run, self.machine.gpus
        if not gpus:
            yield Problem("pool", run.pool, "has no GPUs to check. Set the pool's gpus.")
        elif run.gpus_per_node and run.gpus_per_node < gpus:
            yield Problem("gpusPerNode", run.gpus_per_node, f"a GPU check tests all {gpus} of a node's. Remove it.")
        if gpus == 1 and run.floors.peer:
            yield Problem("floors.peer", run.floors.peer, "needs two GPUs on a node. Remove it.")
        if not self.nodes:
            yield Problem("excludeNodes", run.exclude_nodes, "leaves none of onlyNodes. Remove one.")
        if run.dcgm and not (run.image or run.setup or self.target.slurm):
            advice = "needs dcgmi, which the default image lacks. Name an image that has it, or install it in setup."
            yield Problem("dcgm", run.dcgm, advice)

    def vouched_for(self, labels: Mapping[str, str]) -> bool:
        return self.marking.vouched_for(labels)

    def is_spared(self, turnout: Turnout, node: str) -> bool:
        return node not in turnout.xids and super().is_spared(turnout, node)

    def direct(self, backend: Backend, measured: Measurements) -> None:
        turnout, probing = self.gather(backend, measured), cast(ProbingBackend, backend)
        nodes = [name for name in turnout.ready if not self.is_spared(turnout, name)]
        if len(nodes) * self.machine.gpus == 1:
            # A wrong product shows only beside two others.
            nodes += [name for name in turnout.ready if name not in nodes][:2]
        measured.probing = Probing(nodes=nodes)
        if nodes:
            with noting_halts(measured):
                self._probe_twice(probing, nodes, turnout, measured)
        measured.probing.unanswered = dict(probing.unanswered)
        if self.target.slurm:
            return
        # A node whose probe had ended by then was tested.
        preempted = cast(DirectedBackend, backend).preempted()
        measured.gave_way = {name: PREEMPTED for name in preempted if name in probing.unanswered}
        # While the pods still hold the nodes, so that nobody else's can land on a bad one first.
        result = self.judge(measured)
        self.mark(backend, self.marking.marks(result, turnout), result, measured)

    def judge(self, measured: Measurements) -> Result:
        turnout, probing = measured.turnout or Turnout(), measured.probing
        if probing is None:
            return Result(findings=measured.halts, hosts=turnout.hosts).settle()
        # A probe that is being killed looks like a GPU that fails.
        passes = [each for each in passes_in(measured.log) if each.node not in measured.gave_way]
        result = judge_passes(passes, self._expected(turnout), turnout.xids) if passes else Result()
        spared = [self.spared_node(turnout, name) for name in turnout.ready if name not in probing.nodes]
        others = with_those_that_gave_way([*spared, *self.absent_nodes(turnout)], measured.gave_way)
        probing = probing.model_copy(
            update={"nodes": [name for name in probing.nodes if name not in measured.gave_way]}
        )
        nodes, of_the_unprobed = with_unprobed(result.nodes, others, probing, turnout.xids)
        result.findings = [
            *measured.halts,
            *result.findings,
            *of_the_unprobed,
            *self.untested_findings([*result.nodes, *others], turnout),
            *self._nothing_tested(turnout, probing),
            *self.turnout_findings(turnout),
            *self.marking.findings(nodes, turnout),
        ]
        result.hosts = _with_gpus(turnout.hosts, result.hosts)
        result.nodes = with_actions(self, [*nodes, *self.nodes_out_of_reach(turnout)], result.hosts)
        return result.settle()

    def _probe_twice(self, backend: ProbingBackend, nodes: list[str], turnout: Turnout, measured: Measurements) -> None:
        (launch,) = self.launches(len(nodes))
        measured.log = backend.probe(nodes, launch, self._import_allowance + self.pass_limit)
        suspects = set(to_measure_again(passes_in(measured.log), self._expected(turnout)))
        # One that hung would only keep the others waiting again.
        if again := [name for name in nodes if name in suspects and name not in backend.unanswered]:
            (launch,) = self.launches(len(again))
            measured.log += backend.probe(again, launch, self.pass_limit)

    def _expected(self, turnout: Turnout) -> Expected:
        """The nodes that are spared still set the bar, or a slow node would pass once it is tested alone."""
        spared = [labels for name, labels in turnout.health_labels.items() if self.is_spared(turnout, name)]
        run, machine = self.run, self.machine
        return Expected(
            machine.gpus, run.floors.arguments(), run.max_slowdown, machine.always_has_ecc, fleet_in(spared)
        )

    def _nothing_tested(self, turnout: Turnout, probing: Probing) -> Iterator[Finding]:
        if not probing.nodes and not self.all_passed_before(turnout):
            yield Finding(
                code="nothing-tested",
                severity="inconclusive",
                message="No node was tested, so there is no new verdict.",
                next_step="Wait for busy nodes. For any that passed lately, set validityHours to 0 and remove retest.",
            )


def _with_gpus(hosts: list[Host], probed: list[Host]) -> list[Host]:
    """Slurm gives no boot id, so there it comes from the probe too."""
    found = {host.name: host for host in probed}
    pairs = ((host, found.get(host.name, Host(name=host.name))) for host in hosts)
    return [host.model_copy(update={"gpus": own.gpus, "boot_id": host.boot_id or own.boot_id}) for host, own in pairs]
