"""Every speed that was measured, in arrays: a year of a large fleet has millions."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import chain
from statistics import median_high
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fabricbench.history.decline import FEWEST_DAYS, Loss, Values, loss_in
from fabricbench.history.machines import Machine
from fabricbench.history.runs import Measured, Run
from fabricbench.history.saved import Gpu
from fabricbench.runner.probe.bars import SPEEDS
from fabricbench.units import DAY

# `to_gpu` is left out, since it halves from one minute to the next on a healthy host.
_OF_A_GPU = ("matmul", "memory", "from_gpu", "peer")
_CODES = {check: code for code, check in enumerate(_OF_A_GPU)}
_TRAINING, _BUSBW = "training", "busbw"
_ALL_CODES, _OTHER = _CODES | {_TRAINING: len(_CODES)}, len(_CODES) + 1
# Two nodes only meet each other, so they have no fleet to be compared with.
_FLEET_FROM = 3


class Subject(NamedTuple):
    kind: Literal["gpu", "host", "fleet"]
    # A serial number, a `Machine`, or a stack's name.
    who: Hashable
    check: str
    # What must agree for two figures to be compared.
    like: str = ""

    @property
    def unit(self) -> str:
        return SPEEDS[self.check].unit if self.check in SPEEDS else "GB/s"


@dataclass(frozen=True)
class Decline:
    subject: Subject
    loss: Loss
    times: Values
    values: Values
    # The median of its like on each day, or NaN.
    fleet: Values


class _Block(NamedTuple):
    """One run's figures."""

    time: float
    series: NDArray[np.int32]
    values: NDArray[np.float32]
    fleet: NDArray[np.float32]


