"""Saves the lead's log until its `done` event, while watching that all who take part stay."""

import threading

from fabricbench.collect.kubernetes.causes import gave_way
from fabricbench.collect.kubernetes.gather import raise_if_any_failed
from fabricbench.collect.kubernetes.job import Job
from fabricbench.collect.kubernetes.pods import Pod
from fabricbench.collect.store import RUN_LOG
from fabricbench.kinds.backend import HaltError
from fabricbench.results.parse import parse_bytes
from fabricbench.runner.transcript import MARKER
from fabricbench.units import format_duration

_LAUNCHED = f'{MARKER}{{"event": "launch"'.encode()
_DONE = f'{MARKER}{{"event": "done"'.encode()
# The runner enforces the time limit. This is for a runner that cannot.
_RUNNER_GRACE = 60
_LAST_LINES_SECONDS = 5
_EXPLANATION_SECONDS = 10


def has_launched(job: Job, lead: Pod) -> bool:
    return any(_LAUNCHED in line for line in job.api.log(lead.name, lead.main))


def follow(job: Job, pods: list[Pod]) -> None:
    """The first pod leads."""
    clock, lead, taking_part = job.clock, pods[0], {pod.index for pod in pods}
    began, launched_at = clock.now(), None

    def keep(line: bytes) -> bool:
        nonlocal launched_at
        job.store.append(RUN_LOG, line)
        if launched_at is None and _LAUNCHED in line:
            launched_at = clock.now()
        return _DONE in line

    stop = threading.Event()
    log = job.api.follow(lead, keep, stop)
    try:
        while not clock.wait([log], job.pause):
            clock.stop_if_due()
            job.refresh()
            current = job.pods.get(lead.index)
            # A lead that ended has said why in its log, which is about to be read to its end.
            if current and current.over and not current.disrupted and clock.wait([log], _LAST_LINES_SECONDS):
                break
            raise_if_any_failed(job, taking_part)
            if current and current.over:
                return
            _raise_if_late(job, began, launched_at)
    finally:
        stop.set()
    # The log may have been refused.
    log.result()
    if job.workload.is_a_guest and any(each.get("code") for each in parse_bytes(job.store.read(RUN_LOG)).named("exit")):
        # A launch that loses a rank fails at once, and the log may end before we have looked at the pods.
        job.refresh()
        if taken := job.preempted.intersection(pod.node for pod in pods):
            raise gave_way(min(taken))
    if b'"code": "node-lost"' in job.store.read(RUN_LOG):
        _explain_loss(job, taking_part - {lead.index})


def _raise_if_late(job: Job, began: float, launched_at: float | None) -> None:
    if launched_at is not None:
        job.progress.say("measuring")
        if job.clock.now() - launched_at > job.workload.measuring_limit + _RUNNER_GRACE:
            raise HaltError("timeout", "The run passed its time limit.", "Read the end of its log.", "fail")
    elif (waited := job.clock.now() - began) > job.workload.run.start_timeout:
        message = f"The pods had not all joined after {format_duration(waited)}."
        raise HaltError("peer-missing", message, "Check the cluster's DNS, and how long setup takes.")


def _explain_loss(job: Job, workers: set[int]) -> None:
    """The runner sees a peer go before Kubernetes knows why. A pre-emption should be called that."""
    deadline = job.clock.now() + _EXPLANATION_SECONDS
    while job.clock.now() < deadline:
        job.wait()
        raise_if_any_failed(job, workers)
