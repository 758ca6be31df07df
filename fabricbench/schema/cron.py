"""A CronJob's schedule and time zone, refused here as the API server would refuse them after the cluster is bought."""

import calendar
import re
import zoneinfo
from functools import cache
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from fabricbench.schema.fields import Text

_MACROS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_ITEM = re.compile(r"(?:[*?]|(?P<first>\w{1,3})(?:-(?P<last>\w{1,3}))?)(?:/(?P<step>\d{1,3}))?", re.ASCII)
_LEAP_YEAR = 2028


class _Part(NamedTuple):
    title: str
    least: int
    most: int
    names: str = ""


_PARTS = (
    _Part("minute", 0, 59),
    _Part("hour", 0, 23),
    _Part("day", 1, 31),
    _Part("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Part("weekday", 0, 6, "sun mon tue wed thu fri sat"),
)


def _schedule(text: str) -> str:
    words = text.lower().split()
    if len(words) == 1 and words[0] in _MACROS:
        return words[0]
    if "tz=" in text.lower():
        raise ValueError("names a time zone. Put that in timeZone.")
    if len(words) != len(_PARTS):
        raise ValueError('must be minute, hour, day, month and weekday, such as "0 3 * * *".')
    _, _, days, months, _ = map(_values, words, _PARTS)
    if words[-1] in ("*", "?") and min(days) > max(calendar.monthrange(_LEAP_YEAR, month)[1] for month in months):
        raise ValueError("names a date that never comes. Correct the day or the month.")
    return " ".join(text.split())


def _values(word: str, part: _Part) -> set[int]:
    numbers = {f"{n:0{width}}": n for n in range(part.least, part.most + 1) for width in (1, 2)}
    numbers |= {name: n for n, name in enumerate(part.names.split(), part.least)}
    span = f"{part.least} to {part.most}" + (f", where {part.least} is {part.names[:3]}" if part.names else "")
    wrong = ValueError(f"has {word} as its {part.title}. Use {span}, as in *, */2, 1,3 or a rising range like 1-5.")
    values: set[int] = set()
    for item in word.split(","):
        if not (found := _ITEM.fullmatch(item)):
            raise wrong
        first = numbers.get(found["first"] or str(part.least))
        is_open = not found["first"] or found["step"]
        last = numbers.get(found["last"] or (str(part.most) if is_open else found["first"]))
        if first is None or last is None or first > last or not (step := int(found["step"] or 1)):
            raise wrong
        values.update(range(first, last + 1, step))
    return values


@cache
def _time_zones() -> dict[str, str]:
    """Listing them opens hundreds of files."""
    return {zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime"}}


def _time_zone(name: str) -> str:
    if found := _time_zones().get(name.strip().lower()):
        return found
    raise ValueError("is not a time zone. Name one such as Europe/Paris or America/Los_Angeles.")


Schedule = Annotated[Text, AfterValidator(_schedule)]
TimeZone = Annotated[Text, AfterValidator(_time_zone)]
