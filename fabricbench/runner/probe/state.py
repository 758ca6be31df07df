"""Reads what a node's hardware knows of itself. It changes no setting, and results/probes/state.py judges the text."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterator, Tuple

from ..gpus import FIELDS

# A tool's text, and why it failed. One that fails may still have text.
Answer = Tuple[str, str]

_TOOL_SECONDS = 60
_LOAD_SECONDS = 10
_GRACE_SECONDS = 2
STATE_SECONDS = _TOOL_SECONDS + 2 * _GRACE_SECONDS + 1
# Eight GPUs are known to take up to 30 s, 10.5 minutes, 35 minutes and 2.25 hours.
_DCGM_SECONDS = {1: 120, 2: 900, 3: 2700, 4: 10800}
NO_ANSWER = "did not answer"

GPU_FIELDS = (*FIELDS, "pci.bus_id", "vbios_version", "memory.used")
_LOAD_FIELDS = (
    "index",
    "pcie.link.gen.current",
    "pcie.link.gen.max",
    "pcie.link.width.current",
    "pcie.link.width.max",
    "clocks_throttle_reasons.active",
    "clocks.current.sm",
    "temperature.gpu",
    "power.draw",
)
# A driver refuses a whole query for one field that it does not know, so each group of newer ones has its own.
_NEWER_FIELDS = {
    "time-throttled": (
        "clocks_event_reasons_counters.sw_thermal_slowdown",
        "clocks_event_reasons_counters.hw_thermal_slowdown",
        "clocks_event_reasons_counters.hw_power_brake_slowdown",
    ),
    "recovery-action": ("gpu_recovery_action",),
    "sram-threshold": ("ecc.errors.uncorrected.aggregate.sram.thresholdExceeded",),
    "fabric": ("fabric.state", "fabric.status"),
}
_REMAPPED_ROWS = (
    "gpu_bus_id",
    "remapped_rows.correctable",
    "remapped_rows.uncorrectable",
    "remapped_rows.pending",
    "remapped_rows.failure",
)

_NICS = Path("/sys/class/infiniband")
_NIC_COUNTERS = (
    "counters/link_downed",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "counters/symbol_error",
    "counters/port_rcv_errors",
    "hw_counters/rnr_nak_retry_err",
    "hw_counters/local_ack_timeout_err",
)
_UPTIME = Path("/proc/uptime")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MOST_KERNEL_LINES = 32
_MOST_COUNTERS_OF_A_GPU = 12
_MOST_CHARACTERS = 8000

_LINK = re.compile(r"\s*Link (\d+): (.*)")
# Blackwell also lists its traffic, and the bits that it corrects as a matter of course.
_LINK_ERROR = re.compile(r"\s*Link \d+: (?!FEC)[^:]*(Errors|discards|events): [1-9]")
_GPU_EVENT = re.compile(r"NVRM: (Xid \([^)]+\): \d+|The NVIDIA GPU \S+|.*fallen off the bus)")


def read_state(moment: str) -> Iterator[tuple[str, str, str]]:
    """Each tool's name, text and error, at the moment `before`, `load` or `after`."""
    if moment == "load":
        yield ("load", *_query("gpu", _LOAD_FIELDS, _LOAD_SECONDS))
        return
    # All at once, so that a driver that hangs costs one time limit.
    with ThreadPoolExecutor(max_workers=16) as pool:
        calls = {
            "gpus": pool.submit(_query, "gpu", GPU_FIELDS),
            "remapped-rows": pool.submit(_query, "remapped-rows", _REMAPPED_ROWS),
            **{tool: pool.submit(_query, "gpu", ("index", *fields)) for tool, fields in _NEWER_FIELDS.items()},
            "nvlink-status": pool.submit(_nvlink, "-s", _link_ranges),
            "nvlink-errors": pool.submit(_nvlink, "-e", _link_errors),
            "nics": pool.submit(_nics),
            "kernel-log": pool.submit(_kernel_log),
        }
    for tool, call in calls.items():
        text, error = call.result()
        yield tool, text[:_MOST_CHARACTERS], error


def dcgm_seconds(level: int) -> int:
    """The most that `run_dcgm` takes. Level 0 is off."""
    return _DCGM_SECONDS[level] + 2 * _GRACE_SECONDS if level else 0


