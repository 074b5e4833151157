"""`Listener.run`, with routing, concurrency, drafts and approvals."""

import asyncio
import sys
from unittest import mock

import chanbox
from services import CHAT, build_update
from test_channel import HostTest


def build_chat_update(update_id, chat_offset, text=None):
    return build_update(update_id, text, chat={"id": CHAT + chat_offset, "type": "private"})


def build_command_update(update_id, command):
    return build_update(update_id, command, entities=[{"type": "bot_command", "offset": 0, "length": len(command)}])


class RunTest(HostTest):
    def list_sent_texts(self):
        return [sent["text"] for sent in self.rig.sent]

    async def test_chats_run_concurrently_up_to_the_limit_and_an_exception_fails_one_item(self):
        barrier = asyncio.Barrier(2)
        active_items = set()
        active_counts = []

        async def handle_run(run):
            active_items.add(run.claim.item)
            active_counts.append(len(active_items))
            await barrier.wait()
            active_items.remove(run.claim.item)
            if run.claim.item == 1:
                raise ValueError("the model is down")
            return "NO_REPLY" if run.claim.item == 2 else f"re {run.claim.item}"

        self.config.write_text(f"{self.config.read_text()}failure_notices = false\n")
        await self.rig.push_updates(*(build_chat_update(number, number) for number in range(1, 5)))
        with self.assertLogs("chanbox.listener", "ERROR"):
            async with chanbox.Listener(self.config) as listener:
                run_task = self.create_task(listener.run(handle_run, concurrency=2))
                await self.rig.wait_for_sends(2)
                listener.stop()
                await run_task
        self.assertEqual((max(active_counts), sorted(self.list_sent_texts())), (2, ["re 3", "re 4"]))
        self.assertEqual(self.list_field("inbox", "state"), ["failed", "done", "done", "done"])

    async def test_route_selects_the_session_and_a_failed_route_shares_none(self):
        await self.rig.push_updates(*(build_chat_update(number, number) for number in range(1, 4)))

        def route(channel, message):
            return "" if message.text == "hello 3" else f"{channel}-team"

        sessions = {}
        with mock.patch.object(sys, "unraisablehook") as hook:
            async with chanbox.Listener(self.config, route=route) as listener:
                for _ in range(3):
                    async with await anext(listener) as run:
                        sessions[run.claim.item] = run.claim.session_id
        self.assertEqual(sessions, {1: "telegram-team", 2: "telegram-team", 3: f"telegram/{CHAT + 3}"})
        hook.assert_called_once()

    async def test_a_rate_limited_reply_and_a_command_are_handled_while_no_claim_is_awaited(self):
        self.rate_limit_send(1)
        await self.rig.push_updates(build_update(1))
        async with chanbox.Listener(self.config) as listener:
            async with await anext(listener) as run:
                self.assertFalse(await run.send_final_text("answer"))
            await self.rig.push_updates(build_command_update(2, "/session"))
            await self.rig.wait_for_sends(3)
        self.assertEqual(self.list_sent_texts()[:2], ["answer", "answer"])
        self.assertIn(run.claim.session_id, self.list_sent_texts()[2])
        self.assertEqual(self.list_field("inbox", "state"), ["done", "done"])

    async def test_the_program_decides_approvals_of_its_own_tools_and_of_replies(self):
        async def handle_run(run):
            return f"allowed: {await run.request_approval('shell', {'command': 'ls'})}"

        await self.rig.push_updates(build_update(1))
        self.config.write_text(f"{self.config.read_text()}failure_notices = false\n")
        async with chanbox.Listener(self.config, approvals=True) as listener:
            run_task = self.create_task(listener.run(handle_run))
            approvals = listener.watch_approvals()
            shell_call = await anext(approvals)
            self.assertEqual((shell_call.tool_name, shell_call.arguments), ("shell", {"command": "ls"}))
            self.assertTrue(await listener.decide_approval(shell_call.id, allow=False))
            reply = await anext(approvals)
            self.assertFalse(await listener.decide_approval(shell_call.id, allow=True))
            self.assertEqual((reply.tool_name, self.rig.sent), ("channel_send", []))
            await listener.decide_approval(reply.id, allow=True)
            await self.rig.wait_for_sends(1)
            listener.stop()
            await run_task
        self.assertEqual(self.list_sent_texts(), ["allowed: False"])

    async def test_streamed_text_is_a_draft_until_the_chat_stops_the_handler(self):
        drafts = asyncio.Queue()
        cancelled = asyncio.Event()

        async def handle_run(run):
            run.stream("One moment, please. ")
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        self.rig.on_draft = drafts.put_nowait
        await self.rig.push_updates(build_update(1))
        async with chanbox.Listener(self.config, reply="text") as listener:
            run_task = self.create_task(listener.run(handle_run))
            self.assertIn("One moment", (await asyncio.wait_for(drafts.get(), 60))["text"])
            await self.rig.push_updates(build_command_update(2, "/stop"))
            await asyncio.wait_for(cancelled.wait(), 60)
            listener.stop()
            await run_task
        self.assertEqual(self.list_field("inbox", "state")[0], "discarded")

    async def test_invalid_settings_raise_an_error_that_names_the_cause(self):
        with self.assertRaisesRegex(ValueError, "`reply` must be"):
            chanbox.Listener(self.config, reply="markdown")
        with self.assertRaisesRegex(chanbox.HostError, "a session for each chat"):
            await chanbox.Listener(self.config, approvals=True, route=lambda *_: "main").__aenter__()
        async with chanbox.Listener(self.config) as listener:
            with self.assertRaisesRegex(chanbox.HostError, "without `approvals=True`"):
                await listener.decide_approval("id", allow=True)
            with self.assertRaisesRegex(ValueError, "at least 1"):
                await listener.run(mock.AsyncMock(), concurrency=0)
