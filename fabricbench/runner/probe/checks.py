"""Tests every GPU of this machine, and prints what it saw. `fabricbench report` judges the output."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import signal
import sys
import tempfile
import time
from functools import partial
from types import ModuleType
from typing import Any, Iterator, Sequence

from ..transcript import Transcript
from . import state
from .bars import FLOORS, SPEEDS, bar, typical
from .options import add_options
from .workers import Answer, Worker

# Limits on one check, and on all of them, beyond the matrix multiply's own length.
_CHECK_SECONDS, _CHECKS_SECONDS = 120, 480
_LOAD_READINGS = 3
# Slurm keeps one task's line whole only up to 1,024 bytes, and a node's name may take 253.
_TEXT_BYTES = 600


def time_limit(seconds: int, dcgm: int | None) -> int:
    """The most that one pass takes."""
    diagnosis = state.dcgm_seconds(dcgm) if dcgm else 0
    return seconds + _CHECKS_SECONDS + 3 * state.STATE_SECONDS + diagnosis


class Pass:
    """One round of all checks."""

    def __init__(self, node: str, seconds: int, dcgm: int | None) -> None:
        self._node, self._seconds, self._dcgm = node, seconds, dcgm
        self._transcript, self._events = Transcript(_print, debug_bytes=0), 0
        self._deadline = 0.0
        self._workers: dict[int, Worker] = {}
        self._models: dict[int, str] = {}
        self._answers: dict[str, dict[int, Answer]] = {}

    def run(self) -> None:
        self._transcript.event("probe", node=self._node, boot_id=state.boot_id())
        self._read_state("before")
        self._deadline = time.monotonic() + self._seconds + _CHECKS_SECONDS
        try:
            if self._open_gpus():
                self._check_gpus()
        finally:
            for worker in self._workers.values():
                worker.close()
        if self._dcgm:
            self._say_reading("after", *state.run_dcgm(self._dcgm))
        self._read_state("after")
        self._transcript.event("probed", node=self._node, events=self._events)

    @property
    def has_outlier(self) -> bool:
        """As far as one node can tell."""
        for check, answers in self._answers.items():
            if any("error" in answer for answer in answers.values()):
                return True
            values = {gpu: answer["value"] for gpu, answer in answers.items() if "value" in answer}
            for gpu, value in values.items():
                model = self._models[gpu]
                alike = typical([values[other] for other in values if self._models[other] == model])
                if value < (bar(FLOORS.get(model, {}).get(check), alike, SPEEDS[check].tolerance) or 0):
                    return True
        return False

    def _open_gpus(self) -> bool:
        try:
            devices = importlib.import_module(os.environ.get("FABRICBENCH_PROBE_DEVICES", ".gpu"), __package__)
        except Exception as error:  # A broken installation can raise anything.
            self._cannot_load("no-pytorch", f"{sys.executable}: {error}")
            return False
        self._say("software", **devices.versions())
        counted = self._count(devices)
        if not counted.get("gpus"):
            self._cannot_load("no-gpu", counted.get("error", "PyTorch counts no GPU"))
            return False
        self._workers = {gpu: Worker(partial(devices.Gpu, gpu)) for gpu in range(counted["gpus"])}
        self._ask("open")
        for gpu, answer in self._collect().items():
            if "error" in answer:
                self._workers[gpu].kill()
                self._record("matmul", {gpu: answer})
            else:
                self._models[gpu] = answer["model"]
                self._say("device", gpu=gpu, **answer)
        return True

    def _cannot_load(self, code: str, why: str) -> None:
        self._say("no-load", code=code, message=_short(why))
        # By hand the output goes to a file, and nobody would see it.
        print(f"probe: no GPU is tested. {_short(why)}", file=sys.stderr)

    def _count(self, devices: ModuleType) -> Answer:
        counter = Worker(partial(devices.Gpu, 0))
        try:
            counter.ask("count")
            return counter.answer(self._limit())
        finally:
            counter.close()

    def _check_gpus(self) -> None:
        self._ask("matmul", self._seconds)
        began = time.monotonic()
        for number in range(1, _LOAD_READINGS + 1):
            # A reading once the load is over would show an idle link and idle clocks.
            pause = began + self._seconds * number / (_LOAD_READINGS + 1) - time.monotonic()
            time.sleep(max(0, pause))
            if pause > 0:
                self._read_state("load")
        self._record("matmul", self._collect(began + self._seconds - time.monotonic()))
        self._ask("memory")
        self._record("memory", self._collect())
        # In turns, since GPUs share PCIe switches and the host's memory.
        for check in ("to_gpu", "from_gpu"):
            for gpu in self._alive:
                self._record(check, {gpu: self._call(gpu, check)})
        self._copy_round_the_ring()
        self._train()

    def _copy_round_the_ring(self) -> None:
        ring = self._alive
        for gpu, peer in zip(ring, ring[1:] + ring[:1]):
            if peer == gpu:
                self._record("peer", {gpu: {"skipped": "it needs two GPUs"}})
            else:
                self._record("peer", {gpu: {**self._call(gpu, "peer", peer), "peer": peer}})

    def _train(self) -> None:
        if len(self._alive) < len(self._workers):
            self._record("training", {gpu: {"skipped": "a GPU failed an earlier check"} for gpu in self._alive})
            return
        with tempfile.TemporaryDirectory() as folder:
            self._ask("training", len(self._workers), f"{folder}/ranks")
            self._record("training", self._collect())

    @property
    def _alive(self) -> list[int]:
        return [gpu for gpu, worker in self._workers.items() if worker.alive]

    def _limit(self, expected: float = 0) -> float:
        return min(self._deadline, time.monotonic() + expected + _CHECK_SECONDS)

    def _ask(self, method: str, *args: object) -> None:
        for gpu in self._alive:
            self._workers[gpu].ask(method, *args)

    def _collect(self, expected: float = 0) -> dict[int, Answer]:
        limit = self._limit(expected)
        return {gpu: self._workers[gpu].answer(limit) for gpu in self._alive}

    def _call(self, gpu: int, method: str, *args: object) -> Answer:
        self._workers[gpu].ask(method, *args)
        return self._workers[gpu].answer(self._limit())

    def _record(self, check: str, answers: dict[int, Answer]) -> None:
        self._answers.setdefault(check, {}).update(answers)
        for gpu, answer in answers.items():
            if "error" in answer:
                answer["error"] = _short(answer["error"])
            self._say("outcome", gpu=gpu, check=check, **answer)

    def _read_state(self, moment: str) -> None:
        for tool, text, error in state.read_state(moment):
            self._say_reading(moment, tool, text, error)

    def _say_reading(self, moment: str, tool: str, text: str, error: str) -> None:
        self._say("reading", moment=moment, tool=tool, error=_short(error), length=len(text))
        for piece in _pieces(text):
            self._say("continued", text=piece)

    def _say(self, event: str, **fields: Any) -> None:
        self._events += 1
        self._transcript.event(event, node=self._node, **fields)


def _pieces(text: str) -> Iterator[str]:
    while text:
        piece = _short(text)
        yield piece
        text = text[len(piece) :]


def _short(text: str) -> str:
    """As much of its start as fits in a line, once it is JSON."""
    piece = text[:_TEXT_BYTES]
    while len(json.dumps(piece)) > _TEXT_BYTES:
        piece = piece[: len(piece) * 9 // 10]
    return piece


def _print(line: bytes) -> None:
    try:
        os.write(1, line)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="probe", description=__doc__)
    add_options(parser)
    options = parser.parse_args(argv)
    # By way of an exception, so that the workers are ended and the GPUs freed.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    # As nvidia-smi numbers them.
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    for _ in range(options.passes or 2):
        latest = Pass(options.node, options.seconds, options.dcgm)
        latest.run()
        if not (options.passes or latest.has_outlier):
            break
    return 0
