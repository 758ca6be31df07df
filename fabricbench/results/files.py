"""Opens whatever the user has, be it a saved result, nccl-tests' JSON, an export or a raw log, as a result."""

import contextlib
import itertools
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from fabricbench.errors import BadInputError
from fabricbench.hardware.machines import Machine
from fabricbench.results.bandwidth import judge_floors
from fabricbench.results.causes import counts_beside, outlived
from fabricbench.results.cloud_exports import entries_of
from fabricbench.results.decoding import joined, text_chunks
from fabricbench.results.judge import judge_log
from fabricbench.results.lines import Line, lines_of
from fabricbench.results.merge import merge
from fabricbench.results.model import Finding, Result, Table
from fabricbench.results.nccl_json import from_nccl_json
from fabricbench.results.parse import Log, parse
from fabricbench.results.probes.by_hand import Probed, judge_by_hand
from fabricbench.results.probes.passes import EVENTS, MAX_BYTES, PROBE_BEGINS, read_passes
from fabricbench.results.runtime_logs import is_runtime_log, unwrapped
from fabricbench.results.saved import refuse_impossible_figures, saved_result
from fabricbench.runner.transcript import MARKER
from fabricbench.units import KIB, MIB

RESULT_FILE = "result.json"
MEASUREMENTS_FILE = "measurements.json"
MAX_JSON_BYTES = 64 * MIB
MAX_EXPORT_ROWS = 200_000
# A file's form is told from this much of it.
_START = 256 * KIB
_OUR_JSON = re.compile(rb'\s*\{\s*(?=")(?s:.*?)"(?:schema|verdict|findings|tables|start_time|nccl_version|args)"\s*:')
# A program that prints a line of JSON of its own, and then goes on.
_OTHER_JSON_LINE = re.compile(rb'\s*\{(?!.*"(?:verdict|results)").*\}\s*\n\s*[^\s,}\]]')
_PROBE_EVENT = re.compile(MARKER + '{"event": "(?:' + "|".join(EVENTS) + ')"')
# Each container's name and text.
_Logs = Iterable[tuple[str, Iterator[bytes]]]


def open_result(source: str, machine: Machine | None = None) -> Result:
    return merge(open_parts(source, machine))


def open_parts(source: str, machine: Machine | None) -> list[Result]:
    """`source` is a file, a run's folder, or - for standard input. The probe's output in it is a part of its own."""
    try:
        if source != "-":
            with file_of(source).open("rb") as stream:
                return _read_parts(stream, source, machine)
        if sys.stdin is None:
            raise BadInputError("Cannot read standard input: it is closed. Pipe a log in, or name a file.")
        return _read_parts(sys.stdin.buffer, "standard input", machine)
    except OSError as error:
        raise BadInputError(f"Cannot read {file_of(source)}: {error.strerror}.") from None


def file_of(source: str) -> Path:
    is_folder = source != "-" and os.path.isdir(source)  # noqa: PTH112, which raises on a long name
    return Path(source, RESULT_FILE) if is_folder else Path(source)


def read_result(stream: IO[bytes], name: str, machine: Machine | None = None) -> Result:
    return merge(_read_parts(stream, name, machine))


def lines_in(stream: IO[bytes], name: str) -> Iterator[Line]:
    """Of a log in any form, or of all the logs in an export."""
    chunks = text_chunks(stream, name)
    start = _start_of(chunks)
    for _, text in _wrapped_logs(start, chunks, name, lambda: None) or [("", itertools.chain([start], chunks))]:
        yield from lines_of(text, name)


def _read_parts(stream: IO[bytes], name: str, machine: Machine | None) -> list[Result]:
    cuts: list[Finding] = []

    def on_cut() -> None:
        # What was lost may be a whole run, of which the rest shows nothing.
        message, next_step = f"{name} was cut off before its end.", "Copy it again, once it is no longer written to."
        cuts[:] = [Finding(code="cut-short", severity="inconclusive", message=message, next_step=next_step)]

    parts = _by_form(text_chunks(stream, name, on_cut), name, machine, on_cut)
    if cuts and all(part.verdict == "pass" for part in parts):
        # The probe's part may be judged afresh beside other logs, and would lose the finding.
        if isinstance(parts[-1], Probed):
            parts.append(Result())
        parts[-1].findings += cuts
        parts[-1].settle()
    return parts


def _by_form(chunks: Iterator[bytes], name: str, machine: Machine | None, on_cut: Callable[[], None]) -> list[Result]:
    start = _start_of(chunks)
    if logs := _wrapped_logs(start, chunks, name, on_cut):
        return _from_logs(logs, name, machine)
    chunks = itertools.chain([start], chunks)
    if _OUR_JSON.match(start) and not _OTHER_JSON_LINE.match(start):
        return [_from_json(chunks, name, machine)]
    return _from_logs([("", chunks)], name, machine)


def _start_of(chunks: Iterator[bytes]) -> bytes:
    start = b""
    while len(start) < _START and (chunk := next(chunks, None)) is not None:
        start += chunk
    return start


