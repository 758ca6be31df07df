"""All that speaks for and against one node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fabricbench.results.actions import gravest
from fabricbench.results.model import Action, Fault, Gpu, GpuTest, Node, Verdict
from fabricbench.results.probes.corruption import Corruption
from fabricbench.results.probes.failures import LOAD, Failures
from fabricbench.results.probes.figures import Speed, to_blame
from fabricbench.results.probes.passes import Pass
from fabricbench.results.probes.state import State
from fabricbench.results.xids import fault_of_xid
from fabricbench.runner.probe.bars import SPEEDS

# A process on another GPU cannot slow these.
_WITHIN_THE_GPU = ("matmul", "memory")
# By the code of a doubt.
NEXT_STEPS = {
    "cut-short": "Find out what stopped it, and test again.",
    "no-pytorch": "Set image to one that has PyTorch, or python to a Python that has it. By hand, that is --python.",
    "no-gpu": "Check the driver, and that this PyTorch was built for CUDA and for this GPU.",
    "not-run": "Mend the cause, and test again.",
    "measure-again": "Test again. By hand, add the output to the same log.",
    "results-differ": "Test again, together with more GPUs of that model.",
    "no-floor": "Set floors.matmul, or test it together with another GPU of its model.",
}


@dataclass(frozen=True)
class Doubt:
    """What keeps a node from passing, and does not fail it."""

    # That of its finding.
    code: str
    message: str
    gpu: int | None = None


@dataclass
class Case:
    name: str
    latest: Pass
    gpus: list[Gpu] = field(default_factory=list)
    speeds: list[Speed] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)
    # What is known of another process, by GPU.
    shared: dict[int, str] = field(default_factory=dict)
    # Another pass would tell more.
    is_suspect: bool = False

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.faults else "inconclusive" if self.doubts else "pass"

    def weigh_state(self, states: list[State], xids: Iterable[int]) -> None:
        """A fault counts from any pass. What could not be read counts only if the latest could not read it either."""
        latest = states[-1]
        self.gpus = next((state.gpus for state in reversed(states) if state.gpus), [])
        self.faults += {fault.message: fault for state in states for fault in state.faults}.values()
        self.warnings += dict.fromkeys(warning for state in states for warning in state.warnings)
        known = {fault.xid for fault in self.faults}
        self.faults += filter(None, (fault_of_xid(xid) for xid in xids if xid not in known))
        for state in states:
            self.shared |= state.shared
            self.warnings += [
                f"at first, {tool}: {why}" for tool, why in state.unread.items() if tool not in latest.unread
            ]
        if not self.latest.whole:
            self.doubts.append(Doubt("cut-short", "the probe's output is not whole"))
            return
        self.not_run |= latest.not_run | latest.unread
        self.doubts += [Doubt("not-run", f"{check} did not run: {why}") for check, why in latest.unread.items()]

    def weigh_corruption(self, corruption: Corruption) -> None:
        for fault in corruption.faults.get(self.name, ()):
            self._add(fault)
        self.doubts += [Doubt("results-differ", message) for message in corruption.doubts.get(self.name, ())]
        if any((self.name, device.gpu) in corruption.alone for device in self.latest.devices):
            self.not_run["comparison"] = "no other GPU of its model multiplied the same matrices"

    def weigh_failures(self, failures: Failures) -> None:
        self.not_run |= {outcome.check: outcome.skipped for outcome in self.latest.outcomes if outcome.skipped}
        for fault in failures.faults(self.name):
            self._add(fault)
        told = {fault.message for fault in self.faults}
        self.warnings += [f"at first, {failure}" for failure in failures.cleared(self.name) if str(failure) not in told]
        for failure in failures.of(self.name):
            if self.latest.code:
                self.not_run |= dict.fromkeys(SPEEDS, failure.why)
            elif failure.check != LOAD:
                self.not_run[failure.check] = failure.why
            if str(failure) in told:
                continue
            if failure.is_proof and not self._sharing(failure.gpu):
                kind = "timeout" if "in time" in failure.why else "crash"
                self._add(Fault(kind=kind, message=f"{failure} (twice)", action="reboot", gpu=failure.gpu))
            else:
                self.doubts.append(Doubt(self.latest.code or "not-run", str(failure), failure.gpu))
                self.is_suspect |= failure.works_elsewhere and not failure.twice

    def weigh_gaps(self, expected_gpus: int) -> None:
        """What was left out with no error to say so."""
        if self.doubts or self.faults:
            return
        tested = {device.gpu for device in self.latest.devices}
        done = {(each.gpu, each.check) for each in self.latest.outcomes if each.value is not None}
        done |= {(each.gpu, each.check) for each in self.latest.outcomes if each.skipped and each.check != "matmul"}
        for gpu in sorted(tested | {gpu for gpu, _ in done}):
            if gap := next((check for check in SPEEDS if (gpu, check) not in done), None):
                self.doubts.append(Doubt("not-run", f"GPU {gpu}'s {SPEEDS[gap].title} was not measured", gpu))
        if len(tested) < len(self.gpus):
            unseen = ", ".join(str(gpu.index) for gpu in self.gpus if gpu.index not in tested)
            self.not_run["other-gpus"] = f"PyTorch does not see GPU {unseen}"
            # A Slurm job may have asked for only some.
            if not expected_gpus:
                self.doubts.append(Doubt("not-run", self.not_run["other-gpus"]))

    def weigh_speeds(self, speeds: list[Speed]) -> None:
        self.speeds = speeds
        for speed in to_blame(speeds):
            if speed.standing == "slow":
                self._add(self._slow(speed))
            else:
                self.doubts.append(Doubt("measure-again", f"in one measurement, {speed}", speed.gpu))
                self.is_suspect = True
        for speed in speeds:
            if speed.standing == "recovered":
                self.warnings.append(f"{speed}, but was under it at first")
            if speed.figure.check == "matmul" and speed.figure.bar is None:
                self.doubts.append(Doubt("no-floor", f"a {speed.model} has no floor, and no like to compare with"))

    def node(self) -> Node:
        evidence = [each.message for each in self.faults] + [each.message for each in self.doubts] + self.warnings
        action: Action = "retest" if self.doubts else "none"
        return Node(
            name=self.name,
            verdict=self.verdict,
            fault=self.faults[0].kind if self.faults else "",
            evidence=list(dict.fromkeys(evidence)),
            action=gravest([action, *(fault.action for fault in self.faults)]),
            faults=self.faults,
            not_run=self.not_run,
            next_step=NEXT_STEPS.get(self.doubts[0].code, "") if self.verdict == "inconclusive" else "",
        )

    def gpu_tests(self) -> list[GpuTest]:
        models = {gpu.index: gpu.name for gpu in self.gpus if any(each.gpu == gpu.index for each in self.faults)}
        models |= {device.gpu: device.model for device in self.latest.devices}
        return [
            GpuTest(
                node=self.name,
                index=index,
                model=model,
                verdict=self._verdict_of(index),
                figures=[speed.figure for speed in self.speeds if speed.gpu in (index, None)],
            )
            for index, model in sorted(models.items())
        ]

    def _verdict_of(self, gpu: int) -> Verdict:
        if any(fault.gpu == gpu for fault in self.faults):
            return "fail"
        return "inconclusive" if any(doubt.gpu in (gpu, None) for doubt in self.doubts) else "pass"

    def _sharing(self, gpu: int | None) -> list[str]:
        return [words for index, words in self.shared.items() if gpu in (index, None)]

    def _slow(self, speed: Speed) -> Fault:
        others = self._sharing(speed.gpu if speed.figure.check in _WITHIN_THE_GPU else None)
        message = f"{speed}, while {others[0]}" if others else str(speed)
        # A report erases the node's disks, and mends neither of these.
        action: Action = "retest" if others or speed.is_slow_all_over or not speed.figure.fleet else "report"
        step = "End the other process first." if others else ""
        return Fault(kind="slow", message=message, action=action, gpu=speed.gpu, figure=speed.figure, next_step=step)

    def _add(self, symptom: Fault) -> None:
        """Where the hardware names a cause, the remedy is that of the cause."""
        causes = [each for each in self.faults if each.kind == "gpu"]
        if symptom.kind == "wrong" and symptom.gpu is not None:
            # It may not show again, so another GPU's remedy must not take the place of its own.
            causes = [each for each in causes if each.gpu in (symptom.gpu, None)]
        if causes and symptom.kind != "gpu":
            symptom = symptom.model_copy(update={"action": gravest([cause.action for cause in causes])})
        if symptom not in self.faults:
            self.faults.append(symptom)
