"""All that a collector asks of the Kubernetes API. A test passes a cluster of its own in its place."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic.alias_generators import to_camel

from fabricbench.collect.kubernetes.connection import CONNECTION_ERRORS, RETRY_SECONDS, Connection, RefusedError
from fabricbench.collect.kubernetes.pods import Object, Pod
from fabricbench.collect.kubernetes.stream import ExecLostError, ExecRefusedError
from fabricbench.hardware.labels import KUEUE, KUEUE_API
from fabricbench.hardware.pools import MAX_NODES
from fabricbench.kinds.backend import HaltError
from fabricbench.runner.plan import RUNNER, Order

_SAFE_TO_REPEAT = ("clear", "gpus")
_REPEAT_SECONDS = 20
# Short, since the log of a dead node never comes.
_LOG_PATIENCE = 5


class Api:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection, self._namespace = connection, namespace
        self._core, self._jobs = f"/api/v1/namespaces/{namespace}", f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self._short_calls = ThreadPoolExecutor(32)
        # The launches of a round, and the probes of a pass, must all run at once.
        self._long_calls = ThreadPoolExecutor(MAX_NODES)

    def time(self) -> float:
        return self._connection.server_time()

    def job(self, name: str) -> Object:
        return self._connection.get(f"{self._jobs}/{name}")

    def patch_job(self, name: str, patch: Object) -> Object:
        return self._connection.patch(f"{self._jobs}/{name}", patch)

    def delete_job(self, name: str) -> None:
        self._connection.request("DELETE", f"{self._jobs}/{name}", query={"propagationPolicy": "Background"})

    def pods(self, selector: str) -> list[Object]:
        return self._connection.items(f"{self._core}/pods", labelSelector=selector)

    def running_pods_anywhere(self) -> list[Object]:
        return self._connection.items("/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed")

    def events(self) -> list[Object]:
        return self._connection.items(f"{self._core}/events")

    def nodes(self, selector: str) -> list[Object]:
        return self._connection.items("/api/v1/nodes", labelSelector=selector)

    def node(self, name: str) -> Object:
        return self._connection.get(f"/api/v1/nodes/{name}")

    def patch_node(self, name: str, patch: Object) -> None:
        self._connection.patch(f"/api/v1/nodes/{name}", patch)

    def workloads(self, job_uid: str) -> list[Object]:
        """Kueue's record of a Job."""
        path = f"/apis/{KUEUE_API}/namespaces/{self._namespace}/workloads"
        return self._connection.items(path, labelSelector=f"{KUEUE}/job-uid={job_uid}")

    def log(self, pod: str, container: str, **options: Any) -> Iterator[bytes]:
        """Its whole lines, for as long as the connection lasts. None of a container that has no log, or no node."""
        query = {"container": container} | {to_camel(key): value for key, value in options.items()}
        lines = self._connection.lines(f"{self._core}/pods/{pod}/log", query, _LOG_PATIENCE)
        try:
            with contextlib.suppress(HaltError, *CONNECTION_ERRORS):
                yield from (line for line in lines if line.endswith(b"\n"))
        except RefusedError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                next_step = "Get the right to pods/log in the stack's namespace."
                raise HaltError(
                    "logs-refused", "A pod's log may not be read.", next_step, evidence=str(error)
                ) from None

    def follow(self, pod: Pod, is_last: Callable[[bytes], bool], stop: threading.Event) -> Future[None]:
        """Hands over each line of a pod's log once, across dropped connections. Done when one `is_last`."""
        done = Future[None]()

        def read() -> None:
            try:
                if any(map(is_last, self._each_line_once(pod, stop))):
                    done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return done

    def _each_line_once(self, pod: Pod, stop: threading.Event) -> Iterator[bytes]:
        newest = b""
        while not stop.is_set():
            seen = newest
            for stamped in self.log(pod.name, pod.main, follow=True, timestamps=True):
                stamp, _, line = stamped.partition(b" ")
                if stop.is_set():
                    return
                if stamp > seen and stamp[:1].isdigit():
                    newest = max(newest, stamp)
                    yield line
            stop.wait(RETRY_SECONDS)

    def call(
        self, pod: Pod, command: str, order: Order | None, seconds: float, abandon: Callable[[], bool]
    ) -> Future[bytes]:
        """Runs one of the runner's commands in a pod that stands by. It may end in ExecLostError."""
        threads = self._long_calls if command in ("launch", "probe") else self._short_calls
        once = partial(self._connection.execute, pod.path, pod.main, [*RUNNER, command], json.dumps(order), seconds)
        if command in _SAFE_TO_REPEAT:
            return threads.submit(_repeated, partial(once, abandon))
        return threads.submit(once, abandon)


def _repeated(execute: Callable[[], bytes]) -> bytes:
    deadline = time.monotonic() + _REPEAT_SECONDS
    while True:
        try:
            return execute()
        except ExecLostError as error:
            if isinstance(error, ExecRefusedError) or time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
