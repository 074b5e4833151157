"""The durable queue of inbound entries. Only `listen` may use it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from componentize_py_types import Err
from wit.imports.chanbox.connector_v1 import inbox, types
from wit.imports.chanbox.connector_v1.types import Attachment, Command, Verdict

from ._wire import to_milliseconds, to_optional_u64, validate_optional_str, validate_str, validate_str_or_empty
from .errors import ConnectorError


@dataclass(frozen=True)
class Message:
    """An inbound event. wit/types.wit documents each field, and `MessageMetadata` types the keys of `metadata`.

    The constructor raises `TypeError` for an invalid field, so that the connector can submit a `Reject` instead.
    """

    id: str
    conversation_id: str
    sender_id: str
    text: str
    _: KW_ONLY
    conversation_type: str | None = None
    thread_id: str | None = None
    reply_to: str | None = None
    sender_name: str | None = None
    sender_username: str | None = None
    sent_at: int | None = None
    event_type: str | None = None
    attachments: Sequence[Attachment] = ()
    command: Command | None = None
    metadata: Mapping[str, Any] | None = None
    _entry: types.Entry = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        message = types.Message(
            id=validate_str(self.id),
            conversation_id=validate_str(self.conversation_id),
            conversation_type=validate_str_or_empty(self.conversation_type),
            thread_id=validate_str_or_empty(self.thread_id),
            reply_to=validate_str_or_empty(self.reply_to),
            sender_id=validate_str(self.sender_id),
            sender_name=validate_str_or_empty(self.sender_name),
            sender_username=validate_str_or_empty(self.sender_username),
            sent_at=to_optional_u64(self.sent_at),
            event_type=validate_str_or_empty(self.event_type),
            text=validate_str(self.text),
            attachments=[_validate_attachment(attachment) for attachment in self.attachments],
            command=self.command and Command(validate_str(self.command.name), validate_str(self.command.arguments)),
            metadata=json.dumps(self.metadata) if self.metadata else "",
        )
        object.__setattr__(self, "_entry", types.Entry_Message(message))

    def to_wire(self) -> types.Entry:
        return self._entry


def _validate_attachment(attachment: Attachment) -> Attachment:
    media_type, filename, metadata = map(
        validate_str_or_empty, (attachment.media_type, attachment.filename, attachment.metadata)
    )
    return Attachment(
        validate_str(attachment.reference), media_type, filename, to_optional_u64(attachment.size), metadata
    )


@dataclass
class Decision:
    """A user's response to an approval prompt."""

    approval_id: str
    conversation_id: str
    sender_id: str
    allow: bool

    def to_wire(self) -> types.Entry:
        ids = validate_str(self.approval_id), validate_str(self.conversation_id), validate_str(self.sender_id)
        return types.Entry_Decision(types.Decision(*ids, self.allow is True, ""))


@dataclass
class Reject:
    """An unparsable event, which the host quarantines."""

    reason: str
    raw: str
    id: str = ""

    def to_wire(self) -> types.Entry:
        return types.Entry_Reject(
            types.Reject(validate_str(self.id), validate_str(self.reason), validate_str(self.raw), "")
        )


Entry = Message | Decision | Reject


class Full(ConnectorError):
    """The inbox was still full when the timeout expired. Retry with the same batch."""


def receive(entries: Iterable[Entry], cursor: str | None = None, timeout: float | None = None) -> list[Verdict]:
    """Commits `entries` and `cursor` atomically. Acknowledge events to the source only after this returns.

    Blocks while the inbox is full. If `timeout` is given, raises `Full` after that many seconds.
    """
    try:
        return inbox.receive(
            [entry.to_wire() for entry in entries], validate_optional_str(cursor), to_milliseconds(timeout)
        )
    except Err as error:
        if isinstance(error.value, inbox.ReceiveError_Failed):
            raise ConnectorError(error.value.value) from None
        raise Full("the inbox is full") from None


def allows(sender_id: str) -> bool:
    """Returns true if the host admits `sender_id` in every conversation, or if it is a conversation in `allow_chats`.

    Use it to skip lookups, never to drop a message: `receive` enforces the allowlist and handles pairing.
    """
    return inbox.allows(validate_str(sender_id))
