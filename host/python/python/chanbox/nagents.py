"""Adapters for the nagents library, which must be installed.

`run_agent` gives each chat its own session. `SandboxedChannel` is for `Agent.listen`, in which all chats share one.
"""

import asyncio
import base64
import json
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from nagents import Agent, AgentPlugin, DoneEvent, ErrorEvent, ModelRequest, RunContext, TextChunkEvent, channels
from nagents.types import ContentPart, DocumentContent, ImageContent, JsonSchema, TextContent, ToolDefinition
from nagents.types import Message as ModelMessage

from .channel import Channel, _to_sender_ids
from .errors import ChannelError, Error
from .listener import _DEFAULT_CONCURRENCY, Listener, Run
from .records import Attachment, Batch, File, Message, Notice, Outbound

_INITIAL_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 60.0
# Commands and approvals are for a host that routes sessions, and nagents' `Agent.listen` does not.
_CAPABILITIES = {"receive", "send_text", "send_files", "fetch_attachment", "typing"}
# nagents raises the same exception type for an invalid message and for a closing inbox.
_INVALID_MESSAGE_PREFIXES = ("Invalid ", "Channel JSON ")
# The end of the year 9999. nagents accepts a later timestamp, and then fails when it formats the header.
_MAX_TIMESTAMP = 253_402_300_799

_log = logging.getLogger(__name__)
_current_run: ContextVar[Run] = ContextVar("chanbox_run")


async def run_agent(agent: Agent, listener: Listener, *, concurrency: int = _DEFAULT_CONCURRENCY) -> None:
    """Run `agent` on each input of a started `listener`, until that stops.

    Each chat has its own nagents session, and its channel tools reach only that chat. The agent's final text is sent
    only if the listener has `reply="text"`.
    """
    plugin = _RunPlugin()

    async def handle_run(run: Run) -> str | None:
        _current_run.set(run)
        plugin.register_tools(agent, run)
        session_id = run.claim.session_id
        final_text = ""
        # Memory that nagents keeps by user must not cross chats either.
        async with aclosing(agent.run(_to_content(run), session_id=session_id, user_id=session_id)) as events:
            async for event in events:
                if isinstance(event, TextChunkEvent):
                    run.stream(event.chunk)
                elif isinstance(event, DoneEvent):
                    final_text = event.final_text
                elif isinstance(event, ErrorEvent):
                    raise Error(f"the nagents run failed: {event.message}")
        return final_text if listener.reply == "text" else None

    await agent.initialize()
    agent.plugins.append(plugin)
    try:
        await listener.run(handle_run, concurrency=concurrency)
    finally:
        agent.plugins.remove(plugin)
        for name in plugin.tools:
            agent.tool_registry.unregister(name)


class _RunPlugin(AgentPlugin):
    """Adds the current run's instructions and tools to each model request."""

    def __init__(self) -> None:
        self.tools: dict[str, ToolDefinition] = {}

    def register_tools(self, agent: Agent, run: Run) -> None:
        for tool in run.tools:
            if tool.name in self.tools:
                continue
            if agent.tool_registry.get(tool.name) is not None:
                raise Error(f"the agent already has a tool named `{tool.name}`")
            self.tools[tool.name] = agent.tool_registry.register(
                _create_tool_function(tool.name), tool.name, tool.description, cast(JsonSchema, tool.parameters)
            )

    async def before_model(self, context: RunContext, request: ModelRequest) -> ModelRequest:
        run = _current_run.get(None)
        # The registry is shared by all runs, and by the program's own calls to the agent.
        hidden_names = self.tools.keys() - {tool.name for tool in (run.tools if run else ())}
        request.tools = [tool for tool in request.tools if tool.name not in hidden_names]
        if run:
            request.messages.insert(0, ModelMessage(role="system", content=run.instructions))
        return request


def _create_tool_function(name: str) -> Callable[..., Awaitable[str]]:
    async def call_tool(**arguments: Any) -> str:
        return (await _current_run.get().call_tool(name, arguments)).content

    return call_tool


def _to_content(run: Run) -> str | list[ContentPart]:
    parts: list[ContentPart] = [TextContent(text=run.text)]
    for file in run.files:
        data = base64.b64encode(file.data).decode()
        if file.media_type.startswith("image/"):
            parts.append(ImageContent(base64_data=data, media_type=file.media_type))
        else:
            parts.append(DocumentContent(base64_data=data, media_type=file.media_type, title=file.filename))
    return parts if run.files else run.text


