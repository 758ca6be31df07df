"""`fabricbench.collect.inventory` of version 1.0."""

from fabricbench.results.gpus import inspect
from fabricbench.results.measurements import GpuReadings
from fabricbench.results.parse import Event
from fabricbench.v1.collect.recorder import Recorder


def record_gpus(recorder: Recorder, events: list[Event], moment: str) -> dict[str, list[str]]:
    result, machine = recorder.result, recorder.settings.machine_of(recorder.run)
    gpus = inspect(result.hosts, {moment: GpuReadings(events=events)}, machine)
    result.hosts = gpus.hosts
    result.findings += [finding for finding in gpus.findings if finding.code == "gpus-not-read"]
    result.context.setdefault("versions", {}).update(gpus.versions)
    return {name: [fault.message for fault in faults] for name, faults in gpus.faults.items()}
