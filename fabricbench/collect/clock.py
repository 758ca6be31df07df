"""Time, as a collector sees it. A test passes a clock of its own, in which a day takes no time."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent import futures
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fabricbench.deadlines import has_passed
from fabricbench.kinds.backend import HaltError

# `fabricbench run` creates the file that this names to stop collectors, which Pulumi's first Ctrl-C does not.
STOP_FILE_VARIABLE = "FABRICBENCH_STOP_FILE"
_REPEAT_SECONDS = 60
_LAST_TURN_SECONDS = 5


class Clock:
    # When Google deletes the run's nodes, if it does.
    deadline = ""

    def now(self) -> float:
        """For limits. It never jumps."""
        return time.monotonic()

    def time(self) -> float:
        """Since the epoch."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, work: Collection[futures.Future[Any]], seconds: float | None = None) -> bool:
        """Whether all of it was done within that time."""
        return not futures.wait(work, seconds).not_done

    def every(self, seconds: float, work: Callable[[], None]) -> Callable[[], None]:
        """Repeats it in the background, whatever the caller is waiting for. Returns what stops it."""
        stopped = threading.Event()

        def repeat() -> None:
            while not stopped.wait(seconds):
                work()

        def stop() -> None:
            stopped.set()
            thread.join(_LAST_TURN_SECONDS)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return stop

    def stop_if_due(self) -> None:
        stop_if_asked()
        self.stop_at_deadline()

    def stop_at_deadline(self) -> None:
        if self.deadline and has_passed(self.deadline, self.time()):
            message = f"The ttl ran out at {self.deadline}, before the run was over, and Google deletes its nodes."
            raise HaltError("ttl-expired", message, "Raise ttl, and run up again. No node is at fault.")


class Progress:
    """Tells the user a thing when it changes, and otherwise once a minute."""

    def __init__(self, run: str, clock: Clock) -> None:
        self._run, self._clock = run, clock
        self._said, self._said_at = "", 0.0

    def say(self, message: str, detail: str = "") -> None:
        if message != self._said or self._clock.now() - self._said_at > _REPEAT_SECONDS:
            self._said, self._said_at = message, self._clock.now()
            print(f"{self._run}: {message}{detail}", file=sys.stderr, flush=True)


def stop_if_asked() -> None:
    if (file := os.environ.get(STOP_FILE_VARIABLE)) and Path(file).exists():
        raise HaltError("interrupted", "The run was interrupted.", "Run it again.")


def timestamp(seconds: float | None = None) -> str:
    return datetime.fromtimestamp(seconds or time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def sortable_timestamp() -> str:
    """The present, as a run's id starts with it."""
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
