"""The chanbox connector SDK for Python. Subclass `Connector` in connector.py, and decorate it with `@export`.

Put every import at module level: only the modules that were imported during the build are available at run time.
"""

from wit.imports.chanbox.connector_v1.types import (
    ActivityState,
    Attachment,
    Command,
    ErrorKind,
    ExecutionEvent,
    File,
    Format,
    Outbound,
    Phase,
    Verdict,
    WebhookRequest,
)

from . import files, host, http, inbox, scratch, websocket
from .connector import Connector, deliver, export
from .errors import ConnectorError
from .host import Connection
from .inbox import Decision, Entry, Message, Reject
from .metadata import Draft, MessageMetadata, NoticeKind, Quote, get_draft, get_notice_kind

__all__ = [
    "ActivityState",
    "Attachment",
    "Command",
    "Connection",
    "Connector",
    "ConnectorError",
    "Decision",
    "Draft",
    "Entry",
    "ErrorKind",
    "ExecutionEvent",
    "File",
    "Format",
    "Message",
    "MessageMetadata",
    "NoticeKind",
    "Outbound",
    "Phase",
    "Quote",
    "Reject",
    "Verdict",
    "WebhookRequest",
    "deliver",
    "export",
    "files",
    "get_draft",
    "get_notice_kind",
    "host",
    "http",
    "inbox",
    "scratch",
    "websocket",
]
