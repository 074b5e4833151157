"""`chanbox.Channel` and `chanbox.Listener`, from the installed wheel, against the rig's Telegram."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import chanbox
from services import CHAT, TOKEN, Services, build_error_response, build_update

ORIGIN = "https://api.telegram.org"


class RigTest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().slow_callback_duration = 60
        self.rig = await self.enterAsyncContext(Services())
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.settings = {"secrets": {"token": TOKEN}, "origins": {ORIGIN: self.rig.origin}}

    def hang_sends(self):
        """Returns an event that is set when the client closes the connection of a hanging send."""
        connection_closed = asyncio.Event()

        async def hang_send(*_):
            try:
                await asyncio.Event().wait()
            finally:
                connection_closed.set()

        self.rig.on_send = hang_send
        return connection_closed

    def rate_limit_send(self, number):
        """Responds to the send request with this 1-based `number` with status 429."""

        async def handle_send(*_):
            return build_error_response(429, retry_after=1) if len(self.rig.sent) == number else None

        self.rig.on_send = handle_send

    def create_task(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.addAsyncCleanup(cancel_task, task)
        return task


async def cancel_task(task):
    task.cancel()
    await asyncio.wait([task])


class ChannelTest(RigTest):
    async def test_a_send_is_delivered_unless_it_contains_a_secret(self):
        async with chanbox.Channel("telegram", **self.settings) as channel:
            delivery = await channel.send(chanbox.Outbound(str(CHAT), "héllo"))
            with self.assertRaisesRegex(chanbox.ChannelError, "configured secret"):
                await channel.send(chanbox.Outbound(str(CHAT), TOKEN))
        self.assertEqual((delivery.message_ids, [sent["text"] for sent in self.rig.sent]), (["9001"], ["héllo"]))

    async def test_a_refused_send_reports_its_outcome_and_retry_after(self):
        async def return_rate_limit(*_):
            return build_error_response(429, retry_after=7)

        self.rig.on_send = return_rate_limit
        async with chanbox.Channel("telegram", **self.settings) as channel:
            with self.assertRaises(chanbox.ChannelError) as caught:
                await channel.send(chanbox.Outbound(str(CHAT), "hello"))
        self.assertEqual((caught.exception.outcome, caught.exception.retry_after), ("refused", 7))

    async def test_a_partial_send_reports_its_undelivered_text(self):
        self.rate_limit_send(2)
        async with chanbox.Channel("telegram", **self.settings) as channel:
            with self.assertRaises(chanbox.ChannelError) as caught:
                await channel.send(chanbox.Outbound(str(CHAT), "a" * 4096 + "rest"))
        self.assertEqual((caught.exception.delivered, caught.exception.undelivered_text), (("9001",), "rest"))

    async def test_cancelling_a_send_stops_the_guest(self):
        connection_closed = self.hang_sends()
        limits = {"send_timeout": "10m", "request_timeout": "10m"}
        async with chanbox.Channel("telegram", limits=limits, **self.settings) as channel:
            send_task = self.create_task(channel.send(chanbox.Outbound(str(CHAT), "hangs")))
            await self.rig.wait_for_sends(1)
            send_task.cancel()
            await asyncio.wait_for(connection_closed.wait(), 60)

    async def test_an_unstored_batch_is_redelivered_without_unauthorized_or_invalid_messages(self):
        stored = []

        async def fail_to_store(_):
            raise OSError("the disk is full")

        async def store_batch(batch):
            stored.extend(message.text for message in batch.messages)

        unauthorized_sender = {"from": {"id": 5, "is_bot": False, "first_name": "Test"}}
        await self.rig.push_updates(
            build_update(1), build_update(2, **unauthorized_sender), build_update(3, "x" * 300_000)
        )
        async with chanbox.Channel("telegram", **self.settings) as channel:
            with self.assertRaisesRegex(OSError, "disk is full"):
                await channel.listen(fail_to_store, allow_from=[str(CHAT)])
            self.assertLessEqual(self.rig.offset, 1)
            listen_task = self.create_task(channel.listen(store_batch, allow_from=[str(CHAT)]))
            await self.rig.wait_for_confirmation(3)
            await cancel_task(listen_task)
        self.assertEqual(stored, ["hello 1"])

    async def test_invalid_usage_raises_an_error_that_names_the_cause(self):
        with self.assertRaisesRegex(chanbox.HostError, "no connector named `telegraph`"):
            chanbox.Channel("telegraph")
        with self.assertRaisesRegex(chanbox.HostError, "does not match its `sha256`"):
            chanbox.Channel("telegram", sha256="0" * 64)
        with self.assertRaisesRegex(chanbox.HostError, "token"):
            await chanbox.Channel("telegram", origins=self.settings["origins"]).open()
        with self.assertRaisesRegex(ValueError, "limits: unknown field `memry`"):
            await chanbox.Channel("telegram", limits={"memry": "1MiB"}, **self.settings).open()
        with self.assertRaisesRegex(chanbox.HostError, "is not open"):
            await chanbox.Channel("telegram", **self.settings).send(chanbox.Outbound("1", "hello"))


class HostTest(RigTest):
    async def asyncSetUp(self):
        await super().asyncSetUp()
        self.config = self.directory / "chanbox.toml"
        self.config.write_text(
            '[channels.telegram]\nconnector = "telegram"\nallow_from = ["*"]\n'
            f'config.token = "{TOKEN}"\norigins."{ORIGIN}" = "{self.rig.origin}"\n'
        )

    def run_command(self, *arguments):
        return subprocess.check_output([os.environ["CHANBOX"], *arguments, "--config", self.config])

    def list_field(self, subcommand, field):
        return [row[field] for row in reversed(json.loads(self.run_command(subcommand, "list", "--json")))]


class ListenerTest(HostTest):
    async def test_every_exit_from_a_claim_sets_the_item_state(self):
        await self.rig.push_updates(*map(build_update, range(1, 5)))
        async with chanbox.Listener(self.config) as listener:
            async with await anext(listener) as run, run.report_tool_call("look_up", {}):
                self.assertRegex(run.text, f"chat {CHAT} · message 1 .*\n\nhello 1")
                self.assertIn("channel_send", [tool.name for tool in run.tools])
                self.assertEqual((await run.reply("answer")).message_ids, ["9001"])
            with self.assertRaisesRegex(chanbox.HostError, "has ended"):
                await run.reply("late")
            for error in (ValueError, asyncio.CancelledError):
                with self.assertRaises(error):
                    async with await anext(listener):
                        raise error()
            unstarted = await anext(listener)
        self.assertEqual(self.list_field("inbox", "state"), ["done", "failed", "interrupted", "queued"])

        async with chanbox.Listener(self.config) as listener:
            self.assertEqual((await anext(listener)).message, unstarted.message)
            listener.stop()
            self.assertEqual([claim async for claim in listener], [])

    async def list_claimed_sessions(self):
        """Returns the sessions of three messages, of which the second is from another chat."""
        await self.rig.push_updates(
            build_update(1), build_update(2, chat={"id": CHAT + 1, "type": "private"}), build_update(3)
        )
        sessions = {}
        async with chanbox.Listener(self.config) as listener:
            for _ in range(3):
                claim = await anext(listener)
                async with claim:
                    sessions[claim.item] = claim.session_id
        return [sessions[item] for item in sorted(sessions)]

    async def test_each_chat_has_its_own_session_by_default(self):
        first, second, third = await self.list_claimed_sessions()
        self.assertEqual(first, third)
        self.assertNotEqual(first, second)

    async def test_a_named_session_is_shared_by_every_chat(self):
        self.config.write_text(f'session = "main"\n{self.config.read_text()}')
        self.assertEqual(await self.list_claimed_sessions(), ["main"] * 3)

    async def test_an_undelivered_reply_is_unanswered_until_the_operator_resends_it(self):
        self.config.write_text(f"{self.config.read_text()}failure_notices = false\n")
        self.rate_limit_send(2)
        await self.rig.push_updates(build_update(1))
        async with chanbox.Listener(self.config, resend=False) as listener:
            async with await anext(listener) as run:
                with self.assertRaises(chanbox.ChannelError) as caught:
                    await run.reply("a" * 4096 + "rest")
            self.assertEqual((caught.exception.retry_after, caught.exception.undelivered_text), (1, "rest"))
            self.assertEqual(self.list_field("inbox", "state"), ["unanswered"])
            self.assertEqual(self.list_field("inbox", "due_at"), [None])

            self.run_command("inbox", "resend", "1")
            await self.rig.wait_for_sends(3)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["a" * 4096, "rest", "rest"])
        self.assertEqual(self.list_field("inbox", "state"), ["done"])

    async def test_a_crash_interrupts_a_claimed_item_instead_of_requeueing_it(self):
        program = f"""
import asyncio, os, chanbox

async def main():
    async with chanbox.Listener({str(self.config)!r}) as listener, await anext(listener):
        os._exit(7)

asyncio.run(main())
"""
        await self.rig.push_updates(build_update(1), build_update(2))
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
        self.assertEqual(await asyncio.wait_for(process.wait(), 60), 7)
        async with chanbox.Listener(self.config) as listener:
            self.assertEqual((await anext(listener)).message.text, "hello 2")
        self.assertEqual(self.list_field("inbox", "state"), ["interrupted", "queued"])

    async def test_a_cancelled_send_is_recorded_as_unknown(self):
        connection_closed = self.hang_sends()
        async with chanbox.Listener(self.config) as listener:
            send_task = self.create_task(listener.send("telegram", chanbox.Outbound(str(CHAT), "hangs")))
            await self.rig.wait_for_sends(1)
            send_task.cancel()
            await asyncio.wait_for(connection_closed.wait(), 60)
        self.assertEqual(self.list_field("sends", "outcome"), ["unknown"])
        self.assertIn("cancelled", self.list_field("sends", "error")[0])
