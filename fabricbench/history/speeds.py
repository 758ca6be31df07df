"""Every speed that was measured, in arrays: a year of a large fleet has millions."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import chain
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
_TRAINING, _BUSBW = "training", "busbw"
_CODES = {check: code for code, check in enumerate((*_OF_A_GPU, _TRAINING))}
_OTHER = len(_CODES)
# Two nodes only meet each other, so they have no fleet to be compared with.
_FLEET_FROM = 3


class Subject(NamedTuple):
    level: Literal["gpu", "host", "fleet"]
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
    """One run's figures of one check, and their median."""

    time: float
    series: NDArray[np.int32]
    values: NDArray[np.float32]
    fleet: float


class Speeds:
    def __init__(self) -> None:
        self._numbers: dict[Subject, int] = {}
        # By a node's GPUs and an index, the number of that GPU's first series. Its others follow.
        self._firsts: dict[tuple[Gpu, ...], dict[int, int]] = {}
        self._blocks: list[_Block] = []
        self._checks: list[str] = []
        self._codes = np.array([], np.uint8)
        # Which machine a node is, is known only once all runs are read.
        self._of_nodes: list[tuple[Run, str, str, list[str], NDArray[np.float32], float]] = []

    def add(self, measured: Measured) -> None:
        if measured.run.cpu_figures or not measured.run.dated:
            return
        if measured.gpu_tests:
            self._add_gpus(measured)
        self._add_nodes(measured, _BUSBW, measured.pair_test, measured.busbw)

    def _add_gpus(self, measured: Measured) -> None:
        firsts = {each.host.name: self._firsts_of(each.host.gpus) for each in measured.sightings}
        run, tests = measured.run, measured.gpu_tests
        figures = list(chain.from_iterable([test.figures for test in tests]))
        owners = np.repeat(np.arange(len(tests)), [len(test.figures) for test in tests])
        first = np.array([firsts.get(test.node, {}).get(test.index, -1) for test in tests], np.int32)[owners]
        codes = self._codes_of([figure.check for figure in figures])
        values = np.array([figure.value for figure in figures], np.float32)
        models = ", ".join(sorted({each.host.gpus[0].name for each in measured.sightings if each.host.gpus}))
        for code, check in enumerate(_OF_A_GPU):
            fleet = self._add_fleet(run, check, models, values[codes == code])
            rows = np.flatnonzero((codes == code) & (first >= 0))
            self._blocks.append(_Block(run.time, first[rows] + code, values[rows], fleet))
        # Each of a node's GPUs has the node's figure.
        rows = np.flatnonzero(codes == _CODES[_TRAINING])
        nodes = [tests[owner].node for owner in owners[rows].tolist()]
        self._add_nodes(measured, _TRAINING, models, dict(zip(nodes, values[rows].tolist(), strict=True)))

    def _codes_of(self, checks: list[str]) -> NDArray[np.uint8]:
        """Most nights list the same checks in the same order, and comparing is quicker than looking up."""
        if checks != self._checks:
            self._checks, self._codes = checks, np.array([_CODES.get(check, _OTHER) for check in checks], np.uint8)
        return self._codes

    def _add_nodes(self, measured: Measured, check: str, like: str, values: dict[str, float]) -> None:
        if names := [each.host.name for each in measured.sightings if each.host.name in values]:
            figures = np.array([values[name] for name in names], np.float32)
            fleet = self._add_fleet(measured.run, check, like, figures)
            self._of_nodes.append((measured.run, check, like, names, figures, fleet))

    def _add_fleet(self, run: Run, check: str, like: str, values: NDArray[np.float32]) -> float:
        """Returns their upper median, as the GPU check takes it, or NaN if they are too few to make a fleet."""
        if len(values) < _FLEET_FROM:
            return np.nan
        middle = float(np.sort(values)[len(values) // 2])
        number = self._number(Subject("fleet", run.stack, check, like))
        self._blocks.append(_Block(run.time, np.array([number], np.int32), np.array([middle], np.float32), np.nan))
        return middle

    def _firsts_of(self, gpus: tuple[Gpu, ...]) -> dict[int, int]:
        if (firsts := self._firsts.get(gpus)) is None:
            firsts = self._firsts[gpus] = {gpu.index: self._first_of(gpu.identity) for gpu in gpus if gpu.identity}
        return firsts

    def _first_of(self, serial: str) -> int:
        return self._number(Subject("gpu", serial, ""))

    def _number(self, subject: Subject) -> int:
        """Each subject gets room for all of a GPU's checks."""
        return self._numbers.setdefault(subject, len(self._numbers) * len(_OF_A_GPU))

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
        series = np.concatenate([block.series for block in blocks])
        values = np.concatenate([block.values for block in blocks])
        block_of = np.repeat(np.arange(len(blocks), dtype=np.int32), [len(block.series) for block in blocks])
        times, fleet = np.array([(block.time, block.fleet) for block in blocks]).T
        day_of = times // DAY
        order, subjects = np.argsort(series, kind="stable"), list(self._numbers)
        for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            place, code = divmod(int(series[rows[0]]), len(_OF_A_GPU))
            subject = subjects[place]
            days = day_of[block_of[rows]]
            rows = rows[np.append(days[1:] != days[:-1], True)]
            subject, when = subject._replace(check=subject.check or _OF_A_GPU[code]), block_of[rows]
            yield subject, times[when], values[rows].astype(float), fleet[when]

    def _blocks_of_nodes(self, machine_of: Callable[[Run, str], Machine]) -> Iterator[_Block]:
        numbers: dict[tuple[str, str], dict[Machine, int]] = defaultdict(dict)
        for run, check, like, names, values, fleet in self._of_nodes:
            known, machines = numbers[check, like], [machine_of(run, name) for name in names]
            known |= {each: self._number(Subject("host", each, check, like)) for each in machines if each not in known}
            series = np.array([known[each] for each in machines], np.int32)
            yield _Block(run.time, series, values, fleet)
