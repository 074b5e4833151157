"""The data types that a channel sends and receives."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

JsonObject = dict[str, Any]
Phase = Literal[
    "run_started", "tool_requested", "tool_completed", "waiting_for_approval", "completed", "failed", "cancelled"
]


@dataclass(frozen=True)
class File:
    """A file's content. `filename` is not a path."""

    filename: str
    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Outbound:
    """A message to send. Long text is split for the platform."""

    destination: str
    text: str
    _: KW_ONLY
    thread_id: str = ""
    reply_to: str = ""
    markdown: bool = False
    files: Sequence[File] = ()


@dataclass(frozen=True)
class Delivery:
    """The service's confirmation of a send, with the id of each resulting message."""

    message_ids: list[str]
    metadata: JsonObject = field(default_factory=dict)


@dataclass(frozen=True)
class Attachment:
    """A file on the platform, not yet downloaded."""

    reference: str
    media_type: str = ""
    filename: str = ""
    size: int | None = None
    metadata: JsonObject = field(default_factory=dict)


@dataclass(frozen=True)
class Command:
    """A chat command such as `/session work`, as parsed by the connector."""

    name: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class Message:
    """An inbound event. Every field is untrusted.

    `id` is the deduplication key. To reply, send to `conversation_id` with `thread_id` and `reply_to`.
    """

    id: str
    conversation_id: str
    sender_id: str
    text: str
    conversation_type: str = ""
    thread_id: str = ""
    reply_to: str = ""
    sender_name: str = ""
    sender_username: str = ""
    sent_at: int | None = None
    event_type: str = ""
    attachments: tuple[Attachment, ...] = ()
    command: Command | None = None
    metadata: JsonObject = field(default_factory=dict)

    @classmethod
    def _parse(cls, fields: JsonObject) -> Self:
        attachments = tuple(Attachment(**attachment) for attachment in fields.pop("attachments", ()))
        command = fields.pop("command", None)
        return cls(**fields, attachments=attachments, command=command and Command(**command))


@dataclass(frozen=True)
class Batch:
    """Messages, and the source position after them. A `cursor` of `None` leaves the previous cursor unchanged."""

    messages: tuple[Message, ...]
    cursor: str | None


@dataclass(frozen=True)
class Tool:
    """A tool that a model may call, with a JSON Schema for its arguments."""

    name: str
    description: str
    parameters: JsonObject


class Action(Tool):
    """A platform-specific operation, such as editing a message."""


@dataclass(frozen=True)
class ToolResult:
    """The result of a tool call. A failure is returned to the model instead of being raised."""

    content: str
    failed: bool

    def json(self) -> Any:
        """Parse `content`, which is always JSON for a channel tool."""
        return json.loads(self.content)


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A tool call that is waiting for a decision. Secrets in `arguments` are masked, and the rest is untrusted."""

    id: str
    session_id: str
    tool_name: str
    arguments: JsonObject
    expires_at: datetime

    @classmethod
    def _parse(cls, fields: JsonObject) -> Self:
        copied = {name: fields[name] for name in ("id", "session_id", "tool_name", "arguments")}
        return cls(**copied, expires_at=datetime.fromisoformat(fields["expires_at"]))


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A run's progress, for the chat that started it. The arguments are sanitized before a connector sees them."""

    phase: Phase
    conversation_id: str
    thread_id: str = ""
    session_id: str = ""
    run_id: str = ""
    activation_id: str = ""
    message_id: str = ""
    call_id: str = ""
    tool_name: str = ""
    tool_arguments: JsonObject = field(default_factory=dict)
    tool_failed: bool = False