def _wrapped_logs(start: bytes, rest: Iterator[bytes], name: str, on_cut: Callable[[], None]) -> _Logs | None:
    """None for a file that is neither a container runtime's nor an export."""
    if is_runtime_log(start):
        return [("", unwrapped(itertools.chain([start], rest), name, on_cut))]
    if entries := entries_of(start, rest, name):
        # Some builds of Python lack SQLite, and nothing else needs it.
        from fabricbench.results.cloud_logs import container_logs

        return container_logs(entries, name)
    return None


def _from_log(log: Log, name: str, machine: Machine | None) -> Result:
    refuse_impossible_figures(Result(tables=log.tables), name)
    return judged(log, machine)


def judged(log: Log, machine: Machine | None) -> Result:
    findings = judge_log(log, machine)
    return Result(
        findings=[*findings, *judge_floors(log.tables, machine)],
        tables=log.tables,
        cpu_figures=log.cpu_figures,
        context={"versions": log.versions},
    ).settle()


def _from_logs(logs: _Logs, name: str, machine: Machine | None) -> list[Result]:
    """Each container is judged alone, so that one's rows can neither finish nor hide another's table."""
    results, rows, probe = [], 0, _ProbeLines()
    for container, chunks in logs:
        before = len(probe.lines)
        log = parse(probe.taken_from(lines_of(chunks, name)), name)
        if len(probe.lines) > before and not log.launches:
            log.events.clear()  # The runner started only the probe, so no table is missing.
        if (rows := rows + sum(len(table.rows) + 1 for table in log.tables)) > MAX_EXPORT_ROWS:
            raise BadInputError(
                f"{name} is over the limit of {MAX_EXPORT_ROWS:,} rows for an export. Narrow the query."
            )
        result = _from_log(log, name, machine)
        result.name = container
        results.append((result, log))
    runs = [log for _, log in results if _shows_a_run(log)]
    if runs or probe.lines:
        whole_tables = [table for log in runs for table in log.tables] if all(map(_is_whole, runs)) else []
        results = [
            (each if _shows_a_run(log) else _as_bystander(each, log, whole_tables), log) for each, log in results
        ]
    parts = list(_from_probe(probe.lines, name, machine)) if probe.lines else []
    if kept := [each for each, log in results if _shows_a_run(log) or each.findings]:
        parts.append(merge(kept).model_copy(update={"name": ""}))
    return parts


def _from_probe(lines: list[str], name: str, machine: Machine | None) -> Iterator[Result]:
    yield judge_by_hand(read_passes(lines, name), machine)
    if PROBE_BEGINS.decode() not in lines[0]:
        # What was lost may be whole nodes.
        message, next_step = f"{name} lacks the start of the probe's output.", "Copy all of it."
        yield Result(
            findings=[Finding(code="cut-short", severity="inconclusive", message=message, next_step=next_step)]
        )


class _ProbeLines:
    """A job may run the probe and a benchmark into one log, and each must be judged."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._size = 0

    def taken_from(self, lines: Iterator[Line]) -> Iterator[Line]:
        """Gives the others."""
        for line in lines:
            if not _PROBE_EVENT.search(line.text):
                yield line
            elif self._size <= MAX_BYTES:  # Beyond that, `read_passes` refuses them.
                self.lines.append(line.text)
                self._size += len(line.text)


def _shows_a_run(log: Log) -> bool:
    return bool(log.tables or log.events or any(each.headless or each.stray_row for each in log.sections))


def _is_whole(log: Log) -> bool:
    return all(table.complete for table in log.tables) and not any(each.headless for each in log.sections)


def _as_bystander(result: Result, log: Log, whole_tables: list[Table]) -> Result:
    """A worker or a sidecar prints no table. Only a known cause that the run did not outlive counts against it."""
    result.findings = [finding for finding in result.findings if finding.code != "no-table"]
    if whole_tables and not any(counts_beside(section, whole_tables) for section in log.sections):
        result.findings = [outlived(finding) for finding in result.findings]
    for finding in result.findings:
        if finding.code == "unknown-error":
            finding.severity = "warning"
    return result.settle()


def _from_json(chunks: Iterator[bytes], name: str, machine: Machine | None) -> Result:
    data = joined(chunks, MAX_JSON_BYTES, f"{name} is over the limit of 64 MiB for JSON. Use the text log.")
    try:
        document: dict[str, Any] = json.loads(data.decode(), strict=False)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"{name} is not whole JSON ({error}). If the run died, use its text log.") from None
    if "schema" in document:
        schema = document["schema"]
        del document  # It can take as much memory as the result.
        return saved_result(data, schema, name)
    try:
        log = from_nccl_json(document)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        raise BadInputError(f"{name} is JSON, but neither a saved result nor nccl-tests' own.") from None
    return _from_log(log, name, machine)


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    with staged(path, data) as publish:
        publish()


@contextlib.contextmanager
def staged(path: Path, data: bytes) -> Iterator[Callable[[], object]]:
    """Writes beside the file, and gives the step that puts it in place. Without that step, the file is untouched."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:  # A device or a pipe cannot be swapped for a file.
            yield lambda: _write_through(device, data)
        return
    path = Path(os.path.realpath(path))  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        yield lambda: partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_through(device: IO[bytes], data: bytes) -> None:
    device.write(data)
    device.flush()
