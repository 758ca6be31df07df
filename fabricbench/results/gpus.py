"""Interprets what the runner read from nvidia-smi."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fabricbench.hardware.machines import Machine
from fabricbench.results.actions import advice_on
from fabricbench.results.measurements import GpuReadings
from fabricbench.results.model import Fault, Finding, Gpu, Host, Node
from fabricbench.runner.gpus import FIELDS
from fabricbench.units import count, named

# NVML also reports this one during a change of clocks, so one reading of it alone proves nothing.
_SLOWDOWN = "hardware slowdown"
# This one can pass with the load.
_WARM = "software thermal slowdown"
# NVML's reasons that mean trouble. Idling and the software power cap are normal.
_THROTTLING = {
    0x08: _SLOWDOWN,
    0x20: _WARM,
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# What a GPU cannot report comes in brackets. Anything else in brackets is an error.
_NOT_REPORTED = ("[N/A]", "[Not Supported]")


@dataclass(frozen=True)
class Inspection:
    # With their GPUs filled in.
    hosts: list[Host]
    # What is wrong with each node that has a bad GPU.
    faults: dict[str, list[Fault]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def versions(self) -> dict[str, str]:
        drivers = _drivers(self.hosts)
        return {"driver": ", ".join(drivers)} if drivers else {}

    def applied_to(self, nodes: list[Node]) -> list[Node]:
        """The nodes' verdicts, with every node failed that has a bad GPU."""
        by_name = {node.name: node for node in nodes}
        for name, faults in self.faults.items():
            node = by_name.get(name) or Node(name=name, verdict="fail")
            together = faults + _explained(node.faults, faults)
            failed = {
                "verdict": "fail",
                "fault": node.fault or "gpu",
                "faults": together,
                "evidence": [fault.message for fault in faults] + node.evidence,
                "next_step": advice_on(together),
            }
            by_name[name] = node.model_copy(update=failed)
        return list(by_name.values())


def _explained(symptoms: list[Fault], found: list[Fault]) -> list[Fault]:
    """An ECC error or a lost GPU can make a node slow or wrong, and is no reason to report its host."""
    if all(fault.action != "reboot" for fault in found):
        return symptoms
    return [symptom.model_copy(update={"action": "reboot"}) for symptom in symptoms]


def inspect(hosts: list[Host], readings: Mapping[str, GpuReadings], machine: Machine) -> Inspection:
    """`readings` are by moment, such as before."""
    if not readings:
        return Inspection(hosts)
    gpus: dict[str, list[Gpu]] = {host.name: host.gpus for host in hosts}
    faults: dict[str, list[Fault]] = {}
    slowed: set[str] = set()
    findings = []
    for moment, reading in readings.items():
        if unread := sorted(reading.unread):
            message = f"The GPUs of {named(unread)} could not be read {moment} the run."
            findings.append(_not_read(message, reading.unread[unread[0]]))
        if len(reading.events) > 1 and all("error" in event for event in reading.events):
            message = "nvidia-smi failed on every node, which points to the image or the driver and not to the GPUs."
            findings.append(_not_read(message, str(reading.events[0]["error"])))
            continue
        for event in reading.events:
            node = event["node"]
            if node not in gpus or not machine.gpus or not ("csv" in event or "error" in event):
                continue
            found = parse_gpus(str(event.get("csv", "")))
            wrong = _faults(found, machine.gpus, machine.always_has_ecc, earlier=gpus[node])
            gpus[node] = found or gpus[node]
            if any(gpu.throttled == [_SLOWDOWN] for gpu in found):
                slowed.add(node)
            if "error" in event:
                wrong = iter([_needs_a_reboot(f"nvidia-smi failed: {event['error']}"[:300])])
            for fault in wrong:
                fault.message += f" ({moment} the run)"
                faults.setdefault(node, []).append(fault)
    if briefly := sorted(slowed - faults.keys()):
        findings.append(_brief_slowdown(briefly))
    hosts = [host.model_copy(update={"gpus": gpus[host.name]}) for host in hosts]
    return Inspection(hosts, faults, [*findings, *_fleet_findings(hosts, faults)])


def _not_read(message: str, evidence: str) -> Finding:
    return Finding(code="gpus-not-read", severity="inconclusive", message=message, evidence=evidence[:400])


