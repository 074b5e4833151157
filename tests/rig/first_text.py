"""Times the first visible text of a streamed reply: `first_text.py target/release/chanbox`.

Each figure runs from a write of the model's stream to the arrival of the host's request at the Telegram fake.
Exits with status 1 if the 95th percentile of the first text exceeds the target.
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web
from hosts import run_host
from services import Json, Services, build_update

TARGET_MS = 300


class StreamingServices(Services):
    """The model writes one token, waits until the chat shows it, and then finishes."""

    def __init__(self) -> None:
        super().__init__()
        self.first_text_ms: list[float] = []
        self.finished_at = 0.0
        self._draft_arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def _handle_telegram(self, request: web.Request) -> web.StreamResponse:
        if request.match_info["method"] != "sendMessageDraft":
            return await super()._handle_telegram(request)
        text = (await request.json())["text"]
        assert text.startswith("Hello"), f"draft text: {text!r}"
        self._draft_arrivals.put_nowait(time.perf_counter())
        return web.json_response({"ok": True, "result": True})

    async def _handle_model(self, request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        started_at = time.perf_counter()
        await response.write(encode_chunk({"role": "assistant", "content": "Hello"}, None))
        self.first_text_ms.append((await self._draft_arrivals.get() - started_at) * 1000)
        self.finished_at = time.perf_counter()
        await response.write(encode_chunk({"content": " there."}, "stop") + b"data: [DONE]\n\n")
        return response


def encode_chunk(delta: Json, finish_reason: str | None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


def print_distribution(label: str, samples_ms: list[float]) -> float:
    """Print one row, and return the 95th percentile."""
    percentile_95 = statistics.quantiles(samples_ms, n=20, method="inclusive")[-1]
    median = statistics.median(samples_ms)
    print(f"{label}: median {median:.1f} ms, p95 {percentile_95:.1f} ms, max {max(samples_ms):.1f} ms")
    return percentile_95


async def measure_replies(binary: str, reply_count: int) -> bool:
    final_text_ms = []
    async with StreamingServices() as services:
        with (
            tempfile.TemporaryDirectory() as directory,
            run_host(binary, Path(directory), services.origin, agent_config='reply = "text"'),
        ):
            for update_id in range(1, reply_count + 1):
                await services.push_updates(build_update(update_id))
                arrived_at = await services.wait_for_sends(update_id, timeout=120)
                final_text_ms.append((arrived_at - services.finished_at) * 1000)
        assert [message["text"] for message in services.sent] == ["Hello there."] * reply_count
    percentile_95 = print_distribution(f"first token to first text (target {TARGET_MS} ms)", services.first_text_ms)
    print_distribution("last token to final text", final_text_ms)
    return percentile_95 <= TARGET_MS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--replies", type=int, default=40)
    arguments = parser.parse_args()
    sys.exit(0 if asyncio.run(measure_replies(arguments.binary, arguments.replies)) else 1)
