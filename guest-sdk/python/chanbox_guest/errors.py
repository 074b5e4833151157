"""Connector errors."""

import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from componentize_py_types import Err
from wit.imports.chanbox.connector_v1 import host, types
from wit.imports.chanbox.connector_v1.types import ErrorKind

from ._wire import to_milliseconds, validate_str

P = ParamSpec("P")
T = TypeVar("T")


class ConnectorError(Exception):
    """An error with a kind for the host. Any other exception is treated as `ErrorKind.FAILED`."""

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.FAILED, retry_after: float | None = None) -> None:
        """`retry_after` is the retry delay that the service requested, in seconds."""
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.delivered: list[str] = []

    @staticmethod
    def from_exception(exception: Exception) -> "ConnectorError":
        """Converts `exception`. Logs the traceback of any other type, because the conversion discards it."""
        if isinstance(exception, ConnectorError):
            return exception
        for line in "".join(traceback.format_exception(exception)).splitlines():
            host.log(host.Level.DEBUG, validate_str(line))
        return ConnectorError(f"{type(exception).__name__}: {exception}")

    def to_wire(self) -> types.Error:
        return types.Error(self.kind, validate_str(str(self)), to_milliseconds(self.retry_after), self.delivered, "")


def call_host(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the import `function`, and raises its error string or error message as a `ConnectorError`."""
    try:
        return function(*args, **kwargs)
    except Err as error:
        raise ConnectorError(str(getattr(error.value, "message", error.value))) from None