def _brief_slowdown(names: list[str]) -> Finding:
    return Finding(
        code="brief-slowdown",
        severity="warning",
        message=f"A GPU of {named(names)} showed a {_SLOWDOWN} in one reading, as it may during a clock change.",
        next_step="If it shows again, have the host's power and cooling checked.",
    )


def _drivers(hosts: list[Host]) -> list[str]:
    return sorted({gpu.driver for host in hosts for gpu in host.gpus})


def _fleet_findings(hosts: list[Host], faults: dict[str, list[Fault]]) -> Iterator[Finding]:
    for name in sorted(faults):
        yield Finding(code="bad-gpu", message=f"{name}: {faults[name][0].message}.", next_step=advice_on(faults[name]))
    without_ecc = [host.name for host in hosts if any(gpu.uncorrected_ecc is None for gpu in host.gpus)]
    if unexplained := [name for name in without_ecc if name not in faults]:
        message = f"ECC is off or hidden on {named(unexplained)}, so memory errors there go unseen."
        yield Finding(code="ecc-not-reported", severity="note", message=message)
    drivers = _drivers(hosts)
    if len(drivers) > 1:
        message = f"The nodes run different drivers: {', '.join(drivers)}."
        yield Finding(code="mixed-drivers", severity="warning", message=message)
    if hosts and not drivers and not faults:
        yield Finding(code="gpus-not-inspected", severity="note", message="No GPU was inspected with nvidia-smi.")


def parse_gpus(text: str) -> list[Gpu]:
    gpus = []
    for cells in csv.reader(text.splitlines(), skipinitialspace=True):
        if len(cells) == len(FIELDS) and cells[0].isdecimal():
            index, name, serial, uuid, driver, ecc, reasons = ("" if c.startswith("[") else c for c in cells)
            active = int(reasons, 16) if reasons.startswith("0x") else 0
            gpus.append(
                Gpu(
                    index=int(index),
                    name=name,
                    serial=serial,
                    uuid=uuid,
                    driver=driver,
                    uncorrected_ecc=int(ecc) if ecc.isdecimal() else None,
                    throttled=[reason for bit, reason in _THROTTLING.items() if active & bit],
                    errors=list(dict.fromkeys(c for c in cells if c.startswith("[") and c not in _NOT_REPORTED)),
                )
            )
    return gpus


def gpu_faults(
    gpus: list[Gpu], expected: int, always_has_ecc: bool = False, earlier: Sequence[Gpu] = ()
) -> Iterator[str]:
    """`earlier` is the node's reading before this one."""
    return (fault.message for fault in _faults(gpus, expected, always_has_ecc, earlier))


def _faults(gpus: list[Gpu], expected: int, always_has_ecc: bool, earlier: Sequence[Gpu]) -> Iterator[Fault]:
    throttled_before = {gpu.index: gpu.throttled for gpu in earlier}
    if len(gpus) < expected:
        yield _needs_a_reboot(f"nvidia-smi lists {count(len(gpus), 'GPU')} of {expected}")
    for gpu in gpus:
        if gpu.errors:
            yield _needs_a_reboot(f"GPU {gpu.index} answers {', '.join(gpu.errors)}", gpu.index)
        elif gpu.uncorrected_ecc is None and always_has_ecc:
            yield _needs_a_reboot(f"GPU {gpu.index} gives no count of its ECC errors", gpu.index)
        if gpu.uncorrected_ecc:
            errors = count(gpu.uncorrected_ecc, "uncorrected ECC error")
            yield _needs_a_reboot(f"GPU {gpu.index} has {errors}", gpu.index)
        before = throttled_before.get(gpu.index, [])
        if gpu.throttled and (gpu.throttled != [_SLOWDOWN] or _SLOWDOWN in before):
            yield Fault(
                kind="slow",
                message=f"GPU {gpu.index} is throttled: {', '.join(gpu.throttled)}",
                action="retest" if gpu.throttled == [_WARM] and _WARM not in before else "report",
                gpu=gpu.index,
                next_step="If it stays throttled, the host's power and cooling need checking.",
            )


def _needs_a_reboot(message: str, gpu: int | None = None) -> Fault:
    return Fault(kind="gpu", message=message, action="reboot", gpu=gpu)
