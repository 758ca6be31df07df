"""Collects a benchmark that runs as a Job, be it ours or the Flux Operator's."""

import contextlib
import threading
import time

from fabricbench import plans
from fabricbench.collect import causes, inventory
from fabricbench.collect.assess import assess
from fabricbench.collect.gather import gather_all, gather_available, raise_if_any_failed
from fabricbench.collect.job import Job, Pod, host_of, in_parallel
from fabricbench.collect.kube import ExecLostError
from fabricbench.collect.recorder import RUN_LOG, HaltError, stop_if_asked
from fabricbench.health.verdicts import named
from fabricbench.placement import Requirement
from fabricbench.results.model import Finding, Host
from fabricbench.runner.plan import Order
from fabricbench.runner.transcript import MARKER
from fabricbench.units import format_duration

_LAUNCHED = f'{MARKER}{{"event": "launch"'.encode()
_DONE = f'{MARKER}{{"event": "done"'.encode()
# The runner enforces the time limit. This is for a runner that cannot.
_RUNNER_GRACE = 60
_WIND_DOWN = 30
_RECONNECT_SECONDS = 1


def collect_benchmark(job: Job, required: list[Requirement]) -> None:
    recorder = job.recorder
    directed = recorder.settings.is_directed(recorder.run)
    recorder.attempt(lambda: (_direct if directed else _observe)(job, required))
    recorder.attempt(job.end)
    # Pods that start by themselves put their GPU readings in the log.
    if readings := assess(recorder).named("gpus"):
        inventory.reject_for_gpus(recorder, inventory.record_gpus(recorder, readings, "before"))
    inventory.add_report_commands(recorder)


def _observe(job: Job, required: list[Requirement]) -> None:
    """The pods find each other and start by themselves, whether or not anyone is watching."""
    gather_all(job, job.recorder.settings.nodes_of(job.recorder.run))
    nodes, pods = job.nodes(required), [job.pods[index] for index in sorted(job.pods)]
    job.recorder.result.hosts = [host_of(nodes[pod.node]) for pod in pods if pod.node in nodes]
    _follow(job, pods)
    job.wait_until_over(_WIND_DOWN)


def _direct(job: Job, required: list[Requirement]) -> None:
    """The pods stand by, and are told which of them take part and in what order."""
    recorder, settings, run = job.recorder, job.recorder.settings, job.recorder.run
    wanted, began = settings.nodes_of(run), time.monotonic()
    turnout = gather_available(job, required, wanted)
    if not run.only_healthy_nodes:
        inventory.list_missing(recorder, turnout)
    enough = 2 if run.only_healthy_nodes else sum(pool.fewest_nodes for pool in settings.pools_of(run))
    fewest = run.nodes or min(wanted, enough)
    if len(turnout.ready) < fewest:
        raise _too_few(job, turnout.absent, len(turnout.ready), fewest, time.monotonic() - began)
    if len(turnout.ready) < wanted:
        absent = f" No pod started on {named(list(turnout.absent))}." if turnout.absent else ""
        message = f"It ran on {len(turnout.ready)} of {wanted} nodes.{absent}"
        recorder.result.findings.append(Finding(code="fewer-nodes", severity="warning", message=message))

    hosts = sorted((host_of(turnout.eligible[name]) for name in turnout.ready), key=_by_topology)
    recorder.result.hosts, pods = hosts, [turnout.ready[host.name] for host in hosts]
    before = inventory.read_gpus(job, pods, "before")
    launches = plans.launches_for(settings, run, len(pods))
    order = Order(hosts=[pod.ip for pod in pods], launches=launches, timeout=plans.measuring_limit(run))
    # A lead that an interrupted update already set going is only followed.
    if not any(_LAUNCHED in line for line in job.kube.log(pods[0].path, pods[0].main)):
        job.call(pods[0], "tell", order)
    _follow(job, pods)
    inventory.reject_for_gpus(recorder, before, inventory.read_gpus(job, pods, "after"))
    dismiss(job)


def dismiss(job: Job) -> None:
    """Lets pods that stand by complete. If some never started, only `Job.end` can finish the Job."""

    def tell(pod: Pod) -> None:
        with contextlib.suppress(ExecLostError):
            job.call(pod, "tell")

    job.refresh()
    if all(pod.ready for pod in job.pods.values()):
        in_parallel(tell, job.pods.values())
        job.wait_until_over(_WIND_DOWN)


def _by_topology(host: Host) -> tuple[str, ...]:
    return host.block, host.rack, host.physical_host, host.name


def _too_few(job: Job, absent: dict[str, tuple[str, str]], ready: int, fewest: int, waited: float) -> HaltError:
    message = f"{ready} nodes are usable, and the run needs {fewest}."
    if absent:
        name, (state, why) = next(iter(absent.items()))
        return HaltError(state, message, "Mend or free those nodes.", evidence=f"{name}: {why}")
    if job.recorder.run.only_healthy_nodes:
        return HaltError("too-few-healthy", message, "See the health check's result.")
    return causes.no_capacity(job, ready, fewest, waited)


def _follow(job: Job, pods: list[Pod]) -> None:
    """Saves the lead's log until its `done` event, while watching that all who take part stay."""
    run, lead = job.recorder.run, pods[0]
    stream = _LogStream(job, lead)
    began = time.monotonic()
    try:
        while not stream.done.wait(job.pause):
            stop_if_asked()
            job.refresh()
            # A lead that ended has said why in its log, which the stream is about to finish reading.
            current = job.pods.get(lead.index)
            if current and current.over and not current.disrupted and stream.done.wait(_WIND_DOWN / 6):
                break
            raise_if_any_failed(job, {pod.index for pod in pods})
            if current and current.over:
                return
            if stream.launched_at:
                job.recorder.say("measuring")
                if time.monotonic() - stream.launched_at > plans.measuring_limit(run) + _RUNNER_GRACE:
                    raise HaltError("timeout", "The run passed its time limit.", "Read the end of its log.", "fail")
            elif (waited := time.monotonic() - began) > run.start_timeout:
                message = f"The pods had not all joined after {format_duration(waited)}."
                raise HaltError("peer-missing", message, "Check the cluster's DNS, and how long setup takes.")
    finally:
        stream.stop()
    if b'"code": "node-lost"' in job.recorder.store.read(RUN_LOG):
        _explain_loss(job, pods)


def _explain_loss(job: Job, pods: list[Pod]) -> None:
    """The runner sees a peer go before Kubernetes knows why. A pre-emption should be called that."""
    deadline = time.monotonic() + _WIND_DOWN / 3
    while time.monotonic() < deadline:
        job.wait()
        raise_if_any_failed(job, {pod.index for pod in pods[1:]})


class _LogStream:
    """Follows a container's log into the run's folder, across dropped connections, with no line twice."""

    def __init__(self, job: Job, pod: Pod) -> None:
        self._job, self._pod = job, pod
        self._stopped = threading.Event()
        self.done = threading.Event()
        self.launched_at: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        newest = b""
        while not self._stopped.is_set():
            seen = newest
            for stamped in self._job.kube.log(self._pod.path, self._pod.main, follow="true", timestamps="true"):
                stamp, _, line = stamped.partition(b" ")
                if self._stopped.is_set():
                    return
                if stamp <= seen or not stamp[:1].isdigit():
                    continue
                newest = max(newest, stamp)
                self._job.recorder.store.append(RUN_LOG, line)
                if _LAUNCHED in line:
                    self.launched_at = self.launched_at or time.monotonic()
                if _DONE in line:
                    self.done.set()
                    return
            self._stopped.wait(_RECONNECT_SECONDS)
