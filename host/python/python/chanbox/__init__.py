"""Connects AI agents to chat platforms through sandboxed, untrusted connectors.

`Channel` is one sandboxed connector. `Listener` is a complete host with a durable inbox, for a custom agent.
`chanbox.nagents` connects an agent of the nagents library.
"""

from . import _native
from .channel import Channel
from .errors import ChannelError, Error, HostError
from .listener import Claim, Listener, Run
from .records import (
    Action,
    Approval,
    Attachment,
    Batch,
    Command,
    Delivery,
    File,
    Message,
    Notice,
    Outbound,
    Tool,
    ToolResult,
)

__all__ = [
    "BUNDLED",
    "Action",
    "Approval",
    "Attachment",
    "Batch",
    "Channel",
    "ChannelError",
    "Claim",
    "Command",
    "Delivery",
    "Error",
    "File",
    "HostError",
    "Listener",
    "Message",
    "Notice",
    "Outbound",
    "Run",
    "Tool",
    "ToolResult",
    "log_to_stderr",
]

BUNDLED: tuple[str, ...] = tuple(_native.BUNDLED)
"""The names of the bundled connectors."""


def log_to_stderr(level: str = "info") -> None:
    """Write the host's log to standard error at `level` and above. A second call raises `ValueError`."""
    _native.log_to_stderr(level)
