"""When a saved run took place."""

import contextlib
from datetime import UTC, datetime
from typing import Any

_LAST_TIME = 1 << 32


def time_of(context: dict[str, Any], run_id: str, finished: str = "") -> float | None:
    """Its end, in seconds since the epoch. A merged result keeps only the start of some runs, in their ids."""
    for moment in (_parsed(finished), context.get("measured_until"), _parsed(run_id.partition("-")[0])):
        if isinstance(moment, int | float) and 0 < moment < _LAST_TIME:
            return moment
    return None


def _parsed(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
