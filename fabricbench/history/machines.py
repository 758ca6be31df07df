"""Tells which sightings are of one machine, since node names come and go."""

from dataclasses import dataclass, field
from functools import cache

from fabricbench.history.runs import Sighting
from fabricbench.history.saved import Gpu


@dataclass(eq=False)
class Machine:
    # Empty where the results name none, as on Slurm.
    physical_host: str
    cpu_figures: bool
    # Oldest first.
    sightings: list[Sighting] = field(default_factory=list)
    # Of the latest sighting that listed any.
    serials: frozenset[str] = frozenset()


class Fleet:
    def __init__(self) -> None:
        self.machines: list[Machine] = []
        self._known: dict[tuple[object, ...], Machine] = {}
        # From night to night most hosts are the same.
        self._serials_of = cache(serials_of)

    def add(self, sighting: Sighting) -> Machine:
        """Sightings must come oldest first."""
        host, cpu = sighting.host, sighting.run.cpu_figures
        serials = self._serials_of(host.gpus)
        if host.physical_host:
            key: tuple[object, ...] = (cpu, "host", host.physical_host)
            machine = self._known.get(key) or self._placed(cpu, serials, host.physical_host)
        else:
            key = (cpu, "node", sighting.run.stack, host.name, host.instance_id)
            machine = self._by_its_gpus(cpu, serials) or _unless_replaced(self._known.get(key), serials)
        if not machine:
            self.machines.append(machine := Machine(host.physical_host, cpu))
        self._known[key] = machine
        if machine.sightings and machine.sightings[-1].run is sighting.run:
            serials |= machine.serials  # Several VMs may share a host.
        machine.sightings.append(sighting)
        if serials and serials is not machine.serials:
            machine.serials = serials
            self._known |= {(cpu, "gpu", serial): machine for serial in serials}
        return machine

    def _placed(self, cpu: bool, serials: frozenset[str], physical_host: str) -> Machine | None:
        """A machine whose earlier results named no host, as that of a probe's log does not."""
        machine = self._by_its_gpus(cpu, serials)
        if not machine or machine.physical_host:
            return None
        machine.physical_host = physical_host
        return machine

    def _by_its_gpus(self, cpu: bool, serials: frozenset[str]) -> Machine | None:
        """Most of them, since a single GPU may have been moved."""
        for serial in sorted(serials):
            machine = self._known.get((cpu, "gpu", serial))
            if machine and 2 * len(serials & machine.serials) > len(serials):
                return machine
        return None


def serials_of(gpus: tuple[Gpu, ...]) -> frozenset[str]:
    return frozenset(gpu.identity for gpu in gpus) - {""}


def _unless_replaced(machine: Machine | None, serials: frozenset[str]) -> Machine | None:
    """A name with none of its earlier GPUs is another machine's now."""
    return None if machine and serials and machine.serials and serials.isdisjoint(machine.serials) else machine
