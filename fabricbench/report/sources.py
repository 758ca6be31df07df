"""A node is judged before it is known where its result will lie. This puts the place into the bundle's command."""

import glob
import os
import re
import shlex
from collections.abc import Sequence

from fabricbench.report.grids import printable
from fabricbench.results.actions import sentences
from fabricbench.results.files import file_of
from fabricbench.results.model import Node, Result
from fabricbench.results.places import BUNDLE
from fabricbench.results.saved import runs_of

_PLACEHOLDER = "FOLDER"
# A saved result names the folder that it was in then.
_ANY_BUNDLE = re.compile(re.escape(BUNDLE).replace(_PLACEHOLDER, ".+?"))
_SAVED_AS = "input.log"
_MOST_LISTED = 3


def naming_folders(result: Result) -> Result:
    """Those in which it, or else each of its runs, was saved."""
    contexts = [result.context] if "folder" in result.context else list(runs_of(result).values())
    folders = [folder for context in contexts if isinstance(folder := context.get("folder"), str)]
    return _naming(result, shlex.join(map(_as_argument, folders))) if folders else result


def naming_inputs(result: Result, sources: Sequence[str], options: Sequence[str]) -> Result:
    """`options` are those that the verdict depends on."""
    # A pipe cannot be read again.
    files = [each if each != "-" and file_of(each).is_file() else _SAVED_AS for each in sources]
    first = "" if files == list(sources) else f"For the bundle, the input must be saved as {_SAVED_AS}."
    return _naming(result, " ".join([_briefly(list(map(_as_argument, files))), *map(shlex.quote, options)]), first)


def _as_argument(file: str) -> str:
    return f"./{file}" if file.startswith("-") else file


def _briefly(files: list[str]) -> str:
    """Many files as a pattern, if one matches them and no other."""
    start = os.path.commonprefix(files)  # noqa: RUF071
    end = os.path.commonprefix([file[::-1] for file in files])[::-1]  # noqa: RUF071
    if len(files) > _MOST_LISTED and set(glob.glob(f"{glob.escape(start)}*{glob.escape(end)}")) == set(files):  # noqa: PTH207
        return "*".join(shlex.quote(part) if part else "" for part in (start, end))
    return shlex.join(files)


def _naming(result: Result, arguments: str, first: str = "") -> Result:
    command = BUNDLE.replace(_PLACEHOLDER, printable(arguments))

    def named(node: Node) -> Node:
        texts = {"action_command": node.action_command, "next_step": node.next_step}
        if any(map(_ANY_BUNDLE.search, texts.values())):
            texts["next_step"] = sentences(node.next_step, first)
        return node.model_copy(update={key: _ANY_BUNDLE.sub(lambda _: command, text) for key, text in texts.items()})

    return result.model_copy(update={"nodes": list(map(named, result.nodes))})