class SandboxedChannel(channels.Channel):
    """Replaces a trusted connector in `Agent.add_channel`.

    `Agent.listen(session_id)` names one session for every chat, so each sender's text is in the others' context.
    A warning is logged when a second chat writes. For a session per chat, use `run_agent`.

    Args:
        connector: A bundled name, or the path of a `.wasm` file.
        allow_from: The allowed sender ids, or "*" for all. If it is empty, the channel is send-only.
        notices: Enables progress notices in the chat, which reveal tool use.
        failure_notices: Tells the chat when its run fails or is cancelled, even without `notices`.
        cursor_file: A file that persists the cursor across restarts, for a service that stores none.
        share_session: Confirms that chats may share the session, which disables that warning.
        settings: As for `chanbox.Channel`.
    """

    def __init__(
        self,
        connector: str | os.PathLike[str],
        *,
        allow_from: Iterable[str],
        notices: bool = False,
        failure_notices: bool = True,
        cursor_file: str | os.PathLike[str] | None = None,
        share_session: bool = False,
        **settings: Any,
    ) -> None:
        self._channel = channel = Channel(connector, **settings)
        self._allow_from = _to_sender_ids(allow_from)
        self._notices = notices
        self._failure_notices = failure_notices
        self._has_unknown_send = False
        self._should_warn_of_sharing = not share_session
        self._first_conversation_id: str | None = None
        self._cursor_file = None if cursor_file is None else Path(cursor_file)
        self._cursors: dict[str, str] = {}
        self._typing_tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self.name = channel.name
        self.description = channel.description
        self.capabilities = tuple(name for name in channel.capabilities if name in _CAPABILITIES)
        self.actions = tuple(
            channels.ChannelAction(action.name, action.description, cast(JsonSchema, action.parameters))
            for action in channel.actions
        )

    async def open(self) -> None:
        if self._cursor_file and self._cursor_file.exists():
            self._cursors = json.loads(self._cursor_file.read_text())
        with _convert_errors():
            await self._channel.open()

    async def close(self) -> None:
        for route in list(self._typing_tasks):
            await self._stop_typing(route)
        await self._channel.close()

    async def listen(self, receive: channels.ChannelReceiver) -> None:
        """Restart the connector after a transient failure, because an exception here would stop the agent."""

        async def admit_batch(batch: Batch) -> None:
            for message in batch.messages:
                self._warn_if_session_is_shared(message.conversation_id)
                try:
                    await receive(_to_nagents_message(message))
                except channels.ChannelError as error:
                    if not str(error).startswith(_INVALID_MESSAGE_PREFIXES):
                        raise
                    _log.warning(
                        "channel `%s` skipped message %r, which nagents rejected: %s", self.name, message.id, error
                    )
            if batch.cursor is not None:
                await self._save_cursor(batch.cursor)

        backoff = _INITIAL_BACKOFF_SECONDS
        with _convert_errors():
            while self._allow_from:
                start_time = time.monotonic()
                cursor = self._cursors.get(self._channel.account_id)
                try:
                    return await self._channel.listen(admit_batch, allow_from=self._allow_from, cursor=cursor)
                except ChannelError as error:
                    if error.is_permanent:
                        raise
                    if time.monotonic() - start_time > _MAX_BACKOFF_SECONDS:
                        backoff = _INITIAL_BACKOFF_SECONDS
                    delay = max(backoff, error.retry_after or 0)
                    backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
                    _log.warning("channel `%s` failed; retrying in %.0f s: %s", self.name, delay, error)
                await asyncio.sleep(delay)

    async def send(self, message: channels.ChannelSend) -> channels.ChannelDelivery:
        if message.attachments:
            raise channels.ChannelError(
                "`attachments` is not supported by a sandboxed channel; pass the data in `files`"
            )
        files = [File(file.filename, file.media_type, file.data) for file in message.files]
        outbound = Outbound(
            message.destination, message.text, thread_id=message.thread_id, reply_to=message.reply_to, files=files
        )
        with _convert_errors():
            try:
                delivery = await self._channel.send(outbound)
            except asyncio.CancelledError:
                self._has_unknown_send = True
                raise
            except ChannelError as error:
                self._has_unknown_send |= error.outcome == "unknown"
                raise
        return channels.ChannelDelivery(tuple(delivery.message_ids), delivery.metadata)

    async def action(self, name: str, arguments: dict[str, channels.ChannelValue]) -> dict[str, channels.ChannelValue]:
        with _convert_errors():
            return await self._channel.action(name, arguments)

    async def fetch_attachment(self, attachment: channels.ChannelAttachment) -> tuple[bytes, str]:
        reference, metadata = json.loads(attachment.reference)
        requested = Attachment(reference, attachment.media_type, attachment.filename, attachment.size or None, metadata)
        with _convert_errors():
            file = await self._channel.fetch(requested)
        return file.data, file.media_type or attachment.media_type

    async def activity(self, event: channels.ChannelActivity) -> None:
        route = (event.conversation_id, event.thread_id)
        await self._stop_typing(route)
        if event.active:
            self._typing_tasks[route] = asyncio.create_task(self._renew_typing(route))
        else:
            with _convert_errors():
                await self._channel.typing(*route, active=False)

    async def on_event(self, event: channels.ChannelExecutionEvent) -> None:
        # nagents executes one run at a time.
        if event.phase == "run_started":
            self._has_unknown_send = False
        # After a send with an unknown outcome, the chat may have its answer.
        is_failure = event.phase in ("failed", "cancelled") and not self._has_unknown_send
        if self._notices or (self._failure_notices and is_failure):
            with _convert_errors():
                await self._channel.notify(Notice(**asdict(event)))

    def _warn_if_session_is_shared(self, conversation_id: str) -> None:
        self._first_conversation_id = self._first_conversation_id or conversation_id
        if self._should_warn_of_sharing and conversation_id != self._first_conversation_id:
            self._should_warn_of_sharing = False
            _log.warning(
                "the chats of channel `%s` share the session of `Agent.listen`, so each can read the others' text; "
                "use `chanbox.nagents.run_agent`, or pass `share_session=True`",
                self.name,
            )

    async def _renew_typing(self, route: tuple[str, str]) -> None:
        with suppress(Error):
            await self._channel.typing(*route)
            while interval := self._channel.typing_interval:
                await asyncio.sleep(interval)
                await self._channel.typing(*route)

    async def _stop_typing(self, route: tuple[str, str]) -> None:
        if task := self._typing_tasks.pop(route, None):
            task.cancel()
            await asyncio.wait([task])

    async def _save_cursor(self, cursor: str) -> None:
        """Skips fsync: a stale cursor only replays messages, which nagents deduplicates."""
        if self._cursors.get(self._channel.account_id) == cursor:
            return
        self._cursors[self._channel.account_id] = cursor
        if path := self._cursor_file:
            temporary_path = path.with_name(f"{path.name}.new")
            await asyncio.to_thread(temporary_path.write_text, json.dumps(self._cursors))
            temporary_path.replace(path)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except ChannelError as error:
        # nagents cannot represent a partial delivery, and it must not resend the delivered parts.
        is_unknown = error.outcome == "unknown" or bool(error.delivered)
        raise channels.ChannelError(
            str(error), retry_after=error.retry_after or 0, outcome_unknown=is_unknown
        ) from None
    except Error as error:
        raise channels.ChannelError(str(error)) from None


def _to_nagents_message(message: Message) -> channels.ChannelMessage:
    attachments = tuple(
        # nagents stores no attachment metadata, so it is encoded in the reference.
        channels.ChannelAttachment(
            json.dumps([file.reference, file.metadata]),
            _sanitize_label(file.media_type) or "application/octet-stream",
            _sanitize_label(file.filename),
            file.size or 0,
        )
        for file in message.attachments
    )
    return channels.ChannelMessage(
        message_id=message.id,
        conversation_id=message.conversation_id,
        sender_id=message.sender_id,
        text=_replace_nul(message.text),
        thread_id=message.thread_id,
        reply_to=message.reply_to,
        event_type=_sanitize_label(message.event_type) or "message",
        attachments=attachments,
        metadata=message.metadata,
        sent_at=message.sent_at if message.sent_at and message.sent_at <= _MAX_TIMESTAMP else 0,
        sender_name=_sanitize_label(message.sender_name),
        sender_username=_sanitize_label(message.sender_username),
        conversation_type=_sanitize_label(message.conversation_type),
    )


def _replace_nul(text: str) -> str:
    """Replace NUL characters, for which nagents would reject the whole message."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


def _sanitize_label(text: str) -> str:
    return _replace_nul(text[:512]).strip()
