"""Times chanbox as a library beside nagents and Extism: `library.py CHANBOX BENCH_COMMAND...`.

The command runs `tests/bench`, whose service is fast enough not to be the bottleneck. A shared machine's speed
fluctuates, so the two sides alternate. Figures are medians over the passes, with the range of the ratio.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from extism.extism import CompiledPlugin, Plugin  # type: ignore[import-untyped]
from nagents.channels import ChannelDispatcher, sanitize_channel_tool_arguments
from nagents_channel_telegram_bot import TelegramBot
from sanitizer import generate_arguments
from services import TOKEN

PASS_COUNT = 5
ROUND_COUNT = 5
ROUND_SECONDS = 0.4
CASE_COUNT = 30_000


class Rates(NamedTuple):
    workload: str
    peer: str
    peer_rate: float
    chanbox_rate: float


async def measure_nagents_sends(origin: str, concurrency: int) -> float:
    bot = TelegramBot(TOKEN, base_url=origin)
    await bot.open()
    dispatcher = ChannelDispatcher((bot,))

    async def send_until(deadline: float) -> int:
        sent_count = 0
        while time.perf_counter() < deadline:
            await dispatcher.channel_send(bot.name, destination="1", text="hello")
            sent_count += 1
        return sent_count

    rates = []
    for _ in range(ROUND_COUNT):
        start_time = time.perf_counter()
        sent_counts = await asyncio.gather(*(send_until(start_time + ROUND_SECONDS) for _ in range(concurrency)))
        rates.append(sum(sent_counts) / (time.perf_counter() - start_time))
    await bot.close()
    return statistics.median(rates)


def measure_rate(call: Callable[[], object]) -> float:
    rates = []
    for _ in range(ROUND_COUNT):
        start_time = time.perf_counter()
        call_count = 0
        while (elapsed := time.perf_counter() - start_time) < ROUND_SECONDS:
            call()
            call_count += 1
        rates.append(call_count / elapsed)
    return statistics.median(rates)


def measure_extism_sends() -> tuple[float, float]:
    """Return the rates with a reused instance and with a new one for each call.

    Neither has fuel or a deadline.
    """
    compiled = CompiledPlugin(Path(__file__).with_name("echo.wat").read_bytes())
    reused = Plugin(compiled)

    def call_send(plugin: Plugin) -> object:
        return json.loads(plugin.call("send", json.dumps({"destination": "1", "text": "hello"})))

    return measure_rate(lambda: call_send(reused)), measure_rate(lambda: call_send(Plugin(compiled)))


def parse_metric(report: str, name: str) -> float:
    return next(float(line.split()[-2]) for line in report.splitlines() if line.startswith(name))


def compare_sends(bench_command: list[str]) -> Iterator[Rates]:
    with subprocess.Popen(
        [*bench_command, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as service:
        assert service.stdout
        origin = service.stdout.readline().strip()
        report = subprocess.check_output([*bench_command, "run", "calls", origin], text=True)
        for concurrency in (1, 64):
            name = f"Telegram sends, {concurrency} at a time"
            yield Rates(
                name, "nagents", asyncio.run(measure_nagents_sends(origin, concurrency)), parse_metric(report, name)
            )
    chanbox_rate = 1e6 / parse_metric(report, "send to a no-network guest")
    for name, peer_rate in zip(("reuses its instance", "makes a new instance"), measure_extism_sends(), strict=True):
        yield Rates(f"No-network sends, peer {name}", "Extism", peer_rate, chanbox_rate)


def measure_seconds(operation: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(operation, number=1, repeat=3))


def compare_sanitizers(chanbox: str, bench_command: list[str]) -> Iterator[Rates]:
    rng = random.Random(2)
    cases = [generate_arguments(rng, 0, rng.choice([1, 2, 3, 5, 18])) for _ in range(CASE_COUNT)]
    lines = [json.dumps(case) for case in cases]
    text = "\n".join(lines)

    peer_seconds = measure_seconds(lambda: all(sanitize_channel_tool_arguments(case) is not None for case in cases))
    report = subprocess.check_output([*bench_command, "sanitize"], input=text, text=True)
    yield Rates("Sanitizer", "nagents", CASE_COUNT / peer_seconds, parse_metric(report, "sanitizer"))

    # chanbox's time includes starting its process.
    peer_seconds = measure_seconds(
        lambda: all(json.dumps(sanitize_channel_tool_arguments(json.loads(line))) for line in lines)
    )
    command = [chanbox, "debug", "sanitize"]
    encoded = text.encode()
    chanbox_seconds = measure_seconds(
        lambda: subprocess.run(command, input=encoded, stdout=subprocess.DEVNULL, check=True)
    )
    yield Rates(
        "Sanitizer, from JSON lines to JSON lines", "nagents", CASE_COUNT / peer_seconds, CASE_COUNT / chanbox_seconds
    )


def main(chanbox: str, bench_command: list[str]) -> None:
    passes = [[*compare_sends(bench_command), *compare_sanitizers(chanbox, bench_command)] for _ in range(PASS_COUNT)]
    print(f"{'per second':55}{'peer':>10}{'chanbox':>10}")
    for rates in zip(*passes, strict=True):
        peer_rate = statistics.median(sample.peer_rate for sample in rates)
        chanbox_rate = statistics.median(sample.chanbox_rate for sample in rates)
        ratios = [sample.chanbox_rate / sample.peer_rate for sample in rates]
        ratio_range = f"{min(ratios):.1f} to {max(ratios):.1f}"
        label = f"{rates[0].workload:45}{rates[0].peer:10}"
        print(f"{label}{peer_rate:10.0f}{chanbox_rate:10.0f}{chanbox_rate / peer_rate:9.1f}x  ({ratio_range})")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
