"""The two ways a command stops early. Both are shown as a message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInputError(Exception):
    """Something the user wrote or passed cannot be used. Exit code 2."""


class EnvironmentFailedError(Exception):
    """The input is fine, but a tool, the machine or the cloud let us down. Exit code 3."""


def suggest(typed: str, known: Iterable[str]) -> str:
    """The way out of an unknown name: its nearest match, or else the whole list."""
    by_folded = {name.lower(): name for name in known}
    if close := get_close_matches(typed[:100].lower(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Use one of: {', '.join(by_folded.values())}."
