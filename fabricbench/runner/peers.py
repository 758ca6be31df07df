"""How the pods of a run find each other with no API access.

Each worker holds one connection to the lead. Opening it says "ready", and either side sees at once when the
other is gone, so nobody polls and nobody holds a GPU for a run that is over.
"""

from __future__ import annotations

import contextlib
import json
import selectors
import socket
import time
from typing import Any

from .node import wait_for
from .transcript import RunnerError

_PORT = 2223
_HELLO_SECONDS = 10
_DNS_RETRY_SECONDS = 0.3


class Lead:
    def __init__(self, nodes: int, own: dict[str, Any]) -> None:
        self._nodes = nodes
        self._connections = selectors.DefaultSelector()
        self._peers = {0: own}

    def gather(self, seconds: float) -> list[dict[str, Any]]:
        """Every pod's greeting, in index order."""
        deadline = time.monotonic() + seconds
        with socket.create_server(("", _PORT), backlog=self._nodes) as server:
            while len(self._peers) < self._nodes:
                left = deadline - time.monotonic()
                if left <= 0:
                    absent = [index for index in range(self._nodes) if index not in self._peers]
                    raise RunnerError("peer-missing", f"Waited {seconds:.0f} s for pods {absent[:20]}.")
                server.settimeout(left)
                # Anything else that connects, such as a port scan, is dropped.
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                    self._greet(server.accept()[0])
        return [self._peers[index] for index in range(self._nodes)]

    def _greet(self, connection: socket.socket) -> None:
        connection.settimeout(_HELLO_SECONDS)
        with connection.makefile() as stream:
            hello = json.loads(stream.readline(1 << 16))
        if 0 < hello["index"] < self._nodes:
            self._peers[hello["index"]] = hello
            self._connections.register(_kept_alive(connection), selectors.EVENT_READ, hello["node"])

    def check(self) -> None:
        for key, _ in self._connections.select(0):
            raise RunnerError("node-lost", f"The pod on {key.data} went away during the run.")


def follow(lead: str, own: dict[str, Any], seconds: float) -> None:
    """Joins the lead, and returns when it has gone."""
    joined = []

    def connected() -> bool:
        # The lead's name resolves only once its pod has an address.
        with contextlib.suppress(OSError):
            joined.append(socket.create_connection((lead, _PORT), _HELLO_SECONDS))
        return bool(joined)

    wait_for(connected, seconds, "peer-missing", f"the lead, {lead}", _DNS_RETRY_SECONDS)
    with _kept_alive(joined[0]) as connection, contextlib.suppress(OSError):
        connection.sendall(json.dumps(own).encode() + b"\n")
        connection.settimeout(None)
        connection.recv(1)


def _kept_alive(connection: socket.socket) -> socket.socket:
    """A node that loses power closes nothing. This notices within about a minute."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 20), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 8)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection
