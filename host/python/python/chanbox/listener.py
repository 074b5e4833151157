"""A complete host, with the calling code as its agent."""

import asyncio
import json
import logging
import os
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal, Self

from . import _native
from .channel import _to_json
from .errors import ChannelError, HostError
from .records import Approval, Delivery, File, JsonObject, Message, Outbound, Tool, ToolResult

Handler = Callable[["Run"], Awaitable[str | None]]

_DEFAULT_CONCURRENCY = 256

_log = logging.getLogger(__name__)


class Run:
    """The active run of one inbox item.

    Attributes:
        claim: The item, with its session and its message.
        text: The header and the message's text, for a model.
        files: The message's images and PDFs.
        instructions: The system instructions to include in every model request.
        tools: The channel tools, for a model to call through `call_tool`.
    """

    def __init__(self, claim: "Claim", input_json: str, files: list[tuple[str, str, bytes]]) -> None:
        fields = json.loads(input_json)
        self.claim = claim
        self.text: str = fields["text"]
        self.files: tuple[File, ...] = tuple(File(*file) for file in files)
        self.instructions: str = fields["instructions"]
        self.tools: tuple[Tool, ...] = tuple(Tool(**tool) for tool in fields["tools"])

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> ToolResult:
        """Call one of `tools` once, with a model's JSON text or a mapping. Cancelling this cancels the run."""
        text = arguments if isinstance(arguments, str) else _to_json(arguments)
        return ToolResult(*await self.claim._run.call_tool(_generate_call_id(), name, text))

    async def reply(self, text: str, *, markdown: bool = False) -> Delivery:
        """Send text to the chat and thread that the input came from.

        If it provably does not arrive, this raises `ChannelError`, and the item ends `unanswered` unless a later send
        delivers the text.
        """
        claim = self.claim
        message = claim.message
        route = {"channel": claim.channel, "destination": message.conversation_id, "thread_id": message.thread_id}
        result = await self.call_tool("channel_send", route | {"text": text, "format": "markdown" if markdown else ""})
        fields = result.json()
        if result.failed:
            raise ChannelError(
                fields["error"],
                fields.get("outcome", "not_sent"),
                fields.get("retry_after") or None,
                fields.get("delivered", ()),
                undelivered_text=fields.get("undelivered", {}).get("text"),
            )
        return Delivery(fields["message_ids"], fields.get("metadata", {}))

    def stream(self, text: str, *, replace: bool = False) -> None:
        """Append `text` to the chat's draft, if the listener has `reply="text"`. `replace` first discards the draft."""
        self.claim._run.stream_text(text, replace)

    async def send_final_text(self, text: str) -> bool:
        """Send a model's final text as Markdown, unless it is `NO_REPLY` or the run has already replied.

        It replaces the draft. Returns `False` if the send was denied or is kept for a resend, and raises `HostError`
        if it failed otherwise.
        """
        return await self.claim._run.deliver_final_text(text)

    async def request_approval(self, name: str, arguments: Mapping[str, Any]) -> bool:
        """Ask whether the caller may execute a tool of its own. If nobody can decide, the answer is `False`."""
        return await self.claim._run.request_approval(_generate_call_id(), name, _to_json(arguments))

    async def wait_cancelled(self) -> None:
        """Return once the host has cancelled the run, for `/stop` or at the end of a shutdown's timeout."""
        await self.claim._run.wait_cancelled()

    @asynccontextmanager
    async def report_tool_call(self, name: str, arguments: Mapping[str, Any]) -> AsyncIterator[None]:
        """Send notices for a tool that the caller executes within the block, if the channel has `notices = true`."""
        call = (_generate_call_id(), name, _to_json(arguments))
        failed = True
        await self.claim._run.send_tool_notice(*call, None)
        try:
            yield
            failed = False
        finally:
            await self.claim._run.send_tool_notice(*call, failed)


class Claim:
    """An exclusive claim on one inbox item. `async with` starts its `Run`.

    The item is done when the block ends, failed if it raises, and interrupted if it is cancelled. It is unanswered
    if a reply did not arrive. It runs again only if the operator retries it, even after a crash, because the host
    cannot see the caller's side effects. A claim that is never entered is requeued.

    Attributes:
        session_id: The key for the model's history. Each chat has its own, unless the config names a shared `session`.
    """

    def __init__(self, run: _native.Run) -> None:
        fields = json.loads(run.claim_json)
        self._run = run
        self.item: int = fields["item"]
        self.session_id: str = fields["session_id"]
        self.channel: str = fields["channel"]
        self.message: Message = Message._parse(fields["message"])

    async def __aenter__(self) -> Run:
        start_future = self._run.start()
        try:
            return Run(self, *await start_future)
        except BaseException:
            await self._run.finish(None, True)
            raise

    async def __aexit__(self, _exception_type: object, error: BaseException | None, _traceback: object) -> None:
        error_text = None if error is None else f"{type(error).__name__}: {error}"
        await self._run.finish(error_text, error is not None and not isinstance(error, Exception))

    def release(self) -> None:
        """Requeue the item now, unless its run has started. Its session is blocked while the claim is held."""
        self._run.release()


