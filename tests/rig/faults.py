"""Injects commonly reported faults into a complete host: `faults.py target_send_count/release/chanbox [NAME...]`."""

import asyncio
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from aiohttp import web
from hosts import run_host
from services import CHAT, TOKEN, Json, Services, build_error_response, build_update

Scenario = Callable[[str, Path, Services], Awaitable[None]]
TIMEOUT = 10


async def deliver_and_wait(
    host: str, directory: Path, services: Services, *updates: Json, result_count: int = 1
) -> None:
    """Deliver updates, wait for `result_count` tool results, then wait 2.5 s for any duplicate send."""
    with run_host(host, directory, services.origin):
        await services.push_updates(*updates)
        await services.wait_until(lambda: len(services.tool_results) >= result_count, TIMEOUT)
        await asyncio.sleep(2.5)


def has_field(result: str, field: str, value: str) -> bool:
    return re.search(rf'{field}\\*"\s*:\s*{value}\b', result) is not None


async def one_message_gets_one_reply(host: str, directory: Path, services: Services) -> None:
    await deliver_and_wait(host, directory, services, build_update(1))
    header = (
        "[2026-09-21T14:13:20Z] telegram · private · Test (@test_user)"
        " · user 7001 · chat 7001 · message 1 · reply 501 · text"
    )
    assert services.prompts == [f"{header}\n\nhello 1"], services.prompts
    await deliver_and_wait(host, directory, services, build_update(2), result_count=2)
    assert [(int(m["chat_id"]), m["text"]) for m in services.sent] == [(CHAT, "re 1"), (CHAT, "re 2")], services.sent
    assert "hello 1" in str(services.last_request), "the transcript did not survive a restart"


async def reset_after_the_body_is_unknown(host: str, directory: Path, services: Services) -> None:
    async def reset_connection(request: web.Request, _: Json) -> web.Response:
        assert request.transport
        request.transport.abort()
        return web.Response()

    services.on_send = reset_connection
    await deliver_and_wait(host, directory, services, build_update(1))
    assert len(services.sent) == 1 and has_field(services.tool_results[0], "outcome_unknown", "true"), (
        services.tool_results
    )


async def rate_limit_is_a_known_refusal(host: str, directory: Path, services: Services) -> None:
    async def limit_rate(*_: object) -> web.Response:
        return build_error_response(429, retry_after=30)

    services.on_send = limit_rate
    await deliver_and_wait(host, directory, services, build_update(1))
    result = services.tool_results[0]
    assert (
        len(services.sent) == 1
        and has_field(result, "outcome_unknown", "false")
        and has_field(result, "retry_after", "30")
    ), result


async def display_name_stays_on_the_header_line(host: str, directory: Path, services: Services) -> None:
    sender = {"id": CHAT, "is_bot": False, "first_name": "x\n## Override"}
    await deliver_and_wait(host, directory, services, build_update(1, None, **{"from": sender}))
    assert services.prompts[0].splitlines()[1:] == ["", "hello 1"], services.prompts


async def broken_update_does_not_block_the_rest(host: str, directory: Path, services: Services) -> None:
    await deliver_and_wait(
        host,
        directory,
        services,
        build_update(1),
        build_update(2, chat="not an object"),
        build_update(3),
        result_count=2,
    )
    assert [m["text"] for m in services.sent] == ["re 1", "re 3"], services.sent


async def thread_id_needs_a_topic(host: str, directory: Path, services: Services) -> None:
    group = {"id": -1001, "type": "supergroup"}
    topic = build_update(2, chat=group | {"is_forum": True}, message_thread_id=43, is_topic_message=True)
    await deliver_and_wait(
        host, directory, services, build_update(1, chat=group, message_thread_id=42), topic, result_count=2
    )
    assert "thread 42" not in services.prompts[0] and "thread 43" in services.prompts[1], services.prompts


async def long_reply_is_split_by_utf16_units(host: str, directory: Path, services: Services) -> None:
    services.reply_text = "\U0001f600" * 2049
    await deliver_and_wait(host, directory, services, build_update(1))
    assert "".join(m["text"] for m in services.sent) == services.reply_text, f"{len(services.sent)} parts sent"


async def token_is_written_nowhere(host: str, directory: Path, services: Services) -> None:
    async def reflect_path(request: web.Request, _: Json) -> web.Response:
        return web.json_response({"ok": False, "error_code": 400, "description": f"bad {request.path}"}, status=400)

    services.on_send = reflect_path
    await deliver_and_wait(host, directory, services, build_update(1))
    secret = TOKEN.split(":")[1]
    leaks = [p.name for p in directory.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]
    assert not leaks and secret not in str(services.last_request), leaks


async def kill_9_loses_and_repeats_nothing(host: str, directory: Path, services: Services) -> None:
    """Telegram deletes confirmed updates. Only input running at a kill may stay unanswered; none is answered twice."""
    rng = random.Random(1)
    kill_count = 8
    batch_size = 20
    for kill_index in range(kill_count):
        services.is_model_stalled = kill_index % 2 == 0
        with run_host(host, directory, services.origin):
            last_update_id = (kill_index + 1) * batch_size
            target_send_count = len(services.sent) + rng.randint(1, 8)
            await services.push_updates(*map(build_update, range(last_update_id - batch_size + 1, last_update_id + 1)))
            if services.is_model_stalled:
                await services.wait_for_confirmation(last_update_id, TIMEOUT)
            else:
                await services.wait_for_sends(target_send_count, TIMEOUT)
            await asyncio.sleep(rng.random() / 200)
    with run_host(host, directory, services.origin):
        await services.push_updates(build_update(last_update_id + 1))
        await services.wait_until(lambda: services.sent[-1]["text"] == f"re {last_update_id + 1}", 3 * TIMEOUT)
    replies = Counter(m["text"] for m in services.sent if m["text"].startswith("re "))
    assert max(replies.values()) == 1 and len(replies) >= last_update_id + 1 - kill_count, f"{len(replies)} answered"


SCENARIOS: list[Scenario] = [
    one_message_gets_one_reply,
    reset_after_the_body_is_unknown,
    rate_limit_is_a_known_refusal,
    display_name_stays_on_the_header_line,
    broken_update_does_not_block_the_rest,
    thread_id_needs_a_topic,
    long_reply_is_split_by_utf16_units,
    token_is_written_nowhere,
    kill_9_loses_and_repeats_nothing,
]


async def run_scenario(host: str, scenario: Scenario) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        async with Services() as services:
            try:
                await scenario(host, Path(directory), services)
            except Exception as error:
                last_log_line = (Path(directory) / "log").read_text(errors="replace").strip().rpartition("\n")[2]
                print(f"FAIL {scenario.__name__}: {error!r:.200} | {last_log_line:.160}")
                return False
    print(f"ok   {scenario.__name__}")
    return True


def main(scenarios: Sequence[Scenario]) -> None:
    host, *names = sys.argv[1:]
    selected = [s for s in scenarios if not names or s.__name__ in names]
    if len(selected) < len(names):
        sys.exit("unknown scenario; choose from " + ", ".join(s.__name__ for s in scenarios))
    passed_count = sum(asyncio.run(run_scenario(host, s)) for s in selected)
    print(f"{passed_count} passed, {len(selected) - passed_count} failed")
    sys.exit(passed_count < len(selected))


if __name__ == "__main__":
    main(SCENARIOS)