def run_dcgm(level: int) -> tuple[str, str, str]:
    """Where no nv-hostengine answers, `dcgmi diag` starts one inside itself. It needs the GPUs to itself."""
    # As Google's scanner runs it in a pod.
    parameters = ["-p", "pcie.dont_bind_numa=1"] if level > 1 else []
    text, error = _run("dcgmi", ["diag", "-j", "-r", str(level), *parameters], _DCGM_SECONDS[level])
    with contextlib.suppress(ValueError):
        text = json.dumps(json.loads(text), separators=(",", ":"))
    return "dcgm", text, error


def _run(name: str, arguments: list[str], seconds: float = _TOOL_SECONDS) -> Answer:
    program = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/local/nvidia/bin")
    if not program:
        return "", f"{name} is not installed"
    try:
        process = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )
    except OSError as error:
        return "", f"{name} could not start: {error.strerror}"
    try:
        text, complaint = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        _abandon(process)
        return "", f"{name} {NO_ANSWER} within {seconds} s"
    if process.returncode:
        return text, f"{name} exited with {process.returncode}. {' '.join(complaint.split())[:200]}".strip()
    return text, ""


def _abandon(process: subprocess.Popen[str]) -> None:
    # subprocess.run would wait for ever for a process that is stuck in the driver.
    for stop in (process.terminate, process.kill):
        stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_GRACE_SECONDS)


def _query(subject: str, fields: tuple[str, ...], seconds: float = _TOOL_SECONDS) -> Answer:
    return _run("nvidia-smi", [f"--query-{subject}={','.join(fields)}", "--format=csv"], seconds)


def _nvlink(flag: str, shorten: Callable[[list[str]], list[str]]) -> Answer:
    text, error = _run("nvidia-smi", ["nvlink", flag])
    lines = []
    for of_links, group in itertools.groupby(filter(str.strip, text.splitlines()), _is_link):
        block = [line.partition(" (UUID")[0] for line in group]
        lines += shorten(block) if of_links else block
    return "\n".join(lines), error


def _is_link(line: str) -> bool:
    return bool(_LINK.match(line))


def _link_ranges(lines: list[str]) -> list[str]:
    """Joins neighbours in the same state, as in `Link 0-17: 26.562 GB/s`."""
    ranges = []
    for state, group in itertools.groupby(filter(None, map(_LINK.match, lines)), lambda link: link[2]):
        first, *others = (link[1] for link in group)
        ranges.append(f"Link {first}-{others[-1]}: {state}" if others else f"Link {first}: {state}")
    return ranges


def _link_errors(lines: list[str]) -> list[str]:
    """The counters that are not zero. The last line says if there are more."""
    counted = [line.strip() for line in lines if _LINK_ERROR.match(line)]
    if len(counted) > _MOST_COUNTERS_OF_A_GPU:
        # Only recoveries fail a GPU, so corrected errors must not crowd them out.
        counted.sort(key=lambda line: "recovery" not in line.lower())
        return [*counted[:_MOST_COUNTERS_OF_A_GPU], f"and {len(counted) - _MOST_COUNTERS_OF_A_GPU} more"]
    return counted


def _nics() -> Answer:
    """The seconds since boot, and a line for each port with the counters that are not zero."""
    lines = []
    for port in sorted(_NICS.glob("*/ports/*")):
        facts = {name: _content(port / name).rpartition(": ")[2] for name in ("state", "phys_state", "link_layer")}
        facts.update({Path(name).name: _content(port / name) for name in _NIC_COUNTERS})
        said = ", ".join(f"{name}={value}" for name, value in facts.items() if value not in ("", "0"))
        lines.append(f"{port.parent.parent.name} port {port.name}: {said}")
    if not lines:
        return "", f"no port is visible under {_NICS}"
    return "\n".join([_uptime(), *lines]), ""


def boot_id() -> str:
    return _content(_BOOT_ID)


def _uptime() -> str:
    return f"uptime: {_content(_UPTIME).partition(' ')[0]}"


def _content(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _kernel_log() -> Answer:
    """The seconds since boot, and the latest line of each Xid of each GPU."""
    text, error = _run("dmesg", [])
    if error:
        return "", error
    if "Starting gVisor" in text:
        return "", "the gVisor sandbox hides the host's log"
    latest: dict[str, str] = {}
    for line in text.splitlines():
        event = _GPU_EVENT.search(line)
        if event:
            key = event[1] + ("Nonfatal" if "Nonfatal" in line else "")
            latest.pop(key, None)
            latest[key] = line[:200]
    return "\n".join([_uptime(), *list(latest.values())[-_MOST_KERNEL_LINES:]]), ""
