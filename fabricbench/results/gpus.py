"""Interprets what the runner read from nvidia-smi."""

import csv
from collections.abc import Iterator

from fabricbench.results.model import Gpu
from fabricbench.runner.gpus import FIELDS
from fabricbench.units import count

# NVML's reasons that mean trouble. Idling and the software power cap are normal.
_THROTTLING = {
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


def parse_gpus(text: str) -> list[Gpu]:
    gpus = []
    for cells in csv.reader(text.splitlines(), skipinitialspace=True):
        if len(cells) == len(FIELDS) and cells[0].isdecimal():
            # What a GPU cannot report comes in brackets, such as [N/A].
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
                )
            )
    return gpus


def gpu_faults(gpus: list[Gpu], expected: int) -> Iterator[str]:
    if len(gpus) < expected:
        yield f"nvidia-smi lists {count(len(gpus), 'GPU')} of {expected}"
    for gpu in gpus:
        if gpu.uncorrected_ecc:
            yield f"GPU {gpu.index} has {count(gpu.uncorrected_ecc, 'uncorrected ECC error')}"
        if gpu.throttled:
            yield f"GPU {gpu.index} is throttled: {', '.join(gpu.throttled)}"
