"""The entry point for componentize-py: one class for each exported interface."""

import json
import random
from collections.abc import Callable
from typing import TypeVar

import connector  # noqa: F401 - importing it runs `@export`
from componentize_py_types import Err
from wit.exports.chanbox.connector_v1 import (
    actions,
    attachments,
    drafts,
    indicator,
    lifecycle,
    listener,
    notices,
    sender,
    webhooks,
)
from wit.imports.chanbox.connector_v1 import types

from chanbox_guest import Connector, ConnectorError
from chanbox_guest._wire import validate_str
from chanbox_guest.connector import get_exported_class

T = TypeVar("T")

_CONNECTOR_CLASS = get_exported_class()


def _call_connector(method: Callable[[Connector], T]) -> T:
    # Every instance starts from the same interpreter snapshot, and so from the same random seed.
    random.seed()
    try:
        return method(_CONNECTOR_CLASS())
    except Exception as exception:
        raise Err(ConnectorError.from_exception(exception).to_wire()) from None


@lifecycle.guest
class Lifecycle:
    def open(self) -> types.Connection:
        return _call_connector(lambda instance: instance.open().to_wire())

    def close(self) -> None:
        _call_connector(lambda instance: instance.close())


@listener.guest
class Listener:
    def listen(self, cursor: str | None) -> None:
        _call_connector(lambda instance: instance.listen(cursor))


@sender.guest
class Sender:
    def send(self, message: types.Outbound) -> types.Delivery:
        return _call_connector(lambda instance: types.Delivery([validate_str(id) for id in instance.send(message)], ""))


@actions.guest
class Actions:
    def action(self, name: str, arguments: str) -> str:
        return _call_connector(
            lambda instance: json.dumps(instance.action(name, json.loads(arguments or "{}")), allow_nan=False)
        )


@notices.guest
class Notices:
    def on_event(self, event: types.ExecutionEvent) -> None:
        _call_connector(lambda instance: instance.on_event(event))


@indicator.guest
class Indicator:
    def activity(self, state: types.ActivityState) -> None:
        _call_connector(lambda instance: instance.activity(state))


@attachments.guest
class Attachments:
    def fetch_attachment(self, attachment: types.Attachment) -> types.File:
        return _call_connector(lambda instance: instance.fetch_attachment(attachment))


@webhooks.guest
class Webhooks:
    def webhook(self, request: types.WebhookRequest) -> list[types.Entry]:
        return _call_connector(lambda instance: [entry.to_wire() for entry in instance.webhook(request)])


@drafts.guest
class Drafts:
    def update_draft(self, draft: types.Outbound) -> None:
        _call_connector(lambda instance: instance.update_draft(draft))

    def delete_draft(self, draft: types.Outbound) -> None:
        _call_connector(lambda instance: instance.delete_draft(draft))
