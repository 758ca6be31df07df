"""A connection to an API server that outlasts a short outage, and credentials that expire."""

import contextlib
import json
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import certifi
import urllib3
import websocket
from kubernetes import client, config
from kubernetes.stream import ws_client
from ruamel.yaml import YAML

from fabricbench.collect.clock import stop_if_asked
from fabricbench.collect.kubernetes.pods import Object
from fabricbench.collect.kubernetes.stream import ExecLostError, ExecRefusedError, converse
from fabricbench.kinds.backend import HaltError

# To connect, and between two bytes.
TIMEOUT = (10, 60)
CONNECTION_ERRORS = (client.ApiException, urllib3.exceptions.HTTPError, websocket.WebSocketException, OSError)
RETRY_SECONDS = 1.0
# In place of a kubeconfig: the service account of the pod that this runs in.
IN_CLUSTER = "(in cluster)"
_LONGEST_RETRY_AFTER = 30


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


@contextlib.contextmanager
def ignoring(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.status not in statuses:
            raise


class Connection:
    def __init__(self, kubeconfig: str = "", context: str = "", patience: float = 120) -> None:
        """`kubeconfig` is the text of one, a path, or empty for the usual one. An outage may last `patience`."""
        self._kubeconfig, self._context, self._patience = kubeconfig, context, patience
        self._configuration = client.Configuration()
        self._logging_in, self._logged_in = threading.Lock(), 0.0
        self._log_in()
        self._configuration.connection_pool_maxsize = 32
        self._configuration.retries = False
        self.client = client.ApiClient(self._configuration)

    def get(self, path: str, **query: str) -> Object:
        return self.request("GET", path, query=query)

    def find(self, path: str) -> Object:
        """Empty if there is none."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return self.get(path)
        return {}

    def items(self, path: str, **query: str) -> list[Object]:
        return list(self.get(path, **query)["items"])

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
        """By path and in plain JSON. The client's typed APIs are slow to load, and its models slow for 2,048 pods."""
        send = partial(self._send, method, path, body, query or {}, content_type)
        answer: Object = self.persist(lambda: json.loads(send().data), self._patience)
        return answer

    def lines(self, path: str, query: dict[str, Any], seconds: float) -> Iterator[bytes]:
        """An answer as it comes. Only its start is tried again, for that long."""
        yield from self.persist(partial(self._send, "GET", path, None, query, ""), seconds)

    def server_time(self) -> float:
        """Since the epoch, to the second."""
        response = self.persist(partial(self._send, "GET", "/version", None, {}, ""), self._patience)
        response.drain_conn()
        return parsedate_to_datetime(response.headers["Date"]).timestamp()

    def ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Object:
        """Calls one of the client's typed methods, as older copies of `stacks/` do. The answer stays plain JSON."""

        def attempt() -> Object:
            response = method(*arguments, **options, _preload_content=False, _request_timeout=TIMEOUT)
            return dict(json.loads(response.data))

        answer: Object = self.persist(attempt, self._patience)
        return answer

    def persist(self, attempt: Callable[[], Any], seconds: float) -> Any:
        """Tries for that long, unless the server refuses for good."""
        deadline = time.monotonic() + seconds
        while True:
            began = time.monotonic()
            try:
                return attempt()
            except CONNECTION_ERRORS as error:
                pause = self._prepare_to_retry(error, began)
                if time.monotonic() >= deadline:
                    what = "refused the credentials" if _status(error) == HTTPStatus.UNAUTHORIZED else "did not answer"
                    next_step = "Check that the cluster exists, and your credentials and network."
                    message = f"The cluster {what} for {seconds:.0f} s."
                    raise HaltError("cluster-unreachable", message, next_step, evidence=str(error)) from None
            stop_if_asked()
            time.sleep(pause)

    def execute(
        self, pod: str, container: str, argv: list[str], stdin: str, seconds: float, abandon: Callable[[], bool]
    ) -> bytes:
        """`pod` is the pod's path. The library's own `stream` has no time limit, and is not for threads."""
        query = [("container", container), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
        query += [("command", word) for word in argv]
        patience = min(seconds, self._patience)
        deadline = time.monotonic() + patience
        try:
            channel = self.persist(lambda: self._shake_hands(f"{pod}/exec", query, deadline, abandon), patience)
        except RefusedError as error:
            raise ExecRefusedError(str(error)) from None
        except HaltError as halt:
            raise ExecLostError(halt.finding.evidence or str(halt)) from None
        return converse(channel, stdin, seconds, abandon)

    def _send(
        self, method: str, path: str, body: Object | None, query: dict[str, Any], content_type: str
    ) -> urllib3.BaseHTTPResponse:
        request = self.client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={} if body is None else {"Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response: urllib3.BaseHTTPResponse = self.client.call_api(*request, _request_timeout=TIMEOUT).response
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise client.ApiException(http_resp=response)
        return response

    def _shake_hands(
        self, path: str, query: list[tuple[str, str]], deadline: float, abandon: Callable[[], bool]
    ) -> websocket.WebSocket:
        """In a thread, because the library's handshake has no time limit."""
        _, url, headers, _, _ = self.client.param_serialize(
            "GET", path, query_params=query, auth_settings=["BearerToken"]
        )
        outcomes = queue.SimpleQueue[websocket.WebSocket | Exception]()

        def attempt() -> None:
            try:
                outcomes.put(ws_client.create_websocket(self._configuration, url.replace("http", "ws", 1), headers))
            except Exception as error:
                outcomes.put(error)

        threading.Thread(target=attempt, daemon=True).start()
        deadline = min(deadline, time.monotonic() + TIMEOUT[1])
        while not abandon():
            with contextlib.suppress(queue.Empty):
                if isinstance(outcome := outcomes.get(timeout=RETRY_SECONDS), Exception):
                    raise outcome
                return outcome
            if time.monotonic() >= deadline:
                raise TimeoutError("the connection was not answered")
        raise ExecLostError("it was no longer needed")

    def _prepare_to_retry(self, error: Exception, began: float) -> float:
        """Returns the seconds to wait first. Raises if another try cannot do better."""
        status = _status(error)
        if status == HTTPStatus.UNAUTHORIZED:
            # The library renews a token only by the clock. One renewal serves all who were refused before it.
            with self._logging_in:
                if self._logged_in < began:
                    self._log_in()
        elif status == HTTPStatus.TOO_MANY_REQUESTS:
            headers = getattr(error, "headers", None) or getattr(error, "resp_headers", None) or {}
            if (asked := headers.get("retry-after", "")).isdecimal():
                return max(RETRY_SECONDS, min(int(asked), _LONGEST_RETRY_AFTER))
        elif status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise RefusedError(status, _message(error)) from None
        return RETRY_SECONDS

    def _log_in(self) -> None:
        kubeconfig = self._kubeconfig
        arguments = {"context": self._context or None, "client_configuration": self._configuration}
        if kubeconfig == IN_CLUSTER:
            config.load_incluster_config(self._configuration)
        elif kubeconfig.startswith("{") or "\n" in kubeconfig:
            document = YAML(typ="safe", pure=True).load(kubeconfig)
            # The DNS endpoint has a public certificate. The library's two transports would look for roots apart.
            roots = os.environ.get("SSL_CERT_FILE") or certifi.where()
            for entry in document["clusters"]:
                entry["cluster"].setdefault("certificate-authority", roots)
            config.load_kube_config_from_dict(document, **arguments)
        else:
            config.load_kube_config(kubeconfig or None, persist_config=False, **arguments)
        self._logged_in = time.monotonic()


def _status(error: Exception) -> int:
    """The client and the websocket name it differently, and a broken connection has none."""
    return getattr(error, "status", None) or getattr(error, "status_code", None) or HTTPStatus.INTERNAL_SERVER_ERROR


def _message(error: Exception) -> str:
    body = getattr(error, "body", None) or getattr(error, "resp_body", None) or ""
    with contextlib.suppress(TypeError, ValueError, KeyError):
        return str(json.loads(body)["message"])
    return str(body)
