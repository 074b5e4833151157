"""Times a healthy channel's replies beside ten hostile channels, under a memory cap of 2 GiB.

Usage: `containment.py target/release/chanbox`. A reply is timed from the Telegram update to its `sendMessage`. The exit
status is 1 unless the median stays within 3x of the idle median, and p99 under 250 ms.

The cap is applied in two ways: by `ulimit -d`, and by the `guest_memory` that a cgroup of 2 GiB would select. In both,
a watchdog kills the host if its resident memory exceeds the cap.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web
from guests import (
    MINIMAL_MANIFEST,
    WEBHOOK_TABLE,
    build_guest_table,
    build_module,
    build_wasm_table,
    build_wide_call_module,
    package_connector,
)
from harness import MIB, Host, Json, Services, build_telegram_table, get_last_input, wait_until

CAP_MIB = 2048
MAX_MEDIAN_RATIO = 3
MAX_P99_MS = 250
CHAT_COUNT = 50
WARM_UP_COUNT = 20
CONCURRENT_DELIVERIES = 16

# Each name is also the guest's mode. The benchmark keeps 16 calls of each webhook guest in flight.
LISTENER_GUESTS = ["spin", "crash", "stall", "flood"]
WEBHOOK_GUESTS = ["hold_memory", "fill_memory", "spin_in_calls", "spin_in_bursts"]


async def build_hostile_tables(binary: str, directory: Path, services: Services) -> str:
    tables = []
    unloadable_modules = {
        "compile_bomb": build_wide_call_module(5000),
        "unloadable": build_module("(table 1 funcref) " * 4),
    }
    for name in [*LISTENER_GUESTS, *WEBHOOK_GUESTS, *unloadable_modules]:
        project = directory / name
        project.mkdir()
        if name in unloadable_modules:
            manifest = MINIMAL_MANIFEST + "capabilities = []"
            digest = await package_connector(binary, project, unloadable_modules[name], manifest)
            table = build_wasm_table(digest).replace("channels.guest", f"channels.{name}")
        else:
            extra_rules = WEBHOOK_TABLE if name in WEBHOOK_GUESTS else ""
            table = await build_guest_table(binary, project, services, name, name, extra_rules=extra_rules)
        tables.append(table.replace("connector.wasm", f"{name}/connector.wasm"))
    return "".join(tables)


async def deliver_repeatedly(host: Host, channel: str) -> None:
    while True:
        await host.post_webhook(channel, 1)
        await asyncio.sleep(0.5)


async def stall_hostile_runs(_: web.Request, body: Json) -> None:
    """Make hostile input hold its run slots, which also keeps this process from becoming the bottleneck."""
    if "telegram" not in get_last_input(body):
        await asyncio.Event().wait()


async def measure_replies(services: Services, count: int, interval: float) -> list[float]:
    latencies_ms = []
    for index in range(count):
        sent_count = len(services.sent)
        start_time = time.monotonic()
        services.push_message(index % CHAT_COUNT + 1)
        await wait_until(lambda: len(services.sent) > sent_count, 60, interval)  # noqa: B023
        latencies_ms.append((services.sent[sent_count]["time"] - start_time) * 1e3)
    return latencies_ms


async def report_hostile_channels(host: Host) -> None:
    """Print each channel's state, and fail if one that should have run did not."""
    for channel in (await host.call_api("GET", "/channels"))["channels"]:
        name = channel["name"]
        status = channel["status"]
        health = status["health"]
        print(
            f"  {name:15} {status['state']:10} fuel {health['fuel_used']:<14} "
            f"peak {health['memory_peak'] // MIB:>3} MiB  {status['last_error'] or '':.110}"
        )
        assert health["memory_peak"] or name not in LISTENER_GUESTS + WEBHOOK_GUESTS, f"{name} never ran"


async def run_host(binary: str, cap: str, is_hostile: bool, count: int, interval: float) -> tuple[float, float]:
    """Return the median and p99 of the reply latency, in milliseconds."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        async with Services() as services:
            services.on_model = stall_hostile_runs
            tables = build_telegram_table(services)
            if is_hostile:
                tables += await build_hostile_tables(binary, directory, services)
            top_level = f'guest_memory = "{CAP_MIB // 2}MiB"' if cap == "guest_memory" else ""
            prefix = ("prlimit", f"--data={CAP_MIB * MIB}") if cap == "ulimit" else ()
            host = Host(binary, directory, services, tables, top_level=top_level)
            async with host.start_process(prefix=prefix, rss_limit_mib=CAP_MIB):
                await wait_until(lambda: services.poll_count, 240)
                channels = WEBHOOK_GUESTS * CONCURRENT_DELIVERIES if is_hostile else []
                deliveries = [asyncio.create_task(deliver_repeatedly(host, channel)) for channel in channels]
                latencies_ms = (await measure_replies(services, WARM_UP_COUNT + count, interval))[WARM_UP_COUNT:]
                if is_hostile:
                    await report_hostile_channels(host)
                for delivery in deliveries:
                    delivery.cancel()
    median = statistics.median(latencies_ms)
    p99 = statistics.quantiles(latencies_ms, n=100, method="inclusive")[98]
    print(
        f"{cap}, {'hostile' if is_hostile else 'idle'}: median {median:.1f} ms, p99 {p99:.1f} ms, "
        f"max {max(latencies_ms):.1f} ms, peak resident memory {host.peak_rss_mib:.0f} MiB",
        flush=True,
    )
    return median, p99


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--count", type=int, default=1000, help="replies to time in each host")
    parser.add_argument("--interval", type=float, default=0.03, help="minimum seconds between messages")
    parser.add_argument("--cap", choices=["guest_memory", "ulimit"], help="default: each in turn")
    arguments = parser.parse_args()
    has_failed = False
    for cap in [arguments.cap] if arguments.cap else ["guest_memory", "ulimit"]:
        idle_median, _ = await run_host(arguments.binary, cap, False, arguments.count, arguments.interval)
        median, p99 = await run_host(arguments.binary, cap, True, arguments.count, arguments.interval)
        is_met = median <= MAX_MEDIAN_RATIO * idle_median and p99 < MAX_P99_MS
        print(f"{'ok' if is_met else 'FAIL'}: {cap}, median {median / idle_median:.1f}x of idle, p99 {p99:.1f} ms")
        has_failed |= not is_met
    sys.exit(has_failed)


if __name__ == "__main__":
    asyncio.run(main())
