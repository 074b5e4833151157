"""Times a reply through docs/worker.mjs and through the echo agent: `worker_latency.py target/release/chanbox`.

A sample runs from the moment that Telegram has an update to the arrival of its reply, with one message in flight.
Both hosts run for the whole measurement and are sampled alternately, so that drift affects them equally.
"""

import argparse
import asyncio
import statistics
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from hosts import ENV
from serve_client import wait_for_logged_origin
from services import Services, build_update

WORKER = Path(__file__).parents[2] / "docs/worker.mjs"
WARMUP_COUNT = 200
# Lets the previous run and the next poll complete.
PAUSE_SECONDS = 0.02

CONFIG = """\
agent = {{ kind = "{kind}" }}
serve = {{ address = "127.0.0.1:0" }}

[channels.telegram]
connector = "telegram"
allow_from = ["*"]
config = {{ token = {{ env = "TELEGRAM_BOT_TOKEN" }} }}
origins = {{ "https://api.telegram.org" = "{origin}" }}
"""


def spawn_process(stack: AsyncExitStack, command: list[str | Path], directory: Path, env: dict[str, str]) -> None:
    with (directory / "log").open("ab") as log:
        process = stack.enter_context(subprocess.Popen(command, cwd=directory, env=env, stderr=log))
    stack.callback(process.kill)


async def start_host(stack: AsyncExitStack, chanbox: Path, kind: str) -> Services:
    services = await stack.enter_async_context(Services())
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (directory / "chanbox.toml").write_text(CONFIG.format(kind=kind, origin=services.origin))
    spawn_process(stack, [chanbox, "run"], directory, ENV)
    await services.wait_until(lambda: services.poll_count, 120)
    if kind == "external":
        origin = await wait_for_logged_origin(directory / "log", "workers claim at")
        token = (directory / "chanbox.db.worker-token").read_text().strip()
        spawn_process(stack, ["node", WORKER], directory, ENV | {"CHANBOX_URL": origin, "CHANBOX_WORKER_TOKEN": token})
    return services


async def measure_reply_ms(services: Services, number: int) -> float:
    await asyncio.sleep(PAUSE_SECONDS)
    start_time = time.perf_counter()
    await services.push_updates(build_update(number))
    duration = await services.wait_for_sends(number) - start_time
    assert services.sent[-1]["text"].lower() == f"hello {number}"
    return duration * 1e3


async def main(chanbox: Path, sample_count: int) -> None:
    async with AsyncExitStack() as stack:
        hosts = {kind: await start_host(stack, chanbox, kind) for kind in ("echo", "external")}
        samples: dict[str, list[float]] = {kind: [] for kind in hosts}
        for number in range(1, WARMUP_COUNT + sample_count + 1):
            for kind, services in hosts.items():
                samples[kind].append(await measure_reply_ms(services, number))
    medians = {kind: statistics.median(durations[WARMUP_COUNT:]) for kind, durations in samples.items()}
    for kind, durations in samples.items():
        p95 = statistics.quantiles(durations[WARMUP_COUNT:], n=20)[-1]
        print(f"{kind:10} median {medians[kind]:7.2f} ms   p95 {p95:7.2f} ms")
    print(f"ratio of the medians: {medians['external'] / medians['echo']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chanbox", type=Path)
    parser.add_argument("--samples", type=int, default=500)
    options = parser.parse_args()
    asyncio.run(main(options.chanbox.resolve(), options.samples))
