"""The record of each host and GPU. A GPU's faults go with its serial number, and the others stay with the host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from fabricbench.collect.clock import timestamp
from fabricbench.history import model
from fabricbench.history.machines import Machine, serials_of
from fabricbench.history.offences import Failure, Key, Standing, serial_at, standing_of
from fabricbench.history.runs import Sighting
from fabricbench.history.saved import Gpu
from fabricbench.results.actions import ADVICE, sentences
from fabricbench.results.model import Fault

# By a `Machine`, or a serial number.
Declines = Mapping[object, list[model.Decline]]
_REPEAT_FROM = 2
_NO_REBOOT_SEEN = "If it was rebooted since it first had this fault, which the results cannot show, report its host."


class _Stay(NamedTuple):
    """The sightings of one machine with the same GPUs."""

    machine: Machine
    sightings: list[Sighting]
    # The indexes that a fault names.
    at_fault: set[int | None]


def records_of(machines: list[Machine], declines: Declines) -> tuple[list[model.HostRecord], list[model.GpuRecord]]:
    gpus, homes = [], {}
    returned: set[Key] = set()
    # GPUs that were always together and never failed have the same record.
    alike: dict[tuple[object, ...], dict[str, Any]] = {}
    for (cpu, serial), stays in _stays(machines).items():
        gpu, latest = max(stays, key=lambda each: each[1].sightings[-1].run.time)
        homes[cpu, serial] = latest.machine
        key = tuple((id(stay), each.index if each.index in stay.at_fault else None) for each, stay in stays)
        if key not in alike:
            sightings = _sightings_of(stays)
            standing = standing_of(sightings)
            returned |= standing.returned
            hosts = _latest_last([each.host.physical_host for each in sightings])
            alike[key] = _record(sightings, standing) | {"physical_hosts": hosts}
        own = [] if cpu else declines.get(serial, [])
        gpus.append(model.GpuRecord(serial=serial, model=gpu.name, index=gpu.index, declines=own, **alike[key]))
    return [_host(machine, homes, returned, declines.get(machine, [])) for machine in machines], gpus


def _stays(machines: list[Machine]) -> dict[tuple[bool, str], list[tuple[Gpu, _Stay]]]:
    """By whether it is a rehearsal's, and serial number."""
    stays = defaultdict(list)
    for machine in machines:
        by_gpus: dict[tuple[Gpu, ...], list[Sighting]] = defaultdict(list)
        for gpus, sightings in groupby(machine.sightings, key=lambda each: each.host.gpus):
            by_gpus[gpus] += sightings
        for gpus, own in by_gpus.items():
            stay = _Stay(machine, own, {fault.gpu for each in own for fault in each.faults})
            for gpu in (each for each in gpus if each.identity):
                stays[machine.cpu_figures, gpu.identity].append((gpu, stay))
    return stays


def _sightings_of(stays: list[tuple[Gpu, _Stay]]) -> list[Sighting]:
    """With the GPU's own faults alone."""
    sightings = [
        _with_only(each, [fault for fault in each.faults if fault.gpu == gpu.index]) if each.faults else each
        for gpu, stay in stays
        for each in stay.sightings
    ]
    return sorted(sightings, key=lambda each: each.run.time) if stays[1:] else sightings


def _with_only(sighting: Sighting, faults: list[Fault]) -> Sighting:
    """A node that failed for something else has not passed either."""
    return sighting._replace(faults=tuple(faults), outcome="fail" if faults else "inconclusive")


def _host(
    machine: Machine, homes: Mapping[tuple[bool, str], Machine], returned: set[Key], declines: list[model.Decline]
) -> model.HostRecord:
    def stays(sighting: Sighting, fault: Fault) -> bool:
        if not (serial := serial_at(sighting.host, fault.gpu)):
            return True
        # A GPU that fell off the bus is missing from the list too, but no other has taken its place.
        replaced = serial not in machine.serials and len(machine.serials) >= len(serials_of(sighting.host.gpus))
        return homes[machine.cpu_figures, serial] is machine and not replaced

    own = [
        _with_only(each, [fault for fault in each.faults if stays(each, fault)]) if each.faults else each
        for each in machine.sightings
    ]
    standing = standing_of(own)
    # The GPU's earlier failure may have been in another host.
    standing.returned.update(returned)
    record = _record(machine.sightings, standing) | {"declines": declines}
    return model.HostRecord(physical_host=machine.physical_host, gpus=sorted(machine.serials), **record)


def _record(sightings: Sequence[Sighting], standing: Standing) -> dict[str, Any]:
    failures = [Failure(each, fault) for each in sightings if each.faults for fault in each.faults]
    still_open = {each.key for each in standing.open_failures}
    judged = next((each for each in reversed(sightings) if each.outcome in ("pass", "fail")), None)
    return {
        "nodes": _latest_last([each.host.name for each in sightings]),
        "results": len({each.run for each in sightings}),
        "failures": len({each.sighting.run for each in failures}),
        "offences": standing.offences,
        "repeat_offender": standing.offences >= _REPEAT_FROM,
        "verdict": standing.verdict,
        "action": standing.action,
        "next_step": _next_step(standing),
        "first_seen": timestamp(sightings[0].run.time),
        "last_seen": timestamp(sightings[-1].run.time),
        "last_judged": timestamp(judged.run.time) if judged else "",
        "cpu_figures": sightings[0].run.cpu_figures,
        "faults": [_failure(each, each.key in still_open, standing.came_back(each)) for each in failures],
    }


def _latest_last(names: list[str]) -> list[str]:
    return [name for name in reversed(dict.fromkeys(reversed(names))) if name]


def _failure(failure: Failure, is_open: bool, came_back: bool) -> model.Failure:
    (run, host, *_), fault = failure
    return model.Failure(
        time=timestamp(run.time),
        run_id=run.run_id,
        source=run.source,
        node=host.name,
        physical_host=host.physical_host,
        gpu=fault.gpu,
        serial=failure.serial,
        kind=fault.kind,
        message=fault.message,
        action=fault.action,
        open=is_open,
        after_reboot=came_back,
    )


def _next_step(standing: Standing) -> str:
    """It gives no command: that would name a node, and the name may be another host's by now."""
    if standing.verdict != "fail":
        return ADVICE[standing.action]
    source = standing.deciding.sighting.run.source
    return sentences(
        "The fault came back after a reboot." if standing.is_back else "",
        ADVICE[standing.action],
        _NO_REBOOT_SEEN if standing.may_be_back and standing.action != "report" else "",
        f"The commands are in {source}. Check first that the node's name is still this host's.",
    )
