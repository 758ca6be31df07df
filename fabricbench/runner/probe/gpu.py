"""The probe's work on one GPU. Each check returns its speed, and how many of its results were wrong."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from pathlib import Path
from statistics import median
from typing import Any, Callable

import torch

from .training import train
from .workers import Answer

_GIB = 1 << 30
_MATRIX = 8192
_BATCH = 8
_COPY_REPEATS = 15
_MEMORY_TESTED = 0.9


def versions() -> dict[str, str]:
    return {"PyTorch": str(torch.__version__), "CUDA": str(torch.version.cuda)}


class Gpu:
    def __init__(self, index: int) -> None:
        self._index = index
        self._device = torch.device("cuda", index)

    def count(self) -> Answer:
        torch.cuda.init()  # Unlike the count, it says why there is none.
        return {"gpus": torch.cuda.device_count()}

    def open(self) -> Answer:
        torch.cuda.set_device(self._device)
        torch.cuda.synchronize()
        about = torch.cuda.get_device_properties(self._device)
        _stay_near(about)
        uuid = str(getattr(about, "uuid", ""))
        return {"model": about.name, "uuid": uuid, "processors": about.multi_processor_count}

    def matmul(self, seconds: float) -> Answer:
        """Every product is compared with the first, since a chip that miscounts may do so only once it is hot."""
        seeded = torch.Generator(self._device).manual_seed(0)
        a, b = torch.randn(2, _MATRIX, _MATRIX, dtype=torch.bfloat16, device=self._device, generator=seeded)
        first = torch.matmul(a, b)
        products = first.new_empty(_BATCH, _MATRIX, _MATRIX)
        wrong = torch.zeros((), dtype=torch.int64, device=self._device)
        batches: list[_Timer] = []
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(batches) < 2:
            batches.append(_Timer(lambda: self._multiply(a, b, products)))
            wrong += _differing(products, first)
            # One batch stays queued, so the GPU never waits for us.
            batches[-2:][0].seconds()
        # The first half is for warming up: a cold GPU is faster than it can stay.
        sustained = [batch.seconds() for batch in batches[len(batches) // 2 :]]
        tflops = 2 * _MATRIX**3 * _BATCH * len(sustained) / sum(sustained) / 1e12
        digest = hashlib.sha256(first.view(torch.int16).cpu().numpy()).hexdigest()[:16]
        return {"value": tflops, "wrong": int(wrong), "digest": digest}

    def _multiply(self, a: torch.Tensor, b: torch.Tensor, products: torch.Tensor) -> None:
        for product in products:
            torch.matmul(a, b, out=product)

    def memory(self) -> Answer:
        """Copies a pattern and then its inverse over most of the free memory. Bytes read and written both count."""
        torch.cuda.empty_cache()
        pattern = self._pattern(_GIB)
        room = int(torch.cuda.mem_get_info()[0] * _MEMORY_TESTED) // _GIB
        blocks = [torch.empty_like(pattern) for _ in range(max(1, room))]
        copies, wrong = [], 0
        for _ in range(2):
            copies += [_Timer(lambda block=block: block.copy_(pattern)) for block in blocks]  # type: ignore[misc]
            wrong += sum(not torch.equal(block, pattern) for block in blocks)
            pattern.bitwise_not_()
        return {"value": 2 * _GIB * len(copies) / sum(copy.seconds() for copy in copies) / 1e9, "wrong": wrong}

    def to_gpu(self) -> Answer:
        pattern, on_host = self._pattern(_GIB // 4), self._pinned(_GIB // 4)
        on_host.copy_(pattern)
        return _copied(on_host, torch.zeros_like(pattern), pattern)

    def from_gpu(self) -> Answer:
        pattern = self._pattern(_GIB // 4)
        return _copied(pattern, self._pinned(_GIB // 4).zero_(), pattern)

    def peer(self, other: int) -> Answer:
        pattern = self._pattern(_GIB)
        return _copied(pattern, torch.zeros_like(pattern, device=torch.device("cuda", other)), pattern)

    def training(self, gpus: int, meeting_file: str) -> Answer:
        torch.cuda.empty_cache()
        return train(self._device, self._index, gpus, meeting_file)

    def _pattern(self, size: int) -> torch.Tensor:
        # The cache still holds the last check's tensors, and a peer needs room here too.
        torch.cuda.empty_cache()
        return torch.empty(size // 8, dtype=torch.int64, device=self._device).random_(-(2**63), None)

    def _pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size // 8, dtype=torch.int64, pin_memory=True)


class _Timer:
    """Queues some work, and times it by the GPU's own clock."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._start, self._end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._start.record()
        work()
        self._end.record()

    def seconds(self) -> float:
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000


def _differing(products: torch.Tensor, first: torch.Tensor) -> torch.Tensor:
    """As integers, so that every bit counts, that of a zero's sign too."""
    return (products.view(torch.int64) != first.view(torch.int64)).flatten(1).any(1).sum()


def _copied(source: torch.Tensor, target: torch.Tensor, pattern: torch.Tensor) -> Answer:
    copies = [_Timer(lambda: target.copy_(source, non_blocking=True)) for _ in range(_COPY_REPEATS)]
    speed = source.numel() * source.element_size() / median(copy.seconds() for copy in copies) / 1e9
    return {"value": speed, "wrong": int(not torch.equal(target.to(pattern.device), pattern))}


def _stay_near(about: Any) -> None:
    """Host memory then comes from the GPU's own socket. From the other one, a good GPU would look slow."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        address = f"{about.pci_domain_id:04x}:{about.pci_bus_id:02x}:{about.pci_device_id:02x}.0"
        mask = int(Path("/sys/bus/pci/devices", address, "local_cpus").read_text().replace(",", ""), 16)
        os.sched_setaffinity(0, {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1})
