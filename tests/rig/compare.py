"""Times whole hosts side by side: `compare.py nagents target/release/chanbox`.

Every host gets the same loopback services and keeps its database on the same disk.
Figures are medians over interleaved rounds; the last column is the last host's improvement
factor over the first.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from hosts import get_resident_mib, run_host
from services import Services, build_update


async def measure_intake(host: str, count: int) -> dict[str, float]:
    """A backlog is admitted durably and confirmed to Telegram while the model is stalled."""
    with tempfile.TemporaryDirectory() as directory:
        async with Services() as services:
            services.is_model_stalled = True
            start_time = time.perf_counter()
            with run_host(host, Path(directory), services.origin, inbox_limit=count + 1):
                ready_time = await services.wait_until(lambda: services.poll_count)
                await services.push_updates(*map(build_update, range(1, count + 1)))
                push_time = time.perf_counter()
                end_time = await services.wait_for_confirmation(count, 300)
        stored = b"".join(path.read_bytes() for path in Path(directory).glob("*.db*"))
        assert all(f"hello {n}".encode() in stored for n in range(count - 4, count + 1)), "confirmed but not stored"
    return {"start_ms": (ready_time - start_time) * 1e3, "intake_per_s": count / (end_time - push_time)}


async def measure_replies(host: str, count: int) -> dict[str, float]:
    """Measure from an update to its `channel_send`: first one at a time, then as a burst."""
    with tempfile.TemporaryDirectory() as directory:
        async with Services() as services:
            with run_host(host, Path(directory), services.origin) as process:
                await services.wait_until(lambda: services.poll_count)
                latencies = []
                for number in range(1, 21):
                    await asyncio.sleep(0.1)
                    push_time = time.perf_counter()
                    await services.push_updates(build_update(number))
                    latencies.append(await services.wait_for_sends(number) - push_time)
                idle_mib = get_resident_mib(process)
                push_time = time.perf_counter()
                await services.push_updates(*map(build_update, range(21, count + 21)))
                end_time = await services.wait_for_sends(count + 20, 300)
                assert [m["text"] for m in services.sent] == [f"re {n}" for n in range(1, count + 21)]
    return {
        "idle_mib": idle_mib,
        "reply_ms": statistics.median(latencies) * 1e3,
        "replies_per_s": count / (end_time - push_time),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backlog", type=int, default=2000)
    parser.add_argument("--burst", type=int, default=100)
    parser.add_argument("--json", action="store_true", help="print only the ratios, as JSON")
    args = parser.parse_args()
    rounds = [
        [asyncio.run(measure_intake(h, args.backlog)) | asyncio.run(measure_replies(h, args.burst)) for h in args.hosts]
        for _ in range(args.rounds)
    ]
    medians = {
        name: [statistics.median(r[i][name] for r in rounds) for i in range(len(args.hosts))] for name in rounds[0][0]
    }
    ratios = {name: (m[-1] / m[0] if name.endswith("_per_s") else m[0] / m[-1]) for name, m in medians.items()}
    if args.json:
        print(json.dumps(ratios))
        return
    print(f"{'':14}" + "".join(f"{Path(h).name:>12}" for h in args.hosts))
    for name, values in medians.items():
        print(f"{name:14}" + "".join(f"{v:12.1f}" for v in values) + f"{ratios[name]:10.1f}x")


if __name__ == "__main__":
    main()
