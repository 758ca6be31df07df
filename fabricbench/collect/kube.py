"""The few things that a collector asks of the Kubernetes API, as plain JSON."""

import contextlib
import json
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import certifi
import urllib3
import websocket
from kubernetes import client, config
from kubernetes.stream import ws_client

from fabricbench.collect.recorder import HaltError, stop_if_asked

Object = dict[str, Any]
_TIMEOUT = (10, 60)
_RETRY_SECONDS = 1


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


class ExecLostError(Exception):
    """A command's connection failed. That says nothing about the command."""


class Kube:
    def __init__(self, kubeconfig: str = "", context: str = "", patience: float = 120) -> None:
        """`kubeconfig` is JSON, a path, or empty for the usual one. `patience` is how long an outage may last."""
        self._configuration, self._patience = client.Configuration(), patience
        arguments = {"context": context or None, "client_configuration": self._configuration}
        if kubeconfig.startswith("{"):
            document = json.loads(kubeconfig)
            # The DNS endpoint has a public certificate. The library's two transports would look for roots apart.
            roots = os.environ.get("SSL_CERT_FILE") or certifi.where()
            document["clusters"][0]["cluster"].setdefault("certificate-authority", roots)
            config.load_kube_config_from_dict(document, **arguments)
        else:
            config.load_kube_config(kubeconfig or None, persist_config=False, **arguments)
        self._configuration.connection_pool_maxsize = 32
        self._configuration.retries = False
        self._client = client.ApiClient(self._configuration)

    def get(self, path: str, **query: str) -> Object:
        return self.request("GET", path, query=query)

    def items(self, path: str, **query: str) -> list[Object]:
        items: list[Object] = self.get(path, **query)["items"]
        return items

    def patch(self, path: str, body: Object) -> Object:
        return self.request("PATCH", path, body, content_type="application/merge-patch+json")

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                answer: Object = json.loads(self._open(method, path, body, query, content_type, _TIMEOUT).data)
                return answer
            except (RefusedError, urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
                if isinstance(error, RefusedError) and error.status < 500 and error.status != 429:
                    raise
                if time.monotonic() >= deadline:
                    next_step = "Check that the cluster exists, and your credentials and network."
                    message = f"The cluster did not answer for {self._patience:.0f} s."
                    raise HaltError("cluster-unreachable", message, next_step, evidence=str(error)) from None
            stop_if_asked()
            time.sleep(_RETRY_SECONDS)

    def log(self, pod: str, container: str, **query: str) -> Iterator[bytes]:
        """The lines of a container's log, for as long as the connection lasts. `pod` is the pod's path."""
        rest = b""
        with contextlib.suppress(RefusedError, urllib3.exceptions.HTTPError, client.ApiException, OSError):
            response = self._open("GET", f"{pod}/log", None, {"container": container, **query}, "", _TIMEOUT)
            for chunk in response.stream(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from (line + b"\n" for line in lines)

    def execute(
        self, pod: str, container: str, argv: list[str], stdin: str, seconds: float, abandon: Callable[[], bool]
    ) -> bytes:
        query = [("container", container), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
        _, url, headers, _, _ = self._client.param_serialize(
            "GET", f"{pod}/exec", query_params=query + [("command", word) for word in argv],
            auth_settings=["BearerToken"],
        )  # fmt: skip
        deadline, output = time.monotonic() + seconds, bytearray()
        try:
            channel = self._connect(url.replace("http", "ws", 1), headers, min(seconds, self._patience), abandon)
            with contextlib.closing(channel):
                channel.settimeout(_RETRY_SECONDS)
                channel.send_binary(b"\0" + stdin.encode() + b"\n")
                while time.monotonic() < deadline and not abandon():
                    with contextlib.suppress(websocket.WebSocketTimeoutException):
                        frame = channel.recv()
                        # The first byte names the stream: 1 and 2 are output, and 3 is the exit status.
                        if not frame or (frame[0] == 3 and len(frame) > 1):
                            return bytes(output)
                        output += frame[1:]
        except (websocket.WebSocketException, OSError) as error:
            raise ExecLostError(str(error)) from None
        raise ExecLostError("it did not end")

    def _connect(self, url: str, headers: Object, seconds: float, abandon: Callable[[], bool]) -> Any:
        """Outlasts a short outage. In a thread, because the library's handshake has no time limit."""
        deadline, outcomes = time.monotonic() + seconds, queue.SimpleQueue[Any]()

        def attempt() -> None:
            try:
                outcomes.put(ws_client.create_websocket(self._configuration, url, headers))
            except (websocket.WebSocketException, OSError) as error:
                outcomes.put(error)

        outcome: Any = TimeoutError("the connection was not answered")
        threading.Thread(target=attempt, daemon=True).start()
        while time.monotonic() < deadline and not abandon():
            with contextlib.suppress(queue.Empty):
                outcome = outcomes.get(timeout=_RETRY_SECONDS)
                if not isinstance(outcome, Exception):
                    return outcome
                if getattr(outcome, "status_code", 500) < 500:
                    break
                time.sleep(_RETRY_SECONDS)
                threading.Thread(target=attempt, daemon=True).start()
        raise outcome

    def _open(
        self,
        method: str,
        path: str,
        body: Object | None,
        query: dict[str, str] | None,
        content_type: str,
        timeout: tuple[int, int],
    ) -> Any:
        request = self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": content_type} if body is not None else {},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=timeout).response
        if response.status >= 400:
            text = response.data.decode(errors="replace")
            with contextlib.suppress(ValueError, KeyError):
                text = json.loads(text)["message"]
            raise RefusedError(response.status, text)
        return response
