"""The `metadata` keys that the contract defines. wit/types.wit documents each one."""

import json
from dataclasses import dataclass
from typing import Literal, TypedDict

from wit.imports.chanbox.connector_v1.types import ExecutionEvent, Outbound

NoticeKind = Literal["delayed", "incomplete", "unreadable"]


class Quote(TypedDict, total=False):
    """The message that an inbound message quotes or replies to. `text` may have at most 8 KiB."""

    text: str
    author: str
    title: str
    is_forward: bool


class MessageMetadata(TypedDict, total=False):
    """The context of an inbound message. The host renders it, so the message's `text` must not repeat it."""

    quote: Quote
    forwarded_from: str
    group_id: str
    may_continue: bool
    is_edit: bool
    is_addressed: bool


@dataclass(frozen=True)
class Draft:
    """The draft of a call. `number` is 0 if there is none, and `message_id` is empty until it has a message."""

    number: int
    message_id: str


def get_draft(message: Outbound) -> Draft:
    """Returns the draft of `message`. If that has a message, `send` edits it instead of posting its first one."""
    draft = json.loads(message.metadata or "{}").get("draft", {})
    return Draft(draft.get("number", 0), draft.get("message_id", ""))


def get_notice_kind(event: ExecutionEvent) -> NoticeKind | None:
    """Returns the qualifier of a failure event, if it has one."""
    kind: NoticeKind | None = json.loads(event.metadata or "{}").get("notice")
    return kind
