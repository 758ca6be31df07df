"""The probe's devices for `benchmarks.gpu`: a real GPU, with the fault that $FAULT names."""

import os

import torch

from fabricbench.runner.probe import gpu
from fabricbench.runner.probe.workers import Answer

versions = gpu.versions


class FlippedBit(gpu.Gpu):
    """The least significant bit of one element, in one product of thousands."""

    _batches = 0

    def _multiply(self, a: torch.Tensor, b: torch.Tensor, products: torch.Tensor) -> None:
        super()._multiply(a, b, products)
        self._batches += 1
        if self._batches == 100:
            products.view(torch.int16)[3, 4321, 1234] ^= 1


class Crash(gpu.Gpu):
    """An error of CUDA's that sticks to the process, as an illegal access does."""

    def memory(self) -> Answer:
        torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")].cpu()
        return super().memory()


class TwoRanks(gpu.Gpu):
    """One GPU as two, so that the turns, the ring and NCCL's all-reduce really run. The speeds mean nothing."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._device = torch.device("cuda", 0)
        # NCCL refuses two ranks on one GPU of one host.
        os.environ["NCCL_HOSTID"] = f"rank-{index}"

    def count(self) -> Answer:
        return {"gpus": 2}

    def memory(self) -> Answer:
        return {"skipped": "two ranks cannot both fill one GPU"}

    def peer(self, other: int) -> Answer:
        return super().peer(0)


Gpu = {"flipped-bit": FlippedBit, "crash": Crash, "two-ranks": TwoRanks}[os.environ["FAULT"]]
