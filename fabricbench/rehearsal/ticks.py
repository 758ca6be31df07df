"""Starts a scheduled run's tick by hand, and fetches its result, with the commands that the stack gives its users."""

import base64
import io
import json
import time
from collections.abc import Callable

from fabricbench.errors import EnvironmentFailedError
from fabricbench.rehearsal.sandbox import Sandbox
from fabricbench.results.files import read_result
from fabricbench.results.model import Result

_SECONDS = 600


class Ticks:
    def __init__(self, sandbox: Sandbox, run: str) -> None:
        self._sandbox, self._commands = sandbox, sandbox.outputs()["ticks"][run]
        self._kubectl = self._commands["start"].partition(" create ")[0]

    def start(self) -> str:
        """Returns its Job."""
        return self._shell(f"{self._commands['start']} --output name").strip()

    def log_of(self, job: str) -> str:
        """Once it is over."""
        deadline = time.monotonic() + _SECONDS
        while not self._is_over(job):
            if time.monotonic() > deadline:
                raise EnvironmentFailedError(f"The tick did not end:\n{self._shell(f'{self._kubectl} describe pods')}")
            time.sleep(1)
        # A container that never started has no log, and kubectl would then show none.
        return self._shell(f"for name in install collector; do {self._kubectl} logs {job} -c $name; done; true")

    def latest(self) -> Result | None:
        packed = base64.b64decode(self._shell(self._commands["latest"].partition(" | ")[0]))
        return read_result(io.BytesIO(packed), "the tick's result") if packed else None

    def _is_over(self, job: str) -> bool:
        status = json.loads(self._shell(f"{self._kubectl} get {job} --output json"))["status"]
        return bool(status.get("succeeded") or status.get("failed"))

    def _shell(self, command: str) -> str:
        if (done := self._sandbox.run("sh", "-c", command)).returncode:
            raise EnvironmentFailedError(f"{command} failed:\n{done.stdout}")
        return done.stdout


def tick_once(sandbox: Sandbox, run: str, say: Callable[[str], None]) -> Result:
    ticks = Ticks(sandbox, run)
    say(f"kubectl create job --from=cronjob/{run}")
    log = ticks.log_of(ticks.start())
    if not (result := ticks.latest()):
        raise EnvironmentFailedError(f"The tick of {run} gave no verdict:\n{log[-3000:]}")
    say(f"  {run}: {result.verdict}")
    return result
