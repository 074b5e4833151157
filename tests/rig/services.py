"""A loopback Telegram Bot API and a loopback OpenAI-compatible model, on one port."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from aiohttp import web

Json = dict[str, Any]
SendHook = Callable[[web.Request, Json], Awaitable[web.StreamResponse | None]]

BOT_ID = 4242424242
TOKEN = f"{BOT_ID}:" + "rig-only-" * 4
CHAT = 7001
MODEL_KEY = "the-rig-model-key"
NO_OP_METHODS = {"sendchataction", "answercallbackquery", "setmycommands", "deletemycommands", "deletewebhook"}


def build_update(update_id: int, text: str | None = None, **message: Any) -> Json:
    """Return a private text message; keyword arguments replace or add fields of the message."""
    sender = {"id": CHAT, "is_bot": False, "first_name": "Test", "username": "test_user"}
    fields = {
        "message_id": update_id + 500,
        "date": 1_790_000_000,
        "from": sender,
        "chat": {"id": CHAT, "type": "private"},
        "text": text or f"hello {update_id}",
    } | message
    return {"update_id": update_id, "message": {k: v for k, v in fields.items() if v is not None}}


def build_error_response(status: int, **parameters: int) -> web.Response:
    body = {"ok": False, "error_code": status, "description": "rejected by the rig", "parameters": parameters}
    return web.json_response(body, status=status)


def get_message_text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def validate_request(request: web.Request, body: Json) -> str | None:
    """Return the reason for which a real provider would reject the request, if any."""
    if request.headers.get("Authorization") != f"Bearer {MODEL_KEY}":
        return "wrong API key"
    pending_call_ids: set[str] = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in pending_call_ids:
                return "a tool result answers no call"
            pending_call_ids.remove(message["tool_call_id"])
        elif pending_call_ids:
            return "a tool call has no result"
        else:
            pending_call_ids = {call["id"] for call in message.get("tool_calls") or []}
    return None


class Services:
    """Records a host's requests. The model answers each input with one `channel_send`."""

    def __init__(self) -> None:
        self.updates: list[Json] = []
        self.offset = 0
        self._last_update_id = 0
        self.poll_count = 0
        self.sent: list[Json] = []
        self.last_request: Json = {}
        self.prompts: list[str] = []
        self.tool_results: list[str] = []
        self.is_model_stalled = False
        self.is_model_unavailable = False
        self.reply_text: str | None = None
        self.poll_errors: list[int] = []
        self.on_send: SendHook | None = None
        self.on_draft: Callable[[Json], None] | None = None
        self._changed = asyncio.Condition()

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", f"/bot{TOKEN}/{{method}}", self._handle_telegram)
        app.router.add_get("/v1/models", self._handle_models)
        app.router.add_post("/v1/chat/completions", self._handle_model)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def push_updates(self, *updates: Json) -> None:
        self.updates.extend(updates)
        self._last_update_id = updates[-1]["update_id"]
        await self._notify()

    async def wait_until(self, condition: Callable[[], object], timeout: float = 50) -> float:
        """Wait until `condition` is true, and return the `perf_counter` value at that time."""
        async with asyncio.timeout(timeout), self._changed:
            await self._changed.wait_for(condition)
        return time.perf_counter()

    async def wait_for_sends(self, count: int, timeout: float = 50) -> float:
        return await self.wait_until(lambda: len(self.sent) >= count, timeout)

    async def wait_for_confirmation(self, update_id: int, timeout: float = 50) -> float:
        return await self.wait_until(lambda: self.offset > update_id, timeout)

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    async def _handle_telegram(self, request: web.Request) -> web.StreamResponse:
        method = request.match_info["method"].lower()
        is_json = request.content_type == "application/json"
        args: Json = dict(request.query) | (await request.json() if is_json else dict(await request.post()))
        result: Any = True
        if method == "getme":
            result = {"id": BOT_ID, "is_bot": True, "first_name": "Rig", "username": "rig_test_bot"}
        elif method == "getwebhookinfo":
            result = {"url": "", "has_custom_certificate": False, "pending_update_count": 0}
        elif method == "getupdates" and self.poll_errors:
            return build_error_response(self.poll_errors.pop(0))
        elif method == "getupdates":
            result = await self._handle_get_updates(args)
        elif method == "sendmessage" and not 0 < len(args["text"].encode("utf-16-le")) <= 2 * 4096:
            return build_error_response(400)
        elif method == "sendmessage":
            self.sent.append(args)
            await self._notify()
            if self.on_send and (response := await self.on_send(request, args)) is not None:
                return response
            chat = {"id": int(args["chat_id"]), "type": "private"}
            result = {"message_id": 9000 + len(self.sent), "date": 1_790_000_001, "chat": chat, "text": args["text"]}
        elif method == "sendmessagedraft" and self.on_draft:
            self.on_draft(args)
        elif method not in NO_OP_METHODS:
            return build_error_response(404)
        return web.json_response({"ok": True, "result": result})

    async def _handle_get_updates(self, args: Json) -> list[Json]:
        self.poll_count += 1
        offset = int(args.get("offset") or 0)
        if offset < 0:
            del self.updates[:offset]
        # Telegram ignores an offset far beyond its newest update, and returns the head of its queue.
        if offset > self._last_update_id + 10:
            offset = 0
        self.offset = offset or self.offset
        confirmed_count = next((i for i, u in enumerate(self.updates) if u["update_id"] >= offset), len(self.updates))
        del self.updates[:confirmed_count]
        await self._notify()
        try:
            await self.wait_until(lambda: self.updates, float(args.get("timeout") or 0.001))
        except TimeoutError:
            return []
        return self.updates[: min(int(args.get("limit") or 100), 100)]

    async def _handle_models(self, _: web.Request) -> web.StreamResponse:
        return web.json_response({"object": "list", "data": [{"id": "rig", "object": "model"}]})

    async def _handle_model(self, request: web.Request) -> web.StreamResponse:
        if self.is_model_unavailable:
            return web.json_response({"error": {"message": "unavailable"}}, status=503)
        self.last_request = body = await request.json()
        if error := validate_request(request, body):
            return web.json_response({"error": {"message": error}}, status=400)
        last_message = next(m for m in reversed(body["messages"]) if m["role"] in ("user", "tool"))
        routes = re.findall(r" · chat (\S+) · message (\S+)", get_message_text(last_message).split("\n\n")[0])
        can_send = any(tool["function"]["name"] == "channel_send" for tool in body.get("tools") or [])
        is_input = last_message["role"] == "user" and routes and can_send
        if is_input or last_message["role"] == "tool":
            (self.prompts if is_input else self.tool_results).append(get_message_text(last_message))
        await self._notify()
        if self.is_model_stalled:
            await asyncio.Event().wait()
        message: Json = {"role": "assistant", "content": "final text stays local"}
        if is_input:
            chat_id, message_id = routes[-1]
            text = self.reply_text or f"re {message_id}"
            arguments = json.dumps({"channel": "telegram", "destination": chat_id, "text": text})
            call = {
                "index": 0,
                "id": f"call_{len(self.prompts)}",
                "type": "function",
                "function": {"name": "channel_send", "arguments": arguments},
            }
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        envelope = {
            "id": "rig",
            "created": 1,
            "model": body["model"],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            return web.json_response(envelope | {"object": "chat.completion", "choices": [choice]})
        choices = [
            {"index": 0, "delta": message, "finish_reason": None},
            {"index": 0, "delta": {}, "finish_reason": finish_reason},
        ]
        chunks = [json.dumps(envelope | {"object": "chat.completion.chunk", "choices": [c]}) for c in choices]
        return web.Response(
            text="".join(f"data: {c}\n\n" for c in [*chunks, "[DONE]"]), content_type="text/event-stream"
        )
