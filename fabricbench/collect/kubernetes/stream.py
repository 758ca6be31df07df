"""Reads one command's websocket to its end, and tells a silent command from a dead connection."""

import contextlib
import json
import time
from collections.abc import Callable
from concurrent.futures import Future

import websocket
from websocket import ABNF

# As in Kubernetes' own client. The pings also keep a proxy from cutting an idle stream.
PING_SECONDS = 5.0
SILENCE_SECONDS = 61.0
_LOOK_SECONDS = 0.5
# A frame's first byte names its stream.
_STDIN, _STATUS = b"\0", b"\3"


class ExecLostError(Exception):
    """A command's connection failed. That says nothing about the command."""

    def __init__(self, why: str, output: bytes = b"") -> None:
        super().__init__(why)
        self.output = output


class ExecRefusedError(ExecLostError):
    """The server will not run it, however often it is asked."""


class ExecOverdueError(ExecLostError):
    """The connection was alive throughout, and the command did not end."""


def converse(channel: websocket.WebSocket, stdin: str, seconds: float, abandon: Callable[[], bool]) -> bytes:
    """The command's output, whatever its exit code."""
    began = heard = pinged = time.monotonic()
    output = bytearray()
    try:
        channel.settimeout(_LOOK_SECONDS)
        channel.send_binary(_STDIN + stdin.encode() + b"\n")
        while not abandon():
            now = time.monotonic()
            if now - heard > SILENCE_SECONDS:
                raise ConnectionError("the connection fell silent")
            if now - began > seconds:
                is_alive = now - heard < 2 * PING_SECONDS
                raise (ExecOverdueError if is_alive else ExecLostError)("it did not end", bytes(output))
            if now - pinged > PING_SECONDS:
                channel.ping()
                pinged = now
            with contextlib.suppress(websocket.WebSocketTimeoutException):
                kind, frame = channel.recv_data(control_frame=True)
                heard = time.monotonic()
                if kind == ABNF.OPCODE_CLOSE:
                    raise ConnectionError("the connection was closed before the command ended")
                if kind == ABNF.OPCODE_BINARY and frame[:1] != _STATUS:
                    output += frame[1:]
                elif kind == ABNF.OPCODE_BINARY and frame[1:]:
                    _raise_unless_it_ran(frame[1:])
                    return bytes(output)
    except (websocket.WebSocketException, OSError) as error:
        raise ExecLostError(str(error), bytes(output)) from None
    finally:
        # `close` would wait for an answer, and there may be nobody to give one.
        channel.shutdown()
    raise ExecLostError("it was no longer needed", bytes(output))


def output_of(call: Future[bytes]) -> bytes:
    """Of a command whose connection failed, the whole lines that came before that."""
    try:
        return call.result()
    except ExecLostError as error:
        return error.output[: error.output.rfind(b"\n") + 1]


def _raise_unless_it_ran(text: bytes) -> None:
    status = json.loads(text)
    if status.get("status") != "Success" and status.get("reason") != "NonZeroExitCode":
        raise ConnectionError(status.get("message", "the command could not be started"))
