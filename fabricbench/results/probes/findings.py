"""What a run says of its nodes' cases: one finding for each rejected node, and one for each kind of doubt."""

from collections import defaultdict
from collections.abc import Iterator

from fabricbench.results.actions import advice_on
from fabricbench.results.model import Finding
from fabricbench.results.probes.case import NEXT_STEPS, Case
from fabricbench.runner.probe.bars import SPEEDS
from fabricbench.units import count, named


def findings_of(cases: list[Case]) -> Iterator[Finding]:
    if not cases:
        yield Finding(code="nothing-tested", severity="inconclusive", message="The probe ran on no node.")
    for case in cases:
        if case.faults:
            message = f"{case.name}: {case.faults[0].message}."
            yield Finding(code="bad-node", message=message, next_step=advice_on(case.faults))
    yield from _doubts(cases)
    yield from _fleet(cases)
    if warned := [case for case in cases if case.warnings and not case.faults]:
        message = _about([case.name for case in warned], warned[0].warnings[0])
        yield Finding(code="gpu-warning", severity="warning", message=message, next_step="Watch for it to come back.")


def _doubts(cases: list[Case]) -> Iterator[Finding]:
    by_code: dict[str, dict[str, str]] = defaultdict(dict)
    for case in cases:
        for doubt in case.doubts if not case.faults else ():
            by_code[doubt.code].setdefault(case.name, doubt.message)
    for code, messages in by_code.items():
        message = _about(list(messages), next(iter(messages.values())))
        yield Finding(code=code, severity="inconclusive", message=message, next_step=NEXT_STEPS.get(code, ""))


def _fleet(cases: list[Case]) -> Iterator[Finding]:
    speeds = [speed for case in cases for speed in case.speeds]
    for model, check in dict.fromkeys((each.model, each.figure.check) for each in speeds if each.is_slow_all_over):
        yield Finding(
            code="slow-all-over",
            severity="warning",
            message=f"The {SPEEDS[check].title} is under the floor on most GPUs of the model {model}.",
            next_step="Look for what they share: another process, a power limit, the image, or the floor itself.",
        )
    for model in dict.fromkeys(each.model for each in speeds if each.figure.check == "matmul" and not each.floor):
        message = f"No floor is known for the model {model}, so a fleet that is slow all over would pass."
        yield Finding(code="no-floor", severity="warning", message=message, next_step="Set floors.")
    most: dict[str, int] = defaultdict(int)
    listed = [case for case in cases if case.gpus]
    for case in listed:
        most[case.gpus[0].name] = max(most[case.gpus[0].name], len(case.gpus))
    if short := [case.name for case in listed if len(case.gpus) < most[case.gpus[0].name] and not case.faults]:
        message = f"Other nodes with the same model have more GPUs than {named(short)}."
        next_step = "Check that none is missing. By hand, --machine gives the number to expect."
        yield Finding(code="gpu-warning", severity="warning", message=message, next_step=next_step)
    drivers = sorted({gpu.driver for case in cases for gpu in case.gpus if gpu.driver})
    if len(drivers) > 1:
        message = f"The nodes run different drivers: {', '.join(drivers)}."
        yield Finding(code="mixed-drivers", severity="warning", message=message)


def _about(names: list[str], first: str) -> str:
    others = f" It is much the same on {count(len(names) - 1, 'other node')}: {named(names[1:])}." if names[1:] else ""
    return f"{names[0]}: {first.rstrip('.')}.{others}"
