"""Values inside nested mappings and lists."""

from collections.abc import Iterator, Mapping
from typing import Any

# The way to one value, such as ("fabricbench:runs", 0, "env", "TOKEN").
KeyPath = tuple[str | int, ...]


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value
