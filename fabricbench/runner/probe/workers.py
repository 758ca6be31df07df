"""A process for each GPU, so that all work at once, and one that hangs or crashes takes no other along."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any, Callable, Dict

Answer = Dict[str, Any]

_EXIT_SECONDS = 10


class Worker:
    """Calls the methods of an object that lives in a child. The parent must not have touched CUDA."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._pipe, theirs = Pipe()
        self.alive = True
        self._pid = os.fork()
        if not self._pid:
            try:
                self._pipe.close()
                _serve(make(), theirs)
            finally:
                os._exit(0)
        theirs.close()

    def ask(self, method: str, *args: object) -> None:
        with contextlib.suppress(OSError):  # The answer says that it died.
            self._pipe.send((method, args))

    def has_answered(self, seconds: float) -> bool:
        return self._pipe.poll(max(0, seconds))

    def answer(self, deadline: float) -> Answer:
        if not self.has_answered(deadline - time.monotonic()):
            self.kill()
            return {"error": "it did not answer in time"}
        try:
            answer: Answer = self._pipe.recv()
        except (EOFError, OSError):
            self.kill()
            return {"error": "its process died"}
        return answer

    def kill(self) -> None:
        self.alive = False
        os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """Waits for the GPU's memory to be freed, but not for a process that is stuck in the driver."""
        self.kill()
        self._pipe.close()
        deadline = time.monotonic() + _EXIT_SECONDS
        while not os.waitpid(self._pid, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.02)


def _serve(target: object, pipe: Connection) -> None:
    while True:
        method, args = pipe.recv()
        try:
            answer = getattr(target, method)(*args)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}".strip().partition("\n")[0]}
        pipe.send(answer)
