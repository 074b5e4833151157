"""Times `chanbox serve` with a small database and a large one: `growth.py target/release/chanbox`.

The large one has ten million finished items, a session of 10,000 turns and 10,000 sessions, in 3 GB of temporary files.
The hosts are measured alternately, so noise affects both. Figures are medians, with a warm page cache.
"""

import argparse
import asyncio
import itertools
import statistics
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from hosts import get_resident_mib
from scripted_services import ScriptedServices
from seed_database import FIRST_CHAT, DatabaseSize, seed_database
from serve_client import run_command, run_server, wait_for_event, write_config
from services import Json, build_update

ROUND_COUNT = 21
SMALL_SIZE = DatabaseSize(item_count=1000, turn_count=100, session_count=100)


class Host:
    """One database with its own services, and the operations that are timed on it."""

    def __init__(self, chanbox: Path, directory: Path, size: DatabaseSize) -> None:
        self.chanbox = chanbox
        self.directory = directory
        self.services = ScriptedServices()
        self.size = size
        self.update_ids = itertools.count(1)
        self.turn_indexes = itertools.count()
        self.first_input = {"id": str(uuid.uuid4()), "text": "hello"}

    async def create_database(self, stack: AsyncExitStack) -> None:
        await stack.enter_async_context(self.services)
        write_config(self.directory, self.services.origin)
        async with (
            run_server(self.chanbox, self.directory, self.services) as client,
            client.open_event_stream() as events,
        ):
            self.operator_session = (await client.call_api("POST", "/sessions", json={}))["id"]
            self.set_reply_destination("builtin.web", self.operator_session)
            await client.call_api("POST", f"/sessions/{self.operator_session}/input", json=self.first_input)
            await wait_for_event(events, "run_ended")
        seed_database(self.directory / "chanbox.db", self.operator_session, self.size)

    def set_reply_destination(self, channel: str, destination: object) -> None:
        self.services.send_arguments = {
            "channel": channel,
            "destination": destination,
            "text": "a reply of a few words",
        }

    async def start_and_stop(self) -> None:
        async with run_server(self.chanbox, self.directory, self.services):
            pass

    async def start_server(self, stack: AsyncExitStack) -> None:
        self.client = await stack.enter_async_context(run_server(self.chanbox, self.directory, self.services))
        self.events: AsyncIterator[Json] = await stack.enter_async_context(self.client.open_event_stream())

    async def run_chat_turn(self) -> None:
        """Spans from the update to the run's end, in a session that is not in memory."""
        chat = {
            "id": FIRST_CHAT + next(self.turn_indexes) * self.size.session_count // (ROUND_COUNT + 1),
            "type": "private",
        }
        self.set_reply_destination("telegram", chat["id"])
        await self.services.push_updates(build_update(next(self.update_ids), chat=chat))
        assert (await wait_for_event(self.events, "run_ended"))["state"] == "done"
        assert int(self.services.sent[-1]["chat_id"]) == chat["id"]

    async def run_operator_turn(self) -> None:
        self.set_reply_destination("builtin.web", self.operator_session)
        await self.client.call_api("POST", f"/sessions/{self.operator_session}/input", json={"text": "hello"})
        assert (await wait_for_event(self.events, "run_ended"))["state"] == "done"

    async def repeat_input(self) -> None:
        assert (await self.client.call_api("POST", f"/sessions/{self.operator_session}/input", json=self.first_input))[
            "duplicate"
        ]

    async def claim_input(self) -> None:
        """Spans from the input to the start of its run, which is then stopped."""
        self.services.is_model_stalled = True
        await self.client.call_api("POST", f"/sessions/{self.operator_session}/input", json={"text": "hello"})
        await wait_for_event(self.events, "run_started")
        await self.client.call_api("POST", f"/sessions/{self.operator_session}/stop")
        await wait_for_event(self.events, "run_ended")

    async def admit_batch(self) -> None:
        """Ends when a poll confirms the batch. The model is stalled so that nothing else is written."""
        self.services.is_model_stalled = True
        batch = [build_update(number) for number in itertools.islice(self.update_ids, 100)]
        await self.services.push_updates(*batch)
        await self.services.wait_for_confirmation(batch[-1]["update_id"])

    async def run_cli(self, command_line: str) -> None:
        await run_command(self.chanbox, self.directory, *command_line.split())

    async def get_path(self, path: str) -> None:
        async with self.client.http.get(self.client.api_url + path.format(session=self.operator_session)) as response:
            assert response.ok and await response.read(), path

    async def get_metrics(self) -> None:
        assert "chanbox_inbox_items" in await self.client.get_metrics()


COMMANDS = [
    "status",
    "inbox list",
    "inbox list --state failed",
    "inbox list --channel quiet",
    "sends list",
    "sends list --outcome unknown",
    "sends list --channel quiet",
]
PATHS = ["/status", "/inbox", "/inbox?channel=telegram", "/sends", "/sessions", "/sessions/{session}/history"]


def print_row(name: str, small: float, large: float) -> None:
    print(f"{name:36}{small:10.2f}{large:10.2f}{large / small:9.1f}x", flush=True)


async def compare_hosts(name: str, hosts: list[Host], operation: Callable[[Host], Awaitable[None]]) -> None:
    """The first round is a warm-up. A slow `operation` gets fewer rounds."""
    durations: list[list[float]] = [[] for _ in hosts]
    while len(durations[0]) <= ROUND_COUNT and (len(durations[0]) < 4 or sum(map(sum, durations)) < 3):
        for host, host_durations in zip(hosts, durations, strict=True):
            start_time = time.perf_counter()
            await operation(host)
            host_durations.append(time.perf_counter() - start_time)
    print_row(name, *(statistics.median(host_durations[1:]) * 1e3 for host_durations in durations))


async def main(chanbox: Path, large_size: DatabaseSize) -> None:
    async with AsyncExitStack() as stack:
        hosts = []
        for size in (SMALL_SIZE, large_size):
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            hosts.append(Host(chanbox, directory, size))
            await hosts[-1].create_database(stack)
        print(f"{'milliseconds':36}{'small':>10}{'large':>10}")
        await compare_hosts("start to first poll, and kill", hosts, Host.start_and_stop)
        for host in hosts:
            await host.start_server(stack)
        await compare_hosts("a turn in one of the sessions", hosts, Host.run_chat_turn)
        await compare_hosts("a turn in the long session", hosts, Host.run_operator_turn)
        await compare_hosts("a repeated input", hosts, Host.repeat_input)
        print_row("resident MiB", *(get_resident_mib(host.client.process) for host in hosts))
        for command_line in COMMANDS:
            await compare_hosts(command_line, hosts, partial(Host.run_cli, command_line=command_line))
        await compare_hosts("GET /metrics", hosts, Host.get_metrics)
        for path in PATHS:
            await compare_hosts(f"GET {path}", hosts, partial(Host.get_path, path=path))
        await compare_hosts("input, claim and stop", hosts, Host.claim_input)
        await compare_hosts("admission of 100", hosts, Host.admit_batch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chanbox", type=Path)
    parser.add_argument("--items", type=int, default=10_000_000)
    args = parser.parse_args()
    asyncio.run(
        main(args.chanbox.resolve(), DatabaseSize(item_count=args.items, turn_count=10_000, session_count=10_000))
    )
