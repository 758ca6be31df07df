"""Tells a lasting loss of speed from noise."""

from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

FEWEST_DAYS = 8
LEAST_LOSS = 0.03
_FIRST_DAYS, _LAST_DAYS = 30, 7
# How many standard errors a loss must reach. A fleet has thousands of series, and each is looked at every day.
_ERRORS = 4
# The noise of a short series is itself uncertain, so its loss must be clearer.
_SHORT = 10
# For normal noise: a median's standard error over a mean's, and four steps in five are within this many deviations.
_MEDIAN_ERROR, _MOST_STEPS = 1.253, 1.2816 * 2**0.5


@dataclass(frozen=True)
class Loss:
    before: float
    now: float

    @property
    def share(self) -> float:
        return 1 - self.now / self.before


def loss_in(values: Values) -> Loss | None:
    """`values` are one a day, oldest first. Medians are compared, so that a bad night or two count for nothing."""
    days = len(values)
    if days < FEWEST_DAYS:
        return None
    first, last = values[: min(_FIRST_DAYS, days // 2)], values[-min(_LAST_DAYS, days // 2) :]
    loss = Loss(median(first.tolist()), median(last.tolist()))
    if not loss.before or loss.share < LEAST_LOSS:
        return None
    error = _MEDIAN_ERROR * _noise(values) * (1 / len(first) + 1 / len(last)) ** 0.5
    # All of the last days but one must show it.
    return loss if loss.before - sorted(last)[-2] > _ERRORS * (1 + _SHORT / days) * error else None


def _noise(values: Values) -> float:
    """Noise that lingers, as the weather's does, shows more between distant days, and averages out more slowly."""
    near, far = _deviation(values, 1), _deviation(values, min(_LAST_DAYS, len(values) // FEWEST_DAYS))
    return max(near, far * min(far / near, _LAST_DAYS**0.5)) if near else far


def _deviation(values: Values, apart: int) -> float:
    """The standard one, from the steps between days, in which a slope or a single fall hardly shows."""
    steps = values[apart:] - values[:-apart]
    return float(np.quantile(np.abs(steps - np.median(steps)), 0.8)) / _MOST_STEPS
