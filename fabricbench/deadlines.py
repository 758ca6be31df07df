"""The deadline that a `ttl` gives, and the Cloud Scheduler job that keeps it. Times are seconds since the epoch."""

import contextlib
import math
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from fabricbench.units import DAY, HOUR, MINUTE, format_duration, parse_duration

# GKE refuses to delete a pool that it is still making. Five retries is the most allowed, and each waits twice as long.
RETRIES, FIRST_BACKOFF = 5, 2 * MINUTE
RETRY_SPAN = FIRST_BACKOFF * (2**RETRIES - 1)
# By then, a pool that the last retry deleted is taken to be gone.
GONE_AFTER = RETRY_SPAN + HOUR
# The last retry then comes after the two hours for which Google's provider waits for a new pool.
LEAST_TTL = HOUR
MOST_TTL = 14 * DAY
ROLE = "roles/container.clusterAdmin"

# Regions that have our machines and no Cloud Scheduler, each with a neighbour that has both.
_NEIGHBOURS = {
    "us-east5": "us-east4",
    "europe-north1": "europe-west1",
    "europe-west10": "europe-west3",
    "australia-southeast2": "australia-southeast1",
}


def _ttl(value: object) -> int:
    try:
        ttl = parse_duration(value)
    except ValueError:
        raise ValueError("not a duration. Write one such as 4h, 1h30m or 2d, or remove it for no deadline.") from None
    if ttl < LEAST_TTL:
        unit = "counts as seconds without a unit, and " if ttl and str(value).strip().isdecimal() else ""
        least = format_duration(LEAST_TTL)
        raise ValueError(f"{unit}could pass before a pool is there to delete. Use {least} or more, or remove it.")
    if ttl > MOST_TTL:
        raise ValueError(f"is over the limit. Use {format_duration(MOST_TTL)} or less, or remove it.")
    return ttl


def _a_time(text: str) -> str:
    with contextlib.suppress(ValueError):
        if datetime.fromisoformat(text).tzinfo:
            return text
    raise ValueError("must be a time with its zone, such as 2027-01-31T09:30:00Z.")


Ttl = Annotated[int, BeforeValidator(_ttl)]
Deadline = Annotated[str, AfterValidator(_a_time)]


def deadline_after(ttl: int, now: float) -> str:
    """Rounded up, since a schedule has no seconds."""
    return datetime.fromtimestamp(math.ceil((now + ttl) / MINUTE) * MINUTE, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_left(deadline: str, now: float) -> float:
    return datetime.fromisoformat(deadline).timestamp() - now


def has_passed(deadline: str, now: float) -> bool:
    return seconds_left(deadline, now) <= 0


def schedule_for(deadline: str) -> str:
    """In UTC. It has no year, so one that is set after its time fires a year late."""
    end = datetime.fromisoformat(deadline)
    return f"{end.minute} {end.hour} {end.day} {end.month} *"


def scheduler_region(region: str) -> str:
    return _NEIGHBOURS.get(region, region)
