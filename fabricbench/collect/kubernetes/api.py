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

from kubernetes import client

from fabricbench.collect.kubernetes.connection import (
    CONNECTION_ERRORS,
    RETRY_SECONDS,
    TIMEOUT,
    Connection,
    RefusedError,
)
from fabricbench.collect.kubernetes.pods import Object, Pod
from fabricbench.collect.kubernetes.stream import ExecLostError, ExecRefusedError
from fabricbench.hardware.pools import MAX_NODES
from fabricbench.kinds.backend import HaltError
from fabricbench.runner.plan import RUNNER, Order

_MERGE = "application/merge-patch+json"
_KUEUE = "kueue.x-k8s.io"
_SAFE_TO_REPEAT = ("clear", "gpus")
_REPEAT_SECONDS = 20
# Short, since the log of a dead node never comes.
_LOG_PATIENCE = 5


class Api:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection, self._ask, self._namespace = connection, connection.ask, namespace
        self._core, self._batch = client.CoreV1Api(connection.client), client.BatchV1Api(connection.client)
        self._short_calls = ThreadPoolExecutor(32)
        # The launches of a round, and the probes of a pass, must all run at once.
        self._long_calls = ThreadPoolExecutor(MAX_NODES)

    def job(self, name: str) -> Object:
        return self._ask(self._batch.read_namespaced_job, name, self._namespace)

    def patch_job(self, name: str, patch: Object) -> Object:
        return self._ask(self._batch.patch_namespaced_job, name, self._namespace, patch, _content_type=_MERGE)

    def delete_job(self, name: str) -> None:
        self._ask(self._batch.delete_namespaced_job, name, self._namespace, propagation_policy="Background")

    def pods(self, selector: str) -> list[Object]:
        return _items(self._ask(self._core.list_namespaced_pod, self._namespace, label_selector=selector))

    def running_pods_anywhere(self) -> list[Object]:
        running = "status.phase!=Succeeded,status.phase!=Failed"
        return _items(self._ask(self._core.list_pod_for_all_namespaces, field_selector=running))

    def events(self) -> list[Object]:
        return _items(self._ask(self._core.list_namespaced_event, self._namespace))

    def nodes(self, selector: str) -> list[Object]:
        return _items(self._ask(self._core.list_node, label_selector=selector))

    def node(self, name: str) -> Object:
        return self._ask(self._core.read_node, name)

    def patch_node(self, name: str, patch: Object) -> None:
        self._ask(self._core.patch_node, name, patch, _content_type=_MERGE)

    def workloads(self, job_uid: str) -> list[Object]:
        """Kueue's record of a Job."""
        custom, selector = client.CustomObjectsApi(self._connection.client), f"{_KUEUE}/job-uid={job_uid}"
        listing = custom.list_namespaced_custom_object
        return _items(self._ask(listing, _KUEUE, "v1beta2", self._namespace, "workloads", label_selector=selector))

    def log(self, pod: str, container: str, **options: Any) -> Iterator[bytes]:
        """Its whole lines, for as long as the connection lasts. None of a container that has no log, or no node."""
        options |= {"container": container, "_preload_content": False, "_request_timeout": TIMEOUT}
        read = partial(self._core.read_namespaced_pod_log, pod, self._namespace, **options)
        try:
            with contextlib.suppress(HaltError, *CONNECTION_ERRORS):
                yield from (line for line in self._connection.persist(read, _LOG_PATIENCE) if line.endswith(b"\n"))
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


def _items(listing: Object) -> list[Object]:
    return list(listing["items"])
