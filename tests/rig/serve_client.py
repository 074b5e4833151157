"""Runs `chanbox serve` against the rig's services, and calls its API as the console does."""

import asyncio
import json
import re
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from hosts import CONFIG, ENV
from services import Json, Services


@dataclass
class ServeClient:
    process: subprocess.Popen[bytes]
    http: aiohttp.ClientSession
    api_url: str
    monitor_url: str

    async def call_api(self, method: str, path: str, **options: Any) -> Any:
        async with self.http.request(method, self.api_url + path, **options) as response:
            assert response.ok, f"{method} {path}: {response.status} {await response.text()}"
            return await response.json()

    async def get_metrics(self) -> str:
        async with self.http.get(f"{self.monitor_url}/metrics", raise_for_status=True) as response:
            return await response.text()

    @asynccontextmanager
    async def open_event_stream(self) -> AsyncIterator[AsyncIterator[Json]]:
        no_timeout = aiohttp.ClientTimeout()
        async with self.http.get(f"{self.api_url}/events", raise_for_status=True, timeout=no_timeout) as response:
            yield (json.loads(line[5:]) async for line in response.content if line.startswith(b"data:"))


async def wait_for_event(events: AsyncIterator[Json], event_type: str) -> Json:
    async with asyncio.timeout(60):
        while (event := await anext(events))["type"] != event_type:
            pass
    return event


def write_config(directory: Path, origin: str, agent_config: str = "") -> None:
    """Write the config of `hosts.run_host`, plus a workspace, a monitor, `auto_reply`, and `agent_config`."""
    (directory / "files").mkdir(exist_ok=True)
    base = CONFIG.format(origin=origin, inbox_limit=100_000).replace("[agent]\n", f"[agent]\n{agent_config}\n")
    config = f'workspace = "files"\nmonitor_address = "127.0.0.1:0"\n{base}auto_reply = true\n'
    (directory / "chanbox.toml").write_text(config)


@asynccontextmanager
async def run_server(chanbox: Path, directory: Path, services: Services) -> AsyncIterator[ServeClient]:
    """Yield at the first poll. `directory` must contain a config; the output goes to `directory/log`."""
    log_path = directory / "log"
    poll_count = services.poll_count
    with log_path.open("wb") as log:
        command = [str(chanbox), "serve", "--port", "0"]
        process = subprocess.Popen(command, cwd=directory, env=ENV, stdin=subprocess.DEVNULL, stderr=log)
    try:
        await services.wait_until(lambda: services.poll_count > poll_count, 120)
        api_origin = await wait_for_logged_origin(log_path, "the API is at")
        monitor_origin = await wait_for_logged_origin(log_path, "/health at")
        headers = {"Authorization": f"Bearer {(directory / 'chanbox.db.token').read_text().strip()}"}
        async with aiohttp.ClientSession(headers=headers, read_bufsize=4 << 20) as http:
            yield ServeClient(process, http, f"{api_origin}/api", monitor_origin)
    except Exception as error:
        error.add_note(log_path.read_text()[-2000:])
        raise
    finally:
        process.kill()
        process.wait()


async def wait_for_logged_origin(log_path: Path, prefix: str) -> str:
    """Return the origin that follows `prefix` in the log."""
    async with asyncio.timeout(10):
        while not (match := re.search(rf"{prefix} (http://[\d.:]+)", log_path.read_text())):
            await asyncio.sleep(0.001)
    return match[1]


async def run_command(chanbox: Path, directory: Path, *arguments: str, stdin_text: str = "") -> bytes:
    """Run a command, assert that it succeeds, and return its standard output."""
    process = await asyncio.create_subprocess_exec(
        chanbox, *arguments, cwd=directory, env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    output, _ = await process.communicate(stdin_text.encode())
    assert process.returncode == 0, f"{arguments} exited with status {process.returncode}"
    return output
