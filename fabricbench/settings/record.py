"""The settings as an update records them beside its verdict, and what has changed since."""

import json
from collections.abc import Iterator, Mapping

from fabricbench.masking import MASK
from fabricbench.schema.fields import digest
from fabricbench.settings.secrets import key_of
from fabricbench.settings.stack import Settings
from fabricbench.trees import leaves

_LONGEST_SHOWN = 60
# These hold a credential, even if they were not set as secrets.
_ALWAYS_HIDDEN = ("dockerConfigJson", "webhook", "indexUrl")


def record_of(settings: Settings) -> dict[str, str]:
    """Each key that differs from its default. Of a secret there is only a digest."""
    chosen = settings.chosen()
    for key in ("stack", "runsHoldSecrets", "secrets"):
        chosen.pop(key, None)
    # By name, so that adding a run does not look like an edit of all that follow it.
    chosen["runs"] = {run.pop("name"): run for run in chosen.get("runs", ())}
    chosen["order of runs"] = ", ".join(chosen["runs"])
    record, mask = {}, settings.mask
    for path, value in leaves(chosen):
        hidden = path[-1] in _ALWAYS_HIDDEN or (isinstance(value, str) and mask.finds(value))
        record[key_of(path)] = MASK + digest(value) if hidden else json.dumps(value, ensure_ascii=False)
    return record


def edits(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    gone = {_owner(key) for key in before} - {_owner(key) for key in after} - {None}
    yield from (f"{owner}: removed" for owner in sorted(map(str, gone)))
    for key in sorted(key for key in {*before, *after} if _owner(key) not in gone):
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if any(value and value.startswith(MASK) for value in (old, new)):
            yield f"{key}: {MASK}"
        else:
            yield f"{key}: {_shown(old)} => {_shown(new)}"


def _owner(key: str) -> str | None:
    """The run or pool that a key belongs to."""
    return ".".join(key.split(".")[:2]) if key.startswith(("runs.", "pools.")) else None


def _shown(value: str | None) -> str:
    if value is None:
        return "not set"
    return value if len(value) <= _LONGEST_SHOWN else f"{value[:_LONGEST_SHOWN]}..."
