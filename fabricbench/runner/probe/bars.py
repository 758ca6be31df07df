"""What the probe measures, and how slow is too slow. The probe and its judge both go by this."""

from __future__ import annotations

from statistics import median_high
from typing import NamedTuple, Sequence


class Speed(NamedTuple):
    title: str
    unit: str
    # How far under its like a healthy GPU may be.
    tolerance: float


SPEEDS = {
    # Chips differ by a few percent in the clock that they hold at their power limit.
    "matmul": Speed("matrix multiply", "TFLOPS", 0.10),
    "memory": Speed("memory copy", "GB/s", 0.10),
    # On a shared host this halves from one minute to the next, while the other direction holds steady.
    "to_gpu": Speed("copy to the GPU", "GB/s", 0.60),
    # A link of half the width or rate loses 50% in both directions, so this one finds it.
    "from_gpu": Speed("copy from the GPU", "GB/s", 0.30),
    "peer": Speed("copy to the next GPU", "GB/s", 0.15),
    "training": Speed("training", "tokens/s", 0.20),
}

# By the name that the driver gives. docs/gpu-check.md says where each figure comes from.
_PCIE_5 = {"to_gpu": 20.0, "from_gpu": 33.0}
FLOORS = {
    "NVIDIA H100 80GB HBM3": {"matmul": 515.0, "memory": 1905.0, "peer": 250.0, **_PCIE_5},
    "NVIDIA H200": {"matmul": 515.0, "memory": 2333.0, "peer": 250.0, **_PCIE_5},
    "NVIDIA B200": {"matmul": 1050.0, "memory": 3411.0, "peer": 250.0, **_PCIE_5},
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": {"matmul": 250.0, "memory": 1110.0, **_PCIE_5},
}


def typical(values: Sequence[float]) -> float | None:
    """The upper median, so that it is still a good GPU's when half are slow. One figure alone has no like."""
    return median_high(values) if len(values) > 1 else None


def bar(floor: float | None, fleet: float | None, tolerance: float) -> float | None:
    return max(floor or 0, (fleet or 0) * (1 - tolerance)) or None
