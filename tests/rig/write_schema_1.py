"""Writes the schema 1 databases in tests/fixtures: `write_schema_1.py BINARY OUTPUT_DIRECTORY`.

BINARY must be a release with schema 1. Each database is left by SIGKILL during a run, and then
checkpointed. tests/e2e/cli/upgrade.rs asserts the texts and the file contents below.
"""

import asyncio
import re
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from hosts import CONFIG, ENV
from platforms import Json, Platforms, build_send_call, build_stream, count_tool_results, get_run_messages
from services import build_update, get_message_text

FIRST_CHAT = 7001
SECOND_CHAT = 7002
JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
HANG_TEXT = "left running"
TIMEOUT = 300


async def complete_chat(request: Json) -> web.StreamResponse:
    """Reply `re: TEXT`, attach report.png if TEXT asks for the report, and never respond to `HANG_TEXT`."""
    if not request.get("tools"):
        return build_stream({"content": "the summary"})
    if count_tool_results(request):
        return build_stream({"content": "done"})
    text = get_message_text(get_run_messages(request)[0]).split("\n\n")[1].split("\n")[0]
    if text == HANG_TEXT:
        await asyncio.Event().wait()
    attachments = ["report.png"] if "report" in text else None
    call = build_send_call(request, f"re: {text}", attachments=attachments, reply_to=None)
    return build_stream({"tool_calls": [call]})


class Writer:
    """Submits input to a running host, and waits for its database to reflect it."""

    def __init__(self, directory: Path, platforms: Platforms, client: aiohttp.ClientSession) -> None:
        self.directory = directory
        self.platforms = platforms
        self.client = client
        self.update_id = 0

    async def wait_for_items(self, state: str, count: int) -> None:
        with closing(sqlite3.connect(self.directory / "chanbox.db")) as database:
            while database.execute("SELECT count(*) FROM inbox WHERE state = ?", [state]).fetchall()[0][0] < count:
                await asyncio.sleep(0.05)

    async def push_message(self, chat_id: int, text: str, has_photo: bool = False) -> None:
        """Return once the host has confirmed the update."""
        self.update_id += 1
        sender = {"id": chat_id, "is_bot": False, "first_name": "Test"}
        update = build_update(self.update_id, text, chat={"id": chat_id, "type": "private"}, **{"from": sender})
        if has_photo:
            message = update["message"]
            message |= {"caption": message.pop("text"), "photo": [{"file_id": "photo", "width": 1}]}
        await self.platforms.push_updates(update)
        await self.platforms.wait_until(lambda: self.platforms.offset > self.update_id, TIMEOUT)

    async def start_hanging_run(self, chat_id: int) -> None:
        request_count = len(self.platforms.model_requests)
        await self.push_message(chat_id, HANG_TEXT)
        await self.platforms.wait_until(lambda: len(self.platforms.model_requests) > request_count, TIMEOUT)

    async def post_request(self, path: str, content_type: str = "application/json", **options: Any) -> Any:
        origin = re.findall(r"the API is at (http://[\d.:]+)", (self.directory / "log").read_text())[0]
        token = (self.directory / "chanbox.db.token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        async with self.client.post(f"{origin}/api{path}", headers=headers, **options) as response:
            assert response.ok, f"POST {path}: {response.status} {await response.text()}"
            return await response.json()

    async def create_session(self, title: str) -> str:
        return str((await self.post_request("/sessions", json={"title": title}))["id"])

    async def stage_upload(self, session: str, filename: str) -> str:
        """The content is the PNG signature followed by `filename`."""
        content = PNG_SIGNATURE + filename.encode()
        upload = await self.post_request(f"/sessions/{session}/uploads?filename={filename}", "image/png", data=content)
        return str(upload["id"])

    async def submit_input(self, session: str, text: str, filename: str) -> None:
        attachments = [await self.stage_upload(session, filename)]
        await self.post_request(f"/sessions/{session}/input", json={"text": text, "attachments": attachments})


async def write_run_data(writer: Writer) -> None:
    await writer.push_message(FIRST_CHAT, "first chat's history")
    await writer.push_message(SECOND_CHAT, "second chat's history", has_photo=True)
    await writer.wait_for_items("done", 2)
    await writer.start_hanging_run(FIRST_CHAT)
    await writer.push_message(FIRST_CHAT, "first chat's queued input")
    await writer.push_message(SECOND_CHAT, "second chat's queued input")


async def write_serve_data(writer: Writer) -> None:
    await writer.push_message(FIRST_CHAT, "before the compaction")
    await writer.push_message(FIRST_CHAT, "/compact")
    await writer.push_message(FIRST_CHAT, "first chat's history")
    await writer.wait_for_items("done", 3)
    await writer.push_message(SECOND_CHAT, "second chat's history", has_photo=True)
    await writer.wait_for_items("done", 4)

    active_session = await writer.create_session("active")
    await writer.submit_input(active_session, "the active report", "admitted.png")
    trashed_session = await writer.create_session("trashed")
    await writer.submit_input(trashed_session, "the trashed report", "trashed.png")
    await writer.wait_for_items("done", 6)
    await writer.post_request(f"/sessions/{trashed_session}/trash")

    # With `concurrency = 1`, this run keeps all later input queued.
    await writer.start_hanging_run(FIRST_CHAT)
    await writer.push_message(FIRST_CHAT, "first chat's queued input")
    await writer.push_message(SECOND_CHAT, "second chat's queued input")
    await writer.submit_input(active_session, "operator's queued input", "queued.png")
    await writer.stage_upload(active_session, "staged.png")


async def write_database(
    binary: Path, arguments: list[str], write_data: Callable[[Writer], Awaitable[None]], output_path: Path
) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "files").mkdir()
        (directory / "files/report.png").write_bytes(PNG_SIGNATURE + b"report.png")
        async with Platforms() as platforms, aiohttp.ClientSession() as client, asyncio.timeout(TIMEOUT):
            platforms.model = complete_chat
            platforms.files["photo"] = JPEG_SIGNATURE + b"photo"
            config = CONFIG.format(origin=platforms.origin, inbox_limit=1000)
            config = f'workspace = "files"\n{config}auto_reply = true\n\n[serve]\nconcurrency = 1\n'
            (directory / "chanbox.toml").write_text(config)
            with (directory / "log").open("wb") as log:
                process = await asyncio.create_subprocess_exec(binary, *arguments, cwd=directory, env=ENV, stderr=log)
            try:
                await platforms.wait_until(lambda: platforms.poll_count, TIMEOUT)
                await write_data(Writer(directory, platforms, client))
            finally:
                process.kill()
                await process.wait()
        with closing(sqlite3.connect(directory / "chanbox.db")) as database:
            [(version,)] = database.execute("PRAGMA user_version").fetchall()
            assert version == 1, f"{binary} wrote schema {version}, expected 1"
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copyfile(directory / "chanbox.db", output_path)


async def main(binary: Path, output_directory: Path) -> None:
    await write_database(binary, ["run"], write_run_data, output_directory / "schema-1-run.db")
    await write_database(binary, ["serve", "--port", "0"], write_serve_data, output_directory / "schema-1-serve.db")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
