"""Loads `chanbox serve` while its services fail: `soak.py target/release/chanbox [--minutes 20]`.

It fails if a message is lost or answered twice, if a send's recorded outcome differs from Telegram's, or if memory,
descriptors or the write-ahead log are much larger in the last quarter than in the first.
"""

import argparse
import asyncio
import os
import random
import sqlite3
import statistics
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from aiohttp import web
from hosts import get_resident_mib
from serve_client import ServeClient, run_server, write_config
from services import Json, Services, build_error_response, build_update

# High enough that the allocator's free lists stabilise early, and that a leak of 50 bytes per message is detected.
MESSAGES_PER_SECOND = 100
# More sessions than the host caches.
CHAT_COUNT = 50
FAULT_PROBABILITY = 0.01
OUTCOMES = {"reset": "unknown", "5xx": "unknown", "429": "refused", "stall": "unknown"}
# Short timeouts expire during a stall, and small contexts are compacted within the first quarter.
AGENT_CONFIG = 'timeout = "2s"\ncompact_at_tokens = 2000'
LIMITS_CONFIG = 'limits = { send_timeout = "2s" }\n'
STALL_SECONDS = 4
MAX_GROWTH = 1.25


class FaultyServices(Services):
    """Fails a fraction of the polls, model requests and sends. A send fails after it has been recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.rng = random.Random(4)
        self.faults: Counter[str] = Counter()
        self.attempts: list[tuple[str, str]] = []
        """The text of each send, and the outcome that the host must record."""
        self.on_send = self._handle_send

    def get_reply_attempts(self) -> list[tuple[str, str]]:
        """Return `attempts` without failure notices, which are not recorded as sends."""
        return [(text, outcome) for text, outcome in self.attempts if text.startswith("re ")]

    def _choose_fault(self, operation: str) -> str | None:
        if self.rng.random() >= FAULT_PROBABILITY:
            return None
        fault = self.rng.choice(list(OUTCOMES))
        self.faults[f"{operation} {fault}"] += 1
        return fault

    async def _inject_fault(self, request: web.Request, fault: str) -> web.Response:
        if fault == "429":
            return build_error_response(429, retry_after=1)
        if fault == "stall":
            await asyncio.sleep(STALL_SECONDS)
        if fault == "reset" and request.transport:
            request.transport.abort()
        return build_error_response(502)

    async def _handle_send(self, request: web.Request, message: Json) -> web.Response | None:
        fault = self._choose_fault("send")
        self.attempts.append((message["text"], OUTCOMES[fault] if fault else "sent"))
        return await self._inject_fault(request, fault) if fault else None

    async def _handle_telegram(self, request: web.Request) -> web.StreamResponse:
        if request.match_info["method"] == "getUpdates" and (fault := self._choose_fault("poll")):
            return await self._inject_fault(request, fault)
        return await super()._handle_telegram(request)

    async def _handle_model(self, request: web.Request) -> web.StreamResponse:
        fault = self._choose_fault("model")
        return await (self._inject_fault(request, fault) if fault else super()._handle_model(request))


def sample_resources(client: ServeClient, directory: Path) -> dict[str, float]:
    return {
        # File-backed pages vary with the page cache, and would hide a leak.
        "private MiB": get_resident_mib(client.process, "RssAnon"),
        "descriptors": len(os.listdir(f"/proc/{client.process.pid}/fd")),
        "WAL MiB": (directory / "chanbox.db-wal").stat().st_size / 2**20,
    }


def read_cpu_seconds(client: ServeClient) -> float:
    user, system = Path(f"/proc/{client.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def generate_load(
    client: ServeClient, services: FaultyServices, directory: Path, seconds: int
) -> list[dict[str, float]]:
    """Push updates at a constant rate. Each second, read the API and the metrics, and sample the resource usage."""
    samples = []
    rng = random.Random(5)
    start_time = time.monotonic()
    for number in range(1, seconds * MESSAGES_PER_SECOND + 1):
        await asyncio.sleep(start_time + number / MESSAGES_PER_SECOND - time.monotonic())
        await services.push_updates(build_update(number, chat={"id": 1 + rng.randrange(CHAT_COUNT), "type": "private"}))
        if number % MESSAGES_PER_SECOND == 0:
            for session in await client.call_api("GET", "/sessions?limit=1"):
                await client.call_api("GET", f"/sessions/{session['id']}/history?limit=20")
            await client.get_metrics()
            samples.append(sample_resources(client, directory))
    return samples


async def wait_for_drain(client: ServeClient, services: FaultyServices, message_count: int) -> None:
    await services.wait_for_confirmation(message_count, 120)
    async with asyncio.timeout(120):
        while True:
            counts = (await client.call_api("GET", "/status"))["counts"]
            is_resend_pending = "refused" in dict(services.get_reply_attempts()).values()
            if not (counts["queued"] or counts["running"] or is_resend_pending):
                return
            await asyncio.sleep(0.5)


def assert_database_matches(database_path: Path, services: FaultyServices, message_count: int) -> None:
    with closing(sqlite3.connect(database_path)) as connection:
        items = connection.execute("SELECT CAST(message_id AS INTEGER), state FROM inbox ORDER BY 1").fetchall()
        sends = connection.execute("SELECT text, outcome FROM sends").fetchall()
    print(f"items: {dict(Counter(state for _, state in items))}")
    print(f"sends: {dict(Counter(outcome for _, outcome in sends))}")
    assert [number for number, _ in items] == list(range(1, message_count + 1)), "a message was lost or stored twice"
    attempts = services.get_reply_attempts()
    # Only a refused attempt may be followed by a resend.
    replies = Counter(text for text, outcome in attempts if outcome != "refused")
    expected = Counter(f"re {number}" for number, _ in items)
    assert replies == expected, f"missing: {list(expected - replies)}; repeated: {list(replies - expected)}"
    assert sorted(sends) == sorted(attempts), set(sends) ^ set(attempts)


def compare_quarters(samples: list[dict[str, float]]) -> list[str]:
    """Print the median and the peak of each quarter, and return the metrics that exceeded `MAX_GROWTH`."""
    quarter_length = len(samples) // 4
    grown_metrics = []
    print(f"{'median (peak) by quarter':26}" + "".join(f"{name:>16}" for name in ("first", "second", "third", "last")))
    for name in samples[0]:
        quarters = [
            [sample[name] for sample in samples[n * quarter_length : (n + 1) * quarter_length]] for n in range(4)
        ]
        cells = [f"{statistics.median(values):.1f} ({max(values):.1f})" for values in quarters]
        print(f"{name:26}" + "".join(f"{cell:>16}" for cell in cells))
        if statistics.median(quarters[-1]) > MAX_GROWTH * statistics.median(quarters[0]):
            grown_metrics.append(name)
    return grown_metrics


async def main(chanbox: Path, directory: Path, seconds: int) -> None:
    services = FaultyServices()
    message_count = seconds * MESSAGES_PER_SECOND
    async with services:
        write_config(directory, services.origin, AGENT_CONFIG)
        with (directory / "chanbox.toml").open("a") as config:
            config.write(LIMITS_CONFIG)
        async with run_server(chanbox, directory, services) as client:
            samples = await generate_load(client, services, directory, seconds)
            print(f"{message_count} messages in {seconds} s, on {read_cpu_seconds(client) / seconds:.1%} of a core")
            print(f"{services.faults.total()} faults: {dict(sorted(services.faults.items()))}")
            grown_metrics = compare_quarters(samples)
            await wait_for_drain(client, services, message_count)
    assert_database_matches(directory / "chanbox.db", services, message_count)
    assert not grown_metrics, f"grew by more than {MAX_GROWTH}x: {grown_metrics}"
    print("Each message was stored once and had one unrefused reply attempt, and each recorded outcome is correct.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chanbox", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(args.chanbox.resolve(), Path(temporary_directory), round(args.minutes * 60)))