class Listener:
    """The channels and durable inbox of a `chanbox.toml`. Start it with `async with`.

    Then call `run`, or iterate over its claims. A session has at most one claim at a time. Leaving the block stops
    receiving, awaits runs and closes the channels.

    Args:
        route: Returns the session id for a channel's name and a message. It runs on one of the host's threads, and
            must not block. A routed session can send to any chat. By default each chat has its own session.
        approvals: Holds each send and action for a decision, as `chanbox serve` does. See `watch_approvals`.
        reply: With "text", `Run.instructions` asks the model for a final text, and `Run.stream` shows drafts.
        resend: Has the host resend, after the run, a message that provably did not arrive.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] = "chanbox.toml",
        *,
        route: Callable[[str, Message], str] | None = None,
        approvals: bool = False,
        reply: Literal["tool", "text"] = "tool",
        resend: bool = True,
    ) -> None:
        if reply not in ("tool", "text"):
            raise ValueError(f'`reply` must be "tool" or "text", got {reply!r}')
        self.reply = reply
        self._config = config
        self._route = route and _wrap_route(route)
        self._approvals = approvals
        self._resend = resend
        self._native_listener: _native.Listener | None = None
        self._claims: weakref.WeakSet[Claim] = weakref.WeakSet()

    async def __aenter__(self) -> Self:
        self._native_listener = await _native.Listener.start(
            self._config, self._route, self._approvals, self.reply == "text", self._resend
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        listener = self._require_started()
        self._native_listener = None
        listener.stop()
        for claim in self._claims:
            claim.release()
        try:
            await listener.wait_closed()
        finally:
            # A traceback would otherwise keep the database locked.
            del listener

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Claim:
        claim = await self._claim_next(self._require_started())
        if claim is None:
            raise StopAsyncIteration
        return claim

    async def run(self, handler: Handler, *, concurrency: int = _DEFAULT_CONCURRENCY) -> None:
        """Call `handler` for each input, in up to `concurrency` sessions at once, until the listener stops.

        Text that it returns is passed to `Run.send_final_text`. An exception is logged, and fails only its own item.
        The handler's task is cancelled when the host cancels its run.
        """
        if concurrency < 1:
            raise ValueError(f"`concurrency` must be at least 1, got {concurrency}")
        listener = self._require_started()
        slots = asyncio.Semaphore(concurrency)
        async with asyncio.TaskGroup() as tasks:
            while await slots.acquire() and (claim := await self._claim_next(listener)):
                tasks.create_task(_handle_claim(claim, handler)).add_done_callback(lambda _: slots.release())

    async def watch_approvals(self) -> AsyncIterator[Approval]:
        """Yield each pending approval once, oldest first, until the listener has closed."""
        known_ids: list[str] = []
        while self._native_listener and (approvals_json := await self._native_listener.wait_for_approvals(known_ids)):
            approvals = [Approval._parse(fields) for fields in json.loads(approvals_json)]
            for approval in approvals:
                if approval.id not in known_ids:
                    yield approval
            known_ids = [approval.id for approval in approvals]

    async def decide_approval(self, approval_id: str, *, allow: bool) -> bool:
        """Decide an approval. Returns `False` if it has been decided, has expired or was withdrawn."""
        return await self._require_started().decide_approval(approval_id, allow)

    async def send(self, channel: str, message: Outbound) -> Delivery:
        """Make one attempt to send, outside any run. Its outcome is recorded, even if it is cancelled."""
        return Delivery(**json.loads(await self._require_started().send(channel, message)))

    async def action(self, channel: str, name: str, arguments: Mapping[str, Any]) -> JsonObject:
        """Make one attempt at a channel's action, recorded like a send."""
        result: JsonObject = json.loads(await self._require_started().call_action(channel, name, _to_json(arguments)))
        return result

    def stop(self) -> None:
        """Stop receiving, which ends the iteration."""
        self._require_started().stop()

    async def _claim_next(self, listener: _native.Listener) -> Claim | None:
        run = await listener.claim()
        if run is None:
            return None
        claim = Claim(run)
        self._claims.add(claim)
        return claim

    def _require_started(self) -> _native.Listener:
        if self._native_listener is None:
            raise HostError("the listener is not running; use it within `async with`")
        return self._native_listener


async def _handle_claim(claim: Claim, handler: Handler) -> None:
    try:
        async with claim as run:
            await _cancel_with_run(run, _call_handler(run, handler))
    except Exception:
        _log.exception("the handler of item %d failed", claim.item)


async def _call_handler(run: Run, handler: Handler) -> None:
    if text := await handler(run):
        await run.send_final_text(text)


async def _cancel_with_run(run: Run, operation: Awaitable[None]) -> None:
    """Await `operation`, and raise `CancelledError` in it if the host cancels `run` first."""
    task = asyncio.ensure_future(operation)
    cancellation = asyncio.ensure_future(run.claim._run.wait_cancelled())
    cancellation.add_done_callback(lambda _: task.cancel())
    try:
        await task
    finally:
        cancellation.cancel()


def _wrap_route(route: Callable[[str, Message], str]) -> Callable[[str, str], str]:
    def call_route(channel: str, message_json: str) -> str:
        session_id = route(channel, Message._parse(json.loads(message_json)))
        if not isinstance(session_id, str) or not session_id:
            raise ValueError(f"`route` must return a non-empty string, got {session_id!r}")
        return session_id

    return call_route


def _generate_call_id() -> str:
    return f"call_{uuid.uuid4().hex}"
