"""`fabricbench run`, which goes up and then destroys whatever happened in between, and `recover`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fabricbench.cli.pulumi_cli import PulumiCli
from fabricbench.collect.clock import STOP_FILE_VARIABLE
from fabricbench.costs import reservation_notices
from fabricbench.errors import BadInputError, EnvironmentFailedError
from fabricbench.project import Stack
from fabricbench.recovery import adopt_pending, forget_deleted
from fabricbench.results.model import Verdict
from fabricbench.results.signatures import Signature, signature_of
from fabricbench.settings import Settings, read_stack_file, validate
from fabricbench.v1.copies import flags_for_up

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def recover_stack(stack: Stack) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pulumi = _Pulumi(stack, Path(scratch))
        pulumi.recover(_settings(pulumi).project)


def _settings(pulumi: PulumiCli) -> Settings:
    # The file serves unless it has secrets, and so a mistake in it is reported before the stack is made.
    if pulumi.stack.secret_paths():
        return pulumi.settings()
    config, _ = read_stack_file(pulumi.stack.file)
    config.setdefault("gcp:project", os.environ.get("GOOGLE_PROJECT"))
    return validate(config, pulumi.stack.name, program=pulumi.stack.program)


def run_stack(stack: Stack, destroy_existing: bool, keep_on_reject: bool) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        pulumi = _Pulumi(stack, Path(scratch))
        if stack.secret_paths():
            # Only a stack that exists can decrypt them.
            pulumi.ask("stack", "select", "--create")
        settings = _settings(pulumi)
        if settings.only_ticks:
            raise BadInputError("Every run has a schedule, and run would destroy it before a tick. Use pulumi up.")
        pulumi.ask("stack", "select", "--create")
        if (held := pulumi.resource_count()) and not destroy_existing:
            raise BadInputError(
                f"Stack {stack.full_name} already holds {held} resources, and run would destroy them. "
                "Use pulumi up to keep them, or pass --destroy-existing."
            )
        earlier = pulumi.runs()
        with pulumi.stoppable():
            runs: dict[str, Any] = {}
            try:
                status, cause = pulumi.stream("up", "--yes", *flags_for_up(stack.program))
                runs = pulumi.runs()
            finally:
                if not _kept_for_rejects(runs, keep_on_reject, stack, settings):
                    _destroy(pulumi, stack, settings.project)
                    _say("\n".join(["Destroyed.", *reservation_notices(settings)]))
    # A failed update keeps the outputs of the one before it. So does a new `ttl`, and then the gate refuses them again.
    are_current = not status or runs != earlier or pulumi.failed_at_the_gate
    verdicts = {run["verdict"] for run in runs.values()} if are_current else set()
    if verdicts - {"pass"} or (verdicts and not status):
        verdict: Verdict = "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"
        _say(f"Verdict: {verdict}.")
        return verdict
    if pulumi.stopped:
        raise KeyboardInterrupt
    why = f"{cause.cause} {cause.next_step}" if cause else "Its errors are above." if status else "It has no runs."
    what = "The update gave no verdict." if pulumi.got_past_preview else "The preview failed, so nothing was bought."
    raise EnvironmentFailedError(f"{what} {why}")


def _kept_for_rejects(runs: dict[str, Any], keep_on_reject: bool, stack: Stack, settings: Settings) -> bool:
    if not (rejected := sorted({node for run in runs.values() for node in run["rejectedNodes"]})):
        return False
    said = f"Rejected: {', '.join(rejected)}. A host can be reported to Google only while its VM is alive."
    if keep_on_reject:
        _say(f"{said}\nThe cluster is kept, and bills until: pulumi destroy -s {stack.full_name}")
        if settings.ttl:
            _say("Its GPU nodes still go at the deadline above, unless you set a new ttl and run pulumi up.")
    else:
        _say(f"{said}\nDestroying now. The nodes' identities stay in the results. --keep-on-reject would keep the VMs.")
    return keep_on_reject


def _destroy(pulumi: "_Pulumi", stack: Stack, project: str | None) -> None:
    if pulumi.was_killed:
        pulumi.recover(project)
    status, cause = pulumi.stream("destroy", "--yes")
    if status:
        # In case it was only the preview that failed.
        status, cause = pulumi.stream("destroy", "--yes", "--skip-preview")
    if status:
        advice = f" {cause.cause} {cause.next_step}" if cause else ""
        raise EnvironmentFailedError(
            f"Destroy failed twice, so resources may STILL BE BILLING.{advice} "
            f"Then run: pulumi destroy -s {stack.full_name}"
        )


def _say(text: str) -> None:
    # A closed terminal must not stop the teardown.
    with contextlib.suppress(OSError):
        print(text, flush=True)


class _Pulumi(PulumiCli):
    """Updates that a signal can stop."""

    def __init__(self, stack: Stack, scratch: Path) -> None:
        self._stop_file, self._state_file = scratch / "stop", scratch / "state.json"
        super().__init__(stack, {STOP_FILE_VARIABLE: str(self._stop_file)})
        self._update: subprocess.Popen[str] | None = None
        self.stopped = self.was_killed = self.got_past_preview = self.failed_at_the_gate = False

    def resource_count(self) -> int:
        deployment = json.loads(self.ask("stack", "export")).get("deployment") or {}
        held = [each for each in deployment.get("resources") or () if not each["type"].startswith("pulumi:")]
        return len(held) + len(deployment.get("pending_operations") or ())

    def recover(self, project: str | None) -> None:
        # Some backends count it an error that there is no lock to clear.
        self.stream("cancel", "--yes")
        exported = self.ask("stack", "export", "--disable-integrity-checking")
        state = json.loads(exported)
        if not (state.get("deployment") or {}).get("resources"):
            return
        adopted = adopt_pending(state["deployment"], project or "")
        forget_deleted(state["deployment"])
        if state != json.loads(exported):
            self._state_file.write_text(json.dumps(state))
            self.ask("stack", "import", "--file", str(self._state_file), "--disable-integrity-checking")
            _say("\n".join(f"Now in the state: {id_}" for id_ in adopted))

    def runs(self) -> dict[str, Any]:
        runs: dict[str, Any] = self.outputs().get("runs", {})
        return runs

    def stream(self, *arguments: str) -> tuple[int, Signature | None]:
        """The exit status, and the first known cause among its errors."""
        cause, failing = None, False
        with self.start(*arguments, stderr=subprocess.STDOUT) as process:
            if arguments[0] == "up":
                self._update = process
            assert process.stdout
            for line in process.stdout:
                _say(line.rstrip())
                self.got_past_preview |= line.startswith("Updating (")
                self.failed_at_the_gate |= "VerdictError:" in line
                failing |= "error:" in line
                if failing and (signature := signature_of(line)) and not signature.general:
                    cause = cause or signature
        self._update = None
        self.was_killed |= process.returncode < 0
        return process.returncode, cause

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            first, self.stopped = not self.stopped, True
            self._stop_file.touch()
            if first and self._update:
                self._update.send_signal(signal.SIGINT)
            with contextlib.suppress(OSError):
                os.write(
                    sys.stderr.fileno(), b"Stopping. What is being created will finish, and then all is destroyed.\n"
                )

        before = [signal.signal(number, stop) for number in _STOPPING_SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(_STOPPING_SIGNALS, before, strict=True):
                signal.signal(number, handler)
