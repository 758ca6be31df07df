"""A Job's `activeDeadlineSeconds`, by which Kubernetes itself takes the GPUs back."""

import contextlib
from collections.abc import Callable
from datetime import datetime

from fabricbench.collect.clock import Clock
from fabricbench.collect.kubernetes.api import Api
from fabricbench.collect.kubernetes.connection import RefusedError
from fabricbench.collect.kubernetes.pods import Object, condition
from fabricbench.kinds.backend import HaltError
from fabricbench.kinds.workload import UNATTENDED_LIMIT

_RENEWAL_SECONDS = 20
_DECISION_SECONDS = 10
_POLL_SECONDS = 0.2
_JOB_IS_DECIDED = ("FailureTarget", "Failed", "SuccessCriteriaMet", "Complete")


class Deadline:
    def __init__(self, api: Api, job: str, clock: Clock) -> None:
        self._api, self._job, self._clock = api, job, clock
        # The Job's spec before the first move.
        self._declared: Object | None = None
        self.stop_renewing: Callable[[], None] = lambda: None

    def keep_ahead(self, longest: int) -> None:
        """Holds it a few minutes away while this process lives, in one request however many pods there are."""

        def try_again() -> None:
            # The collector's own requests meet the same trouble, and report it.
            with contextlib.suppress(HaltError, RefusedError):
                self._renew(longest)

        self._renew(longest)
        self.stop_renewing = self._clock.every(_RENEWAL_SECONDS, try_again)

    def expire(self) -> None:
        self._move(self._api.job(self._job), 1)

    def put_back(self) -> None:
        """Once it can no longer matter, so that a refresh finds no drift."""
        if self._declared is None:
            return
        limit = self._clock.now() + _DECISION_SECONDS
        while not _is_decided(self._api.job(self._job)):
            if self._clock.now() > limit:
                return
            self._clock.sleep(_POLL_SECONDS)
        self._patch(self._declared.get("activeDeadlineSeconds"))

    def _renew(self, longest: int) -> None:
        job, age = self._api.job(self._job), 0.0
        # A Job in a queue has not started. Its age goes by the cluster's clock, since ours may be wrong.
        if started := job["status"].get("startTime"):
            age = self._api.time() - datetime.fromisoformat(started).timestamp()
        self._move(job, min(max(0, int(age)) + UNATTENDED_LIMIT, longest))

    def _move(self, job: Object, seconds: int) -> None:
        self._declared = self._declared or job["spec"]
        self._patch(seconds)

    def _patch(self, seconds: int | None) -> None:
        self._api.patch_job(self._job, {"spec": {"activeDeadlineSeconds": seconds}})


def _is_decided(job: Object) -> bool:
    return any(condition(job, name) for name in _JOB_IS_DECIDED)
