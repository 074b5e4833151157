"""The rig's services, with a Telegram that accepts documents and a model whose `channel_send` call is scripted."""

import asyncio
import json

from aiohttp import web
from services import CHAT, Json, Services


class ScriptedServices(Services):
    """The model answers each input with one `channel_send` whose arguments are `send_arguments`."""

    def __init__(self) -> None:
        super().__init__()
        self.uploaded_byte_count = 0
        self.send_arguments: Json = {}

    async def _handle_telegram(self, request: web.Request) -> web.StreamResponse:
        if request.match_info["method"] != "sendDocument":
            return await super()._handle_telegram(request)
        async for chunk in request.content.iter_any():
            self.uploaded_byte_count += len(chunk)
        return web.json_response({"ok": True, "result": {"message_id": 1, "chat": {"id": CHAT, "type": "private"}}})

    async def _handle_model(self, request: web.Request) -> web.StreamResponse:
        if self.is_model_stalled:
            await asyncio.Event().wait()
        delta: Json = {"content": "done"}
        if (await request.json())["messages"][-1]["role"] == "user":
            function = {"name": "channel_send", "arguments": json.dumps(self.send_arguments)}
            delta = {"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": function}]}
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
