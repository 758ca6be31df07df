"""All that speaks for and against one node."""

from dataclasses import dataclass, field

from fabricbench.results.actions import gravest
from fabricbench.results.model import Action, Fault, Gpu, GpuTest, Node, Verdict
from fabricbench.results.probes.corruption import Corruption
from fabricbench.results.probes.failures import LOAD, Failure
from fabricbench.results.probes.figures import Speed, to_blame
from fabricbench.results.probes.passes import Pass
from fabricbench.results.probes.state import State
from fabricbench.runner.probe_bars import SPEEDS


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

    def weigh_state(self, states: list[State]) -> None:
        """A fault counts from any pass. What could not be read counts only if the latest could not read it either."""
        latest = states[-1]
        self.gpus = next((state.gpus for state in reversed(states) if state.gpus), [])
        self.faults += {fault.message: fault for state in states for fault in state.faults}.values()
        self.warnings += dict.fromkeys(warning for state in states for warning in state.warnings)
        self.shared = latest.shared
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

    def weigh_failures(self, failures: list[Failure], cleared: list[Failure]) -> None:
        self.not_run |= {outcome.check: outcome.skipped for outcome in self.latest.outcomes if outcome.skipped}
        self.warnings += [f"at first, {failure}" for failure in cleared]
        for failure in failures:
            if self.latest.code:
                self.not_run |= dict.fromkeys(SPEEDS, failure.why)
            elif failure.check != LOAD:
                self.not_run[failure.check] = failure.why
            if failure.is_proof:
                kind = "timeout" if "in time" in failure.why else "crash"
                self._add(Fault(kind=kind, message=f"{failure} (twice)", action="reboot", gpu=failure.gpu))
            else:
                self.doubts.append(Doubt(self.latest.code or "not-run", str(failure), failure.gpu))
                self.is_suspect |= failure.works_elsewhere and not failure.twice

    def weigh_speeds(self, speeds: list[Speed]) -> None:
        self.speeds = speeds
        if not (self.doubts or self.faults or any(speed.figure.check == "matmul" for speed in speeds)):
            self.doubts.append(Doubt("not-run", "no GPU's matrix multiply was measured"))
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

    def _slow(self, speed: Speed) -> Fault:
        others = [words for gpu, words in self.shared.items() if speed.gpu in (gpu, None)]
        message = f"{speed}, while {others[0]}" if others else str(speed)
        # A report erases the node's disks, and mends neither of these.
        action: Action = "retest" if others or speed.is_slow_all_over or not speed.figure.fleet else "report"
        return Fault(kind="slow", message=message, action=action, gpu=speed.gpu, figure=speed.figure)

    def _add(self, symptom: Fault) -> None:
        """Where the hardware names a cause, the remedy is that of the cause."""
        causes = [each for each in self.faults if each.kind == "gpu" and each.gpu in (symptom.gpu, None)]
        if causes:
            symptom = symptom.model_copy(update={"action": gravest([cause.action for cause in causes])})
        if symptom not in self.faults:
            self.faults.append(symptom)
