"""A blocking WebSocket client. The host's egress gate authorizes each connection and frame."""

import json
from typing import Self

from wit.imports.chanbox.connector_v1 import websocket
from wit.imports.chanbox.connector_v1.websocket import CloseFrame as CloseFrame

from ._wire import to_milliseconds, validate_str
from .errors import call_host


class Heartbeat:
    """A pong, or a ping to which the host has already replied."""


class Socket:
    """A connection to a URL that a `WEBSOCKET` rule allows. Exiting its `with` block aborts the connection."""

    def __init__(self, url: str) -> None:
        self._socket = call_host(websocket.connect, validate_str(url))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.__exit__(None, None, None)

    def send(self, frame: object) -> None:
        """Sends `frame` as JSON. It must match one of the rule's `frames`."""
        call_host(self._socket.send, json.dumps(frame))

    def ping(self) -> None:
        call_host(self._socket.ping)

    def receive(self, timeout: float) -> str | bytes | Heartbeat | CloseFrame | None:
        """Returns the next frame, or `None` after `timeout` seconds."""
        match call_host(self._socket.receive, to_milliseconds(timeout) or 0):
            case websocket.SocketEvent_Idle():
                return None
            case websocket.SocketEvent_Heartbeat():
                return Heartbeat()
            case frame:
                return frame.value

    def close(self, code: int = 1000) -> None:
        self._socket.close(code)
