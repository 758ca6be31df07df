"""The verdict on every node that the probe ran on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fabricbench.results.model import Finding, Host, Result
from fabricbench.results.probes.case import Case
from fabricbench.results.probes.corruption import find_corruption
from fabricbench.results.probes.failures import Failures
from fabricbench.results.probes.figures import Speed, judge_speeds
from fabricbench.results.probes.findings import findings_of
from fabricbench.results.probes.passes import Pass
from fabricbench.results.probes.state import State, inspect_state

# The model of the rehearsal's devices.
_CPU_STAND_IN = "CPU stand-in"


@dataclass(frozen=True)
class Expected:
    # On each node. 0 is for a machine of which nothing is known.
    gpus: int = 0
    # By check, in place of the model's own.
    floors: Mapping[str, float] = field(default_factory=dict)
    # Against the fleet, in place of each check's own tolerance.
    max_slowdown: float | None = None
    always_has_ecc: bool = False
    # By check, the median of the nodes that passed before and are not tested now.
    fleet: Mapping[str, float] = field(default_factory=dict)


def judge_passes(passes: Sequence[Pass], expected: Expected, xids: Mapping[str, Iterable[int]] = {}) -> Result:
    """`xids` are those that are known of each node from elsewhere than its kernel log."""
    cases, findings = _cases(passes, expected, xids)
    return Result(
        findings=[*findings_of(cases), *findings],
        nodes=[case.node() for case in cases],
        gpu_tests=[test for case in cases for test in case.gpu_tests()],
        hosts=[Host(name=case.name, boot_id=case.latest.boot_id, gpus=case.gpus) for case in cases],
        cpu_figures=any(device.model == _CPU_STAND_IN for each in passes for device in each.devices),
        context={"versions": _versions(cases), **_times(passes)},
    ).settle()


def to_measure_again(passes: Sequence[Pass], expected: Expected) -> list[str]:
    """The nodes that another pass could clear or convict."""
    return [case.name for case in _cases(passes, expected, {})[0] if case.is_suspect]


def _cases(
    passes: Sequence[Pass], expected: Expected, xids: Mapping[str, Iterable[int]]
) -> tuple[list[Case], list[Finding]]:
    by_node: dict[str, list[Pass]] = defaultdict(list)
    states: dict[str, list[State]] = defaultdict(list)
    for each in passes:
        state = inspect_state(each.readings, expected.gpus, expected.always_has_ecc)
        by_node[each.node].append(_as_the_driver_has_it(each, state))
        states[each.node].append(state)
    speeds: dict[str, list[Speed]] = defaultdict(list)
    for speed in judge_speeds(by_node, expected.floors, expected.max_slowdown, expected.fleet):
        speeds[speed.node].append(speed)
    corruption, failures = find_corruption(by_node), Failures(by_node, expected.gpus)
    cases = []
    for name in sorted(by_node):
        case = Case(name, by_node[name][-1])
        # Causes come before their symptoms.
        case.weigh_state(states[name], xids.get(name, ()))
        case.weigh_failures(failures)
        case.weigh_corruption(corruption)
        case.weigh_gaps(expected.gpus)
        case.weigh_speeds(speeds[name])
        cases.append(case)
    return cases, corruption.findings


def _as_the_driver_has_it(each: Pass, state: State) -> Pass:
    """Under CUDA_VISIBLE_DEVICES, PyTorch's GPU 0 is not the one that an operator would reset by that number."""
    indexes = {gpu.uuid.removeprefix("GPU-"): gpu.index for gpu in state.gpus if gpu.uuid}
    renumbered = {device.gpu: indexes.get(device.uuid, device.gpu) for device in each.devices}
    each = each.model_copy()
    if len(set(renumbered.values())) == len(renumbered):
        each = each.renumbered(renumbered)
    if state.gpus:
        each.versions = {**each.versions, "driver": state.gpus[0].driver}
    return each


def _versions(cases: list[Case]) -> dict[str, str]:
    seen = defaultdict(set)
    for case in cases:
        for name, version in case.latest.versions.items():
            seen[name].add(version)
    return {name: ", ".join(sorted(versions)) for name, versions in seen.items()}


def _times(passes: Sequence[Pass]) -> dict[str, float]:
    if not passes:
        return {}
    began, ended = min(each.time for each in passes), max(max(each.time, each.ended) for each in passes)
    return {"measured_from": began, "measured_until": ended}