class Speeds:
    def __init__(self) -> None:
        self._numbers: dict[Subject, int] = {}
        # By a node's GPUs and an index, the number of that GPU's first series. Its others follow.
        self._firsts: dict[tuple[Gpu, ...], dict[int, int]] = {}
        self._blocks: list[_Block] = []
        # Which machine a node is, is known only once all runs are read.
        self._of_nodes: list[tuple[Run, str, str, list[str], NDArray[np.float32], float]] = []

    def add(self, measured: Measured) -> None:
        if measured.run.cpu_figures:
            return
        if measured.gpu_tests:
            self._add_gpus(measured)
        self._add_nodes(measured, _BUSBW, measured.pair_test, measured.busbw)

    def _add_gpus(self, measured: Measured) -> None:
        firsts = {each.host.name: self._firsts_of(each.host.gpus) for each in measured.sightings}
        tests = measured.gpu_tests
        figures = list(chain.from_iterable([test.figures for test in tests]))
        sizes = [len(test.figures) for test in tests]
        first = np.repeat([firsts.get(test.node, {}).get(test.index, -1) for test in tests], sizes)
        codes = np.frombuffer(bytes([_ALL_CODES.get(figure.check, _OTHER) for figure in figures]), np.uint8)
        rows = np.flatnonzero((first >= 0) & (codes < len(_CODES)))
        block = _Block(
            measured.run.time,
            (first + codes)[rows].astype(np.int32),
            np.fromiter([figure.value for figure in figures], np.float32, len(figures))[rows],
            np.fromiter([figure.fleet or np.nan for figure in figures], np.float32, len(figures))[rows],
        )
        # Each of a node's GPUs has the node's figure.
        rows = np.flatnonzero(codes == _ALL_CODES[_TRAINING])
        owners = np.repeat(np.arange(len(tests)), sizes)[rows]
        training = {
            tests[test].node: figures[row].value for test, row in zip(owners.tolist(), rows.tolist(), strict=True)
        }
        self._blocks.append(block)
        models = sorted({each.host.gpus[0].name for each in measured.sightings if each.host.gpus})
        self._add_nodes(measured, _TRAINING, ", ".join(models), training)
        self._add_fleet_of_gpus(measured.run, block, ", ".join(models))

    def _add_fleet_of_gpus(self, run: Run, block: _Block, models: str) -> None:
        for check, code in _CODES.items():
            fleet = block.fleet[(block.series % len(_CODES) == code) & ~np.isnan(block.fleet)]
            if len(fleet):
                self._add_fleet(run, check, models, float(np.median(fleet)))

    def _add_nodes(self, measured: Measured, check: str, like: str, values: dict[str, float]) -> None:
        hosts = [each.host for each in measured.sightings if each.host.name in values]
        if not hosts:
            return
        fleet = median_high(values.values()) if len(values) >= _FLEET_FROM else np.nan
        figures = np.array([values[host.name] for host in hosts], np.float32)
        self._of_nodes.append((measured.run, check, like, [host.name for host in hosts], figures, fleet))
        if len(values) >= _FLEET_FROM:
            self._add_fleet(measured.run, check, like, fleet)

    def _add_fleet(self, run: Run, check: str, like: str, value: float) -> None:
        self._blocks.append(_block(run, [self._number(Subject("fleet", run.stack, check, like))], [value], [np.nan]))

    def _firsts_of(self, gpus: tuple[Gpu, ...]) -> dict[int, int]:
        if (firsts := self._firsts.get(gpus)) is None:
            firsts = self._firsts[gpus] = {gpu.index: self._first_of(gpu.identity) for gpu in gpus if gpu.identity}
        return firsts

    def _first_of(self, serial: str) -> int:
        return self._number(Subject("gpu", serial, ""))

    def _number(self, subject: Subject) -> int:
        """Each subject gets room for all of a GPU's checks."""
        return self._numbers.setdefault(subject, len(self._numbers) * len(_CODES))

    def declines(self, machine_of: Callable[[Run, str], Machine]) -> Iterator[Decline]:
        """A GPU or a host must have lost speed against its fleet too, or a new driver would blame them all."""
        for subject, times, values, fleet in self._series(machine_of):
            if not (loss := loss_in(values)):
                continue
            compared = fleet > 0
            if compared.sum() < FEWEST_DAYS or loss_in(values[compared] / fleet[compared]):
                yield Decline(subject, loss, times, values, fleet)

    def _series(self, machine_of: Callable[[Run, str], Machine]) -> Iterator[tuple[Subject, Values, Values, Values]]:
        """With the last figure of each day, so that a morning of retests is no trend."""
        blocks = sorted([*self._blocks, *self._blocks_of_nodes(machine_of)], key=lambda block: block.time)
        if not any(len(block.series) for block in blocks):
            return
        _, *columns = zip(*blocks, strict=True)
        series, values, fleet = map(np.concatenate, columns)
        times = np.repeat([int(block.time) for block in blocks], [len(block.series) for block in blocks])
        order, subjects = np.argsort(series, kind="stable"), list(self._numbers)
        for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            place, code = divmod(int(series[rows[0]]), len(_CODES))
            subject = subjects[place]
            days = times[rows] // DAY
            rows = rows[np.append(days[1:] != days[:-1], True)]
            yield (
                subject._replace(check=subject.check or _OF_A_GPU[code]),
                times[rows].astype(float),
                values[rows].astype(float),
                fleet[rows].astype(float),
            )

    def _blocks_of_nodes(self, machine_of: Callable[[Run, str], Machine]) -> Iterator[_Block]:
        numbers: dict[tuple[str, str], dict[Machine, int]] = defaultdict(dict)
        for run, check, like, names, values, fleet in self._of_nodes:
            known, machines = numbers[check, like], [machine_of(run, name) for name in names]
            known |= {each: self._number(Subject("host", each, check, like)) for each in machines if each not in known}
            series = np.array([known[each] for each in machines], np.int32)
            yield _Block(run.time, series, values, np.full(len(names), fleet, np.float32))


def _block(run: Run, series: list[int], values: list[float], fleet: list[float]) -> _Block:
    return _Block(run.time, np.array(series, np.int32), np.array(values, np.float32), np.array(fleet, np.float32))
