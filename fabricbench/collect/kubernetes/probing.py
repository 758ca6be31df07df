"""Runs one pass of the GPU probe in each of a Job's pods, all at once."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from fabricbench.collect.kubernetes.job import Job
from fabricbench.collect.kubernetes.pods import Pod
from fabricbench.collect.kubernetes.stream import ExecOverdueError, output_of
from fabricbench.collect.store import RUN_LOG
from fabricbench.results.parse import parse_bytes
from fabricbench.runner.plan import Launch, Order
from fabricbench.runner.probe.program import bootstrap
from fabricbench.runner.transcript import MARKER
from fabricbench.units import count, format_duration

_LAST_EVENT = f'{MARKER}{{"event": "probed"'.encode()


def probe_all(job: Job, pods: Sequence[Pod], launch: Launch, seconds: int, unanswered: dict[str, str]) -> bytes:
    """Notes in `unanswered` why a node's pass did not come to its end."""
    job.progress.say(f"probing {count(len(pods), 'node')}")
    python, *options = launch["argv"]
    order = Order(hosts=[], launches=[{**launch, "argv": [python, "-c", bootstrap(), *options]}], timeout=seconds)
    nodes: set[str] = {pod.node for pod in pods}
    lost: set[str] = set()
    stopped: set[str] = set()
    calls = {pod.node: job.call(pod, "probe", order, seconds, partial(stopped.__contains__, pod.node)) for pod in pods}
    try:
        while not job.clock.wait(calls.values(), job.pause):
            job.clock.stop_if_due()
            job.refresh()
            lost |= nodes - {pod.node for pod in job.pods.values() if pod.ready}
            stopped |= lost
    finally:
        stopped |= nodes
        job.clock.wait(calls.values())
        output = b"".join(map(output_of, calls.values()))
        job.store.append(RUN_LOG, output)
    for node, call in calls.items():
        unanswered.pop(node, None)
        if _LAST_EVENT not in output_of(call):
            unanswered[node] = "its pod went away" if node in lost else _why_unanswered(call, seconds)
    return output


def _why_unanswered(call: Future[bytes], seconds: int) -> str:
    if isinstance(error := call.exception(), ExecOverdueError):
        return f"the probe did not end within {format_duration(seconds)}"
    if error:
        return f"the connection to its pod failed: {error}"
    if errors := parse_bytes(call.result()).named("error"):
        return str(errors[-1]["message"])
    return "the probe ended early. See run.log"
