"""The connector base class and its helpers."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from wit.imports.chanbox.connector_v1.types import (
    ActivityState,
    Attachment,
    ErrorKind,
    ExecutionEvent,
    File,
    Outbound,
    WebhookRequest,
)

from . import host
from ._wire import validate_str
from .errors import ConnectorError
from .host import Connection
from .inbox import Entry


class Connector:
    """Override the methods that the manifest's `capabilities` declare.

    Every call except `listen` runs in a new instance: share state through `Connection.state` or `scratch`.
    """

    @cached_property
    def config(self) -> dict[str, Any]:
        """The channel's config, with defaults applied and each secret replaced by a placeholder."""
        return host.config()

    def open(self) -> Connection:
        """Validates the credentials and identifies the account. The host calls this first."""
        return Connection("default")

    def close(self) -> None:
        """Releases resources. The host calls this last, even if `open` failed."""

    def listen(self, cursor: str | None) -> None:
        """Passes the events after `cursor` to `inbox.receive`. After an error the host restarts it with backoff."""
        raise _make_unsupported_error("listening")

    def send(self, message: Outbound) -> list[str]:
        """Makes one send attempt, and returns a message id for each part and file. See `deliver`."""
        raise _make_unsupported_error("sending")

    def action(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Executes the action `name`. The host has validated the arguments against its schema in the manifest."""
        raise _make_unsupported_error("actions")

    def on_event(self, event: ExecutionEvent) -> None:
        """Reports a run's progress in the chat, with at most one effect request."""

    def activity(self, state: ActivityState) -> None:
        """Shows or hides the typing indicator. The host calls this once per `activity_interval` in the manifest."""

    def fetch_attachment(self, attachment: Attachment) -> File:
        """Downloads an attachment of an inbound message."""
        raise _make_unsupported_error("downloads")

    def webhook(self, request: WebhookRequest) -> Iterable[Entry]:
        """Parses a webhook request that the host has verified. The host commits the entries, then responds."""
        raise _make_unsupported_error("webhooks")

    def update_draft(self, draft: Outbound) -> None:
        """Shows the start of a reply, with at most one request. Edits the message in `get_draft(draft)`, if any."""
        raise _make_unsupported_error("drafts")

    def delete_draft(self, draft: Outbound) -> None:
        """Deletes the message in `get_draft(draft)`, with at most one request."""
        raise _make_unsupported_error("drafts")


C = TypeVar("C", bound=type[Connector])
Piece = TypeVar("Piece")

_exported_classes: list[type[Connector]] = []


def export(connector: C) -> C:
    """Registers `connector` as the class that the host calls."""
    _exported_classes.append(connector)
    return connector


def get_exported_class() -> type[Connector]:
    if len(_exported_classes) != 1:
        raise ImportError(f"connector.py must decorate exactly one class with @export, not {len(_exported_classes)}")
    return _exported_classes[0]


def deliver(pieces: Iterable[Piece], send: Callable[[Piece], str]) -> list[str]:
    """Calls `send` for each piece in order, and returns the message ids. An error lists the ids delivered so far."""
    ids: list[str] = []
    for piece in pieces:
        try:
            ids.append(validate_str(send(piece)))
        except Exception as exception:
            error = ConnectorError.from_exception(exception)
            error.delivered = ids
            raise error from None
    return ids


def _make_unsupported_error(operation: str) -> ConnectorError:
    return ConnectorError(f"this connector does not support {operation}", ErrorKind.UNSUPPORTED)
