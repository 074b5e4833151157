"""An in-memory key-value cache that the channel's instances share. It is lost when the host exits."""

from wit.imports.chanbox.connector_v1 import scratch

from ._wire import validate_optional_str, validate_str
from .errors import call_host


def get(key: str) -> str | None:
    return scratch.get(validate_str(key))


def set(key: str, value: str | None) -> None:
    """Sets `key`, or removes it if `value` is `None`. A full cache evicts its oldest entries."""
    call_host(scratch.set, validate_str(key), validate_optional_str(value))
