"""Times one message through each interface, from 1 byte to a 20 MiB file: `interfaces.py target/release/chanbox`.

Figures are medians in milliseconds, and each send is checked for complete delivery.
A 256 KiB text is about 64 Telegram requests. The Python package is timed if it can be imported.
"""

import argparse
import asyncio
import importlib
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hosts import ENV
from scripted_services import ScriptedServices
from serve_client import run_command, run_server, wait_for_event, write_config
from services import CHAT, TOKEN, Json

ROUND_COUNT = 9
FILENAME = "large.mp4"
FILE_BYTES = 20 << 20


@dataclass(frozen=True)
class Payload:
    name: str
    text: str
    files: tuple[str, ...] = ()


Send = Callable[[Payload], Awaitable[None]]


def assert_delivered(services: ScriptedServices, payload: Payload) -> None:
    assert "".join(part["text"] for part in services.sent) == payload.text
    assert services.uploaded_byte_count // FILE_BYTES == len(payload.files)
    services.sent = []
    services.uploaded_byte_count = 0


@asynccontextmanager
async def open_cli(chanbox: Path, directory: Path, services: ScriptedServices) -> AsyncIterator[Send]:
    """Each message starts a process."""

    async def send_payload(payload: Payload) -> None:
        files = [f"--file=files/{name}" for name in payload.files]
        await run_command(chanbox, directory, "send", "telegram", str(CHAT), "-", *files, stdin_text=payload.text)
        assert_delivered(services, payload)

    yield send_payload


@asynccontextmanager
async def open_mcp(chanbox: Path, directory: Path, services: ScriptedServices) -> AsyncIterator[Send]:
    """`channel_send` over standard input and output, including the commit of its send record."""
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        chanbox, "mcp", "--log=warn", cwd=directory, env=ENV, stdin=pipe, stdout=pipe
    )

    async def call_method(method: str, params: Json) -> Any:
        assert process.stdin and process.stdout
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        )
        return json.loads(await process.stdout.readline())["result"]

    async def send_payload(payload: Payload) -> None:
        arguments = {"channel": "telegram", "destination": CHAT, "text": payload.text, "attachments": payload.files}
        result = await call_method("tools/call", {"name": "channel_send", "arguments": arguments})
        assert not result.get("isError"), result
        assert_delivered(services, payload)

    try:
        client_info = {"name": "rig", "version": "1"}
        await call_method(
            "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info}
        )
        assert process.stdin
        process.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        yield send_payload
    finally:
        process.kill()
        await process.wait()


@asynccontextmanager
async def open_api(chanbox: Path, directory: Path, services: ScriptedServices) -> AsyncIterator[Send]:
    """Submit input to a new session, and read back the model's equal delivery. Uploads are limited to 8 MiB."""
    async with run_server(chanbox, directory, services) as client, client.open_event_stream() as events:

        async def send_payload(payload: Payload) -> None:
            session = (await client.call_api("POST", "/sessions", json={}))["id"]
            address = {"channel": "builtin.web", "destination": session}
            services.send_arguments = address | {"text": payload.text, "attachments": payload.files}
            await client.call_api(
                "POST", f"/sessions/{session}/input", json={"text": payload.text or "the file, please"}
            )
            await wait_for_event(events, "run_ended")
            [delivery] = (await client.call_api("GET", f"/sessions/{session}/history"))["deliveries"]["current"]
            assert delivery["text"] == payload.text and len(delivery["assets"]) == len(payload.files)
            for asset in delivery["assets"]:
                url = f"{client.api_url}/sessions/{session}/deliveries/{delivery['id']}/assets/{asset['id']}"
                async with client.http.get(url) as response:
                    assert len(await response.read()) == FILE_BYTES

        yield send_payload


@asynccontextmanager
async def open_python(chanbox: Path, directory: Path, services: ScriptedServices) -> AsyncIterator[Send]:
    """`Channel.send`, in the process that also runs the fake Telegram."""
    package = importlib.import_module("chanbox")
    data = (directory / "files" / FILENAME).read_bytes()
    origins = {"https://api.telegram.org": services.origin}
    async with package.Channel("telegram", secrets={"token": TOKEN}, origins=origins) as channel:

        async def send_payload(payload: Payload) -> None:
            files = [package.File(name, "video/mp4", data) for name in payload.files]
            await channel.send(package.Outbound(str(CHAT), payload.text, files=files))
            assert_delivered(services, payload)

        yield send_payload


async def measure_median_ms(send: Send, payload: Payload) -> float:
    durations = []
    for _ in range(1 + ROUND_COUNT):
        start_time = time.perf_counter()
        await asyncio.wait_for(send(payload), 120)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:]) * 1e3


async def main(chanbox: Path, directory: Path) -> None:
    rng = random.Random(3)
    text = "".join(rng.choices('etaoinshrdlu  ,.%"/', k=(256 << 10) - 1)) + "."
    payloads = [Payload("1 byte", "x"), Payload("4 KiB", text[:4096]), Payload("256 KiB", text)]
    payloads.append(Payload("20 MiB file", "", (FILENAME,)))
    interfaces = {"chanbox send": open_cli, "MCP channel_send": open_mcp, "API input to reply": open_api}
    if find_spec("chanbox"):
        interfaces["Python Channel.send"] = open_python
    print(f"{'milliseconds':24}" + "".join(f"{payload.name:>13}" for payload in payloads))
    for name, open_interface in interfaces.items():
        services = ScriptedServices()
        async with services:
            write_config(directory, services.origin, agent_config="compact_at_tokens = 1_000_000")
            (directory / "files" / FILENAME).write_bytes(b"\0\0\0\x18ftypisom" + rng.randbytes(FILE_BYTES - 12))
            async with open_interface(chanbox, directory, services) as send:
                print(
                    f"{name:24}" + "".join([f"{await measure_median_ms(send, payload):13.1f}" for payload in payloads])
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chanbox", type=Path)
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(parser.parse_args().chanbox.resolve(), Path(temporary_directory)))
