"""A node whose tools answer from tables, so that the probe's own queries and the judge are tested together."""

from dataclasses import dataclass, field
from unittest import mock

from fabricbench.results.probes.passes import Reading
from fabricbench.results.probes.state import inspect_state
from fabricbench.runner.probe import state as probe_state

REASONS = "clocks_event_reasons.active"
HEALTHY = {
    "name": "NVIDIA H200",
    "driver_version": "590.48.01",
    "vbios_version": "96.00.A5.00.03",
    "memory.used": "0 MiB",
    "ecc.errors.uncorrected.volatile.total": "0",
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "No",
    REASONS: "0x0000000000000000",
    "clocks_event_reasons_counters.sw_thermal_slowdown": "0 us",
    "clocks_event_reasons_counters.hw_thermal_slowdown": "0 us",
    "clocks_event_reasons_counters.hw_power_brake_slowdown": "0 us",
    "clocks.current.sm": "1980 MHz",
    "temperature.gpu": "52",
    "power.draw": "627.40 W",
    "pcie.link.gen.current": "5",
    "pcie.link.gen.max": "5",
    "pcie.link.width.current": "16",
    "pcie.link.width.max": "16",
    "remapped_rows.correctable": "0",
    "remapped_rows.uncorrectable": "0",
    "remapped_rows.pending": "No",
    "remapped_rows.failure": "No",
    "gpu_recovery_action": "None",
    "fabric.state": "Completed",
    "fabric.status": "Success",
}
ALL_INACTIVE = "NVML: Unable to retrieve NVLink information as all links are inActive\n"
_ALIASES = {"clocks_throttle_reasons.active": REASONS, "gpu_bus_id": "pci.bus_id"}


def links(active, inactive=0):
    states = ["26.562 GB/s"] * active + ["<inactive>"] * inactive
    return "".join(f"\t Link {link}: {state}\n" for link, state in enumerate(states))


def link_errors(crc=0, recovery=0, on=(0,)):
    counters = {"Replay Errors": 0, "Recovery Errors": recovery, "CRC Errors": crc}
    return "\n".join(
        "".join(f"\t Link {link}: {name}: {total if link in on else 0}\n" for name, total in counters.items())
        for link in range(18)
    )


def gpu(index, fields):
    identity = {
        "index": str(index),
        "serial": f"165000000000{index}",
        "uuid": f"GPU-{index:08}-0000-0000-0000-000000000000",
        "pci.bus_id": f"00000000:{0x9A + index:02X}:00.0",
    }
    return fields | identity | {"-s": links(18), "-e": link_errors()}


@dataclass
class Moment:
    gpus: list[dict[str, str]]
    dmesg: tuple[str, str] = ("", "")
    # What nvidia-smi answers to everything, if it is broken.
    smi: tuple[str, str] | None = None
    uptime: int = 1_000_000
    nics: tuple[str, str] = ("", "no port is visible")

    def run(self, name, arguments, seconds=0):
        if name == "dmesg":
            return self.dmesg
        if self.smi:
            return self.smi
        if arguments[0] == "nvlink":
            blocks = (f"GPU {g['index']}: {g['name']} (UUID: {g['uuid']})\n{g[arguments[1]]}" for g in self.gpus)
            return "".join(blocks), ""
        asked = arguments[0].partition("=")[2].split(",")
        names = [_ALIASES.get(name, name) for name in asked]
        if unknown := [name for name in names if name not in self.gpus[0]]:
            return f'Field "{unknown[0]}" is not a valid field to query.\n\n', "nvidia-smi exited with 2."
        header = [name.replace("_throttle_", "_event_").replace(".used", ".used [MiB]") for name in asked]
        rows = [header, *([each[name] for name in names] for each in self.gpus)]
        return "".join(", ".join(row) + "\n" for row in rows), ""

    def read(self, moment):
        fakes = {"_run": self.run, "_uptime": lambda: f"uptime: {self.uptime}.25", "_nics": lambda: self.nics}
        with mock.patch.multiple(probe_state, **fakes):
            return [Reading(moment=moment, tool=t, text=x, error=e) for t, x, e in probe_state.read_state(moment)]


@dataclass
class FakeNode:
    count: int = 8
    fields: dict[str, str] = field(default_factory=HEALTHY.copy)

    def __post_init__(self):
        self.moments = [Moment([gpu(index, self.fields) for index in range(self.count)]) for _ in range(5)]
        self.before, *self.load, self.after = self.moments

    def set(self, index, values, *moments):
        """At every moment, unless some are named."""
        for moment in moments or self.moments:
            moment.gpus[index].update(values)
        return self

    def readings(self):
        names = ("before", "load", "load", "load", "after")
        return [reading for name, moment in zip(names, self.moments, strict=True) for reading in moment.read(name)]

    def state(self, expected=0, always_has_ecc=False):
        return inspect_state(self.readings(), expected, always_has_ecc)


def blamed(state):
    return [(fault.gpu, fault.action) for fault in state.faults]


def is_clean(state):
    return not (state.faults or state.warnings or state.unread)
