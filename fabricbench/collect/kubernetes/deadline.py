"""A Job's `activeDeadlineSeconds`, by which Kubernetes itself takes the GPUs back."""

from collections.abc import Callable
from datetime import datetime

from fabricbench.collect.clock import Clock, Progress
from fabricbench.collect.kubernetes.api import Api
from fabricbench.collect.kubernetes.pods import Object, condition

# How long pods stand by with no collector. With their time to end, their GPUs are free within five minutes.
UNATTENDED_SECONDS = 280
_RENEWAL_SECONDS = 20
_DECISION_SECONDS = 10
_POLL_SECONDS = 0.2
_JOB_IS_DECIDED = ("FailureTarget", "Failed", "SuccessCriteriaMet", "Complete")
# Holds the program's own value while the deadline is moved. The collector that moved it may be killed.
_DECLARED = "fabricbench/declared-deadline"


class JobDeadline:
    def __init__(self, api: Api, job: str, clock: Clock, progress: Progress) -> None:
        self._api, self._job, self._clock, self._progress = api, job, clock, progress
        self._stop_renewing: Callable[[], None] | None = None
        self._busy_until = 0.0
        # Why the last renewal failed, if it did.
        self.trouble = ""

    def keep_ahead(self) -> None:
        """Holds it a few minutes away while this process lives, in one request however many pods there are."""
        self._stop_renewing = self._clock.every(_RENEWAL_SECONDS, self._renew)
        self._renew()

    def allow(self, seconds: int) -> None:
        """For work that goes on, and can still be collected, while nobody watches."""
        self._busy_until = self._clock.now() + seconds
        self._renew()

    def let_go(self) -> None:
        stop, self._stop_renewing = self._stop_renewing, None
        if stop:
            stop()

    def expire(self) -> None:
        self._move(self._api.job(self._job), 1)

    def put_back(self) -> None:
        """Once it can no longer matter, so that a refresh finds no drift."""
        limit = self._clock.now() + _DECISION_SECONDS
        while _is_moved(job := self._api.job(self._job)) and self._clock.now() <= limit:
            if any(condition(job, name) for name in _JOB_IS_DECIDED):
                self._patch(_declared(job), None)
                return
            self._clock.sleep(_POLL_SECONDS)

    def _renew(self) -> None:
        try:
            job, age = self._api.job(self._job), 0.0
            # A Job in a queue has not started. Its age goes by the cluster's clock, since ours may be wrong.
            if started := job["status"].get("startTime"):
                age = max(0, self._api.time() - datetime.fromisoformat(started).timestamp())
            seconds = int(age + max(0, self._busy_until - self._clock.now())) + UNATTENDED_SECONDS
            if self._stop_renewing:
                self._move(job, min(seconds, _declared(job) or seconds))
            self.trouble = ""
        except Exception as error:
            # Whatever it was, the next try may still be in time.
            self.trouble = str(error)[:400]
            self._progress.say("waiting to move the Job's deadline", f": {self.trouble}")

    def _move(self, job: Object, seconds: int) -> None:
        self._patch(seconds, str(_declared(job) or ""))

    def _patch(self, seconds: int | None, declared: str | None) -> None:
        patch = {"metadata": {"annotations": {_DECLARED: declared}}, "spec": {"activeDeadlineSeconds": seconds}}
        self._api.patch_job(self._job, patch)


def _is_moved(job: Object) -> bool:
    return _DECLARED in job["metadata"].get("annotations", {})


def _declared(job: Object) -> int | None:
    value = job["metadata"]["annotations"][_DECLARED] if _is_moved(job) else job["spec"].get("activeDeadlineSeconds")
    return int(value) if value else None
