"""Concurrent workers of each kind, which are killed while they hold items."""

import asyncio
import json
import os
import signal
import sys
from collections import defaultdict
from pathlib import Path

from serve_client import wait_for_logged_origin
from services import CHAT, build_update
from test_channel import HostTest
from worker import HANDLER_COUNT

ROOT = Path(__file__).parents[2]
NODE_WORKER = ["node", ROOT / "tests/interop/worker.js"]
PYTHON_WORKER = [sys.executable, ROOT / "tests/python/worker.py"]

WORKER_COUNT = 8
CHAT_COUNT = 100
MESSAGE_COUNT = int(os.environ.get("CHANBOX_TEST_MESSAGES", "400"))
# The sender of each of these replies is killed while its request is in flight.
FATAL_SEND_NUMBERS = tuple(MESSAGE_COUNT * percent // 100 for percent in (10, 25, 40, 55))
# A dead worker blocks its chat for this long, and a live one must not pause for longer.
LEASE_SECONDS = 8
TIMEOUT_SECONDS = 600


class ExternalHostTest(HostTest):
    """Runs the binary, with `kind = "external"`."""

    async def asyncSetUp(self):
        await super().asyncSetUp()
        self.config.write_text(
            f"inbox_limit = {MESSAGE_COUNT}\n{self.config.read_text()}failure_notices = false\nauto_reply = true\n"
            '[agent]\nkind = "external"\n[serve]\naddress = "127.0.0.1:0"\n'
        )
        self.environment = os.environ | {"LEASE_SECONDS": str(LEASE_SECONDS)}

    async def spawn_process(self, command, **options):
        async def kill_process():
            if process.returncode is None:
                process.kill()
            await process.wait()

        process = await asyncio.create_subprocess_exec(*command, env=self.environment, **options)
        self.addAsyncCleanup(kill_process)
        return process

    async def start_host(self, arguments, log_prefix="workers claim at", token_file="chanbox.db.worker-token"):
        """Return the host's origin, and export the workers' token."""
        log_path = self.directory / "log"
        with log_path.open("wb") as log:
            await self.spawn_process([os.environ["CHANBOX"], *arguments, "--config", self.config], stderr=log)
        await self.rig.wait_until(lambda: self.rig.poll_count, TIMEOUT_SECONDS)
        origin = await wait_for_logged_origin(log_path, log_prefix)
        self.environment["WORKER_TOKEN"] = (self.directory / token_file).read_text().strip()
        return origin


class WorkersTest(ExternalHostTest):
    async def supervise_worker(self, command):
        while await (await self.spawn_process(command)).wait() == -signal.SIGKILL:
            pass
        self.fail(f"a worker exited: {command}")

    async def wait_until_inbox_is_drained(self, min_send_count):
        await self.rig.wait_for_sends(min_send_count, TIMEOUT_SECONDS)
        while True:
            counts = json.loads(await asyncio.to_thread(self.run_command, "status", "--json"))["counts"]
            if counts["queued"] == counts["running"] == 0:
                return
            await asyncio.sleep(0.2)

    async def assert_ordered_processing(self, commands, items_per_worker=1):
        async def kill_sender(_, message):
            if any(
                self.rig.sent[number - 1] is message for number in FATAL_SEND_NUMBERS if number <= len(self.rig.sent)
            ):
                os.kill(int(message["text"].split()[0]), signal.SIGKILL)

        self.rig.on_send = kill_sender
        # Consecutive messages share a chat, so that concurrent claims would reorder them.
        chat_ids = {number: CHAT + (number - 1) // 4 % CHAT_COUNT for number in range(1, MESSAGE_COUNT + 1)}
        await self.rig.push_updates(
            *(build_update(number, str(number), chat={"id": id, "type": "private"}) for number, id in chat_ids.items())
        )
        max_interrupted_count = len(FATAL_SEND_NUMBERS) * items_per_worker
        async with asyncio.timeout(TIMEOUT_SECONDS), asyncio.TaskGroup() as tasks:
            supervisors = [tasks.create_task(self.supervise_worker(command)) for command in commands]
            await self.wait_until_inbox_is_drained(MESSAGE_COUNT - max_interrupted_count)
            for supervisor in supervisors:
                supervisor.cancel()

        replies = defaultdict(list)
        worker_ids = set()
        for sent in self.rig.sent:
            worker_id, number = map(int, sent["text"].split())
            self.assertEqual(int(sent["chat_id"]), chat_ids[number])
            replies[chat_ids[number]].append(number)
            worker_ids.add(worker_id)
        self.assertEqual(len(replies), CHAT_COUNT)
        self.assertGreaterEqual(len(worker_ids), len(commands))
        for numbers in replies.values():
            self.assertEqual(numbers, sorted(set(numbers)), "a chat's replies are repeated or out of order")

        numbers_by_state = defaultdict(set)
        for item in json.loads(self.run_command("inbox", "list", "--json", "--limit", str(2 * MESSAGE_COUNT))):
            numbers_by_state[item["state"]].add(int(item["message"]["text"]))
        done, interrupted = numbers_by_state["done"], numbers_by_state["interrupted"]
        self.assertEqual(done | interrupted, chat_ids.keys())
        self.assertLessEqual(done, {number for numbers in replies.values() for number in numbers})
        self.assertIn(len(interrupted), range(len(FATAL_SEND_NUMBERS), max_interrupted_count + 1))

    async def test_http_workers(self):
        origin = await self.start_host(["run"])
        await self.assert_ordered_processing([[*NODE_WORKER, "http", origin]] * WORKER_COUNT)

    async def test_mcp_workers_on_the_official_python_and_typescript_clients(self):
        arguments = ["mcp", "--port", "0", "--idle-timeout", f"{LEASE_SECONDS}s"]
        origin = await self.start_host(arguments, "MCP is at", "chanbox.db.token")
        commands = [[*NODE_WORKER, "mcp", origin], [*PYTHON_WORKER, "mcp", origin]]
        await self.assert_ordered_processing(commands * (WORKER_COUNT // len(commands)))

    async def test_python_handlers(self):
        """The handlers share the host's process, so each kill is a crash of the host too."""
        await self.assert_ordered_processing([[*PYTHON_WORKER, "listener", self.config]], HANDLER_COUNT)

    async def test_the_example_worker_replies(self):
        example = ROOT / "docs/worker.mjs"
        self.assertLess(len(example.read_text().splitlines()), 30)
        self.environment["CHANBOX_URL"] = await self.start_host(["run"])
        self.environment["CHANBOX_WORKER_TOKEN"] = self.environment["WORKER_TOKEN"]
        await self.spawn_process(["node", example])
        await self.rig.push_updates(build_update(1), build_update(2))
        await self.wait_until_inbox_is_drained(2)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["HELLO 1", "HELLO 2"])
        self.assertEqual(self.list_field("inbox", "state"), ["done", "done"])
