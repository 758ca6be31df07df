"""Runs a plan's launches one after another, within its time limit."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import signal
import subprocess
import threading
import time
from typing import IO, Callable, Iterator

from .launchers import Command
from .plan import Launch, Plan, series_of
from .transcript import RunnerError, Transcript

_LONGEST_LINE = 1 << 16
_CHECK_SECONDS = 0.1
_GRACE_SECONDS = 5


def execute(
    plan: Plan,
    command_for: Callable[[Launch], Command],
    transcript: Transcript,
    check: Callable[[], None] = lambda: None,
) -> bool:
    """Whether every launch exited with 0. `check` is called throughout, and raises to end the run."""
    deadline = time.monotonic() + plan["timeout"]

    def keep_going() -> None:
        check()
        if time.monotonic() > deadline:
            raise RunnerError("timeout", f"The run passed its time limit of {plan['timeout']} s.")

    failed = set()
    for launch in _schedule(plan):
        # A crash would only repeat itself, at the price of the nodes. Other series still get their turn.
        if series_of(launch) in failed:
            continue
        if _run(plan, launch, command_for(launch), transcript, keep_going) != 0:
            failed.add(series_of(launch))
            if plan["soak"]:
                break
    return not failed


def _schedule(plan: Plan) -> Iterator[Launch]:
    end = time.monotonic() + plan["soak"]
    repeats = 1 + max(launch["repeat"] for launch in plan["launches"])
    for lap in itertools.count():
        for launch in plan["launches"]:
            again = launch.copy()
            again["repeat"] += lap * repeats
            yield again
        if time.monotonic() >= end:
            return


def _run(plan: Plan, launch: Launch, command: Command, transcript: Transcript, keep_going: Callable[[], None]) -> int:
    left_out = ("argv", "env", "path", "library_path", "pmi") if plan["secret"] else ("argv", "env")
    described = {key: value for key, value in launch.items() if key not in left_out}
    transcript.event("launch", command="" if plan["secret"] else shlex.join(command.argv), **described)
    return run_command(command, transcript, keep_going)


def run_command(command: Command, transcript: Transcript, keep_going: Callable[[], None]) -> int:
    """Relays its output, and ends it if `keep_going` raises."""
    try:
        process = subprocess.Popen(
            command.argv,
            env=command.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise RunnerError("missing-program", f"Cannot start {command.argv[0]}: {error.strerror}.") from None
    reader = threading.Thread(target=_relay, args=(process.stdout, transcript), daemon=True)
    reader.start()
    try:
        while not _ends_within(process, _CHECK_SECONDS):
            keep_going()
    finally:
        _stop(process)
        reader.join(_GRACE_SECONDS)
        transcript.event("exit", code=process.returncode, debug_lines_dropped=transcript.dropped)
    return process.returncode


def _relay(stream: IO[bytes], transcript: Transcript) -> None:
    with stream:
        for line in iter(lambda: stream.readline(_LONGEST_LINE), b""):
            transcript.output(line)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _stop(process: subprocess.Popen[bytes]) -> None:
    # SIGTERM first, so that the launcher takes its remote ranks along.
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            _ends_within(process, _GRACE_SECONDS)
