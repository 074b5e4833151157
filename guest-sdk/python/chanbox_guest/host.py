"""The channel's config, log and status conditions. `print` output also goes to the log."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from wit.imports.chanbox.connector_v1 import host, types

from ._wire import validate_optional_str, validate_str
from .errors import ConnectorError


@dataclass(frozen=True)
class Connection:
    """The result of `open`: the bot's stable id, and connector-defined state for later instances.

    `pairing_url` is a deep link that contains `{code}`, if the platform has one.
    """

    account_id: str
    state: str = ""
    pairing_url: str = ""

    def to_wire(self) -> types.Connection:
        metadata = json.dumps({"pairing_url": self.pairing_url}) if self.pairing_url else ""
        return types.Connection(validate_str(self.account_id), validate_str(self.state), metadata)


def config() -> dict[str, Any]:
    """Returns the channel's config, with defaults applied and each secret replaced by a placeholder."""
    return dict(json.loads(host.config() or "{}"))


def connection() -> Connection:
    """Returns the result of `open`."""
    if (current := host.current_connection()) is None:
        raise ConnectorError("the channel is not open")
    return Connection(current.account_id, current.state, json.loads(current.metadata or "{}").get("pairing_url", ""))


def log(level: Literal["debug", "info", "warn", "error"], message: str) -> None:
    """Writes to the host's log. Records that exceed its rate limit are dropped."""
    host.log(host.Level[level.upper()], validate_str(message))


def set_condition(key: str, message: str | None) -> None:
    """Sets the condition `key`, which `chanbox status` reports until a `message` of `None` clears it."""
    host.set_condition(validate_str(key), validate_optional_str(message))
