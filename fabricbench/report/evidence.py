"""Picks from a result's logs what concerns some nodes. It goes by lists, so that nothing else can leave with it."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from fabricbench.errors import BadInputError
from fabricbench.hardware.machines import MACHINES
from fabricbench.results.files import lines_in
from fabricbench.results.probes.passes import event_in
from fabricbench.runner.transcript import MARKER

# Each of their lines that matters names its node.
_FLEET_LOGS = ("run.log", "gpus-*.log")
# The other logs in pods/ hold what the run's setup printed.
_SIDECARS = sorted({each.transport.sidecar.name for each in MACHINES.values() if each.transport.sidecar})
_SIDECAR_LOG = re.compile(rf"(.+)-(?:{'|'.join(map(re.escape, _SIDECARS))})-\d+\.log")
# Not a launch's command, which holds the run's variables.
_EVENT_KEYS = {
    *("event", "time", "code", "message", "launches", "debug_lines_dropped"),
    *("tool", "benchmark", "mask", "variant", "repeat", "nodes", "ranks_per_node", "max_bytes", "step_factor"),
}
_ECHO_OF_A_VARIABLE = re.compile("set by environment", re.IGNORECASE)


class Evidence:
    def __init__(self, nodes: Collection[str]) -> None:
        # For each node, the lines of each file, by the parts of the file's name.
        self.logs: dict[str, dict[tuple[str, ...], list[str]]] = {node: defaultdict(list) for node in nodes}
        # What was left out, and why.
        self.omissions: list[str] = []

    def take_folder(self, folder: Path, label: str) -> None:
        for pattern in _FLEET_LOGS:
            for file, name in self._files(folder, pattern, label):
                self.take_log(file, name)
        for file, name in self._files(folder, "rounds/*/*.log", label):
            self._take_whole(file, name, file.stem.split("+"))
        for file, name in self._files(folder, "pods/*.log", label):
            if match := _SIDECAR_LOG.fullmatch(file.name):
                self._take_whole(file, name, [match[1]])

    def take_log(self, file: Path, name: tuple[str, ...]) -> None:
        """Each node gets the events that name it."""
        with self._noting_failure(name), file.open("rb") as stream:
            for line in lines_in(stream, "It"):
                event = event_in(line.text)
                if isinstance(node := event.get("node"), str) and node in self.logs:
                    self.logs[node][name].append(MARKER + json.dumps(event))

    def _take_whole(self, file: Path, name: tuple[str, ...], nodes: Iterable[str]) -> None:
        if concerned := [node for node in nodes if node in self.logs]:
            with self._noting_failure(name):
                lines = list(_without_variables(file.read_text(errors="replace").splitlines()))
                for node in concerned:
                    self.logs[node][name] = lines

    def _files(self, folder: Path, pattern: str, label: str) -> Iterator[tuple[Path, tuple[str, ...]]]:
        folder = Path(os.path.realpath(folder))
        for file in sorted(folder.glob(pattern)):
            name = (label, *file.relative_to(folder).parts)
            if Path(os.path.realpath(file)) == file and file.is_file():
                yield file, name
            else:
                self.omissions.append(f"{'/'.join(name)} was left out: it is a link, or no plain file.")

    @contextlib.contextmanager
    def _noting_failure(self, name: tuple[str, ...]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.omissions.append(f"{'/'.join(name)} could not be read: {error.strerror}.")
        except BadInputError as error:
            self.omissions.append(f"{'/'.join(name)} could not be read to its end. {error}")


def _without_variables(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if MARKER in line:
            if kept := {key: value for key, value in event_in(line).items() if key in _EVENT_KEYS}:
                yield MARKER + json.dumps(kept)
        elif not _ECHO_OF_A_VARIABLE.search(line):
            yield line
