"""The adapter under nagents' own `Agent.listen`, against the rig's Telegram and model."""

import asyncio
import json

import chanbox
from aiohttp import web
from aiohttp.test_utils import TestServer
from chanbox.nagents import SandboxedChannel, run_agent
from nagents import Agent, Provider, ProviderType, SessionManager
from nagents.channels import ChannelError, ChannelExecutionEvent, ChannelFile, ChannelSend
from services import BOT_ID, CHAT, MODEL_KEY, build_error_response, build_update
from test_channel import ORIGIN, HostTest, RigTest, cancel_task

OTHER_CHAT = {"id": CHAT + 1, "type": "private"}


class RunAgentTest(HostTest):
    async def test_each_chat_has_its_own_context(self):
        provider = Provider(ProviderType.OPENAI_COMPATIBLE, MODEL_KEY, "rig", base_url=f"{self.rig.origin}/v1")
        agent = Agent(provider, SessionManager(self.directory / "nagents.db"))
        self.addAsyncCleanup(agent.close)
        updates = [build_update(1, "private text"), build_update(2, chat=OTHER_CHAT), build_update(3)]
        has_private_text = []
        async with chanbox.Listener(self.config) as listener:
            agent_task = self.create_task(run_agent(agent, listener))
            for count, update in enumerate(updates, 1):
                await self.rig.push_updates(update)
                await self.rig.wait_until(lambda count=count: len(self.rig.tool_results) == count)
                has_private_text.append("private text" in json.dumps(self.rig.last_request))
            listener.stop()
            await agent_task
        self.assertEqual(has_private_text, [True, False, True])
        replies = [(int(sent["chat_id"]), sent["text"]) for sent in self.rig.sent]
        self.assertEqual(replies, [(CHAT, "re 1"), (CHAT + 1, "re 2"), (CHAT, "re 3")])
        self.assertEqual(self.list_field("inbox", "state"), ["done"] * 3)
        self.assertEqual(agent.tool_registry.get_all(), [])


class NagentsTest(RigTest):
    def start_listener(self, inbox_limit=1000, model_path="/v1", **options):
        url = self.rig.origin + model_path
        provider = Provider(ProviderType.OPENAI_COMPATIBLE, api_key=MODEL_KEY, model="rig", base_url=url)
        agent = Agent(provider, SessionManager(self.directory / "nagents.db"))
        agent.add_channel(SandboxedChannel("telegram", allow_from=["*"], **self.settings, **options))
        self.addAsyncCleanup(agent.close)
        return self.create_task(agent.listen("rig", inbox_limit=inbox_limit))

    async def test_messages_are_answered_after_a_failed_poll_and_text_that_nagents_rejects(self):
        self.rig.poll_errors = [502]
        await self.rig.push_updates(build_update(1, "a\0b"), build_update(2))
        listen_task = self.start_listener(cursor_file=self.directory / "cursor.json", failure_notices=False)
        await self.rig.wait_until(lambda: len(self.rig.tool_results) == 2)
        await self.rig.wait_for_confirmation(2)
        await cancel_task(listen_task)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["re 1", "re 2"])
        self.assertIn("9001", self.rig.tool_results[0])
        self.assertEqual(list(json.loads((self.directory / "cursor.json").read_text())), [str(BOT_ID)])

    async def test_a_second_chat_in_the_shared_session_logs_a_warning(self):
        await self.rig.push_updates(build_update(1), build_update(2, chat=OTHER_CHAT), build_update(3, chat=OTHER_CHAT))
        with self.assertLogs("chanbox.nagents", "WARNING") as logged:
            self.start_listener()
            await self.rig.wait_for_confirmation(3)
        (warning,) = logged.output
        self.assertIn("run_agent", warning)

    async def test_an_invalid_message_does_not_stop_the_agent(self):
        millisecond_timestamp = build_update(1, date=1_790_000_000_000)
        long_reference = build_update(2, photo=[{"file_id": "p" * 9000}])
        await self.rig.push_updates(millisecond_timestamp, long_reference, build_update(3))
        with self.assertLogs("chanbox.nagents", "WARNING") as logged:
            self.start_listener()
            await self.rig.wait_for_sends(2)
        await self.rig.wait_for_confirmation(3)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["re 1", "re 3"])
        self.assertRegex(logged.output[0], "message '2'.*attachment reference")

    async def test_a_message_rejected_during_shutdown_is_not_acknowledged(self):
        async def reject_message(_):
            raise ChannelError("Channel listener is stopping")

        channel = SandboxedChannel("telegram", allow_from=["*"], **self.settings)
        await channel.open()
        self.addAsyncCleanup(channel.close)
        await self.rig.push_updates(build_update(1))
        with self.assertRaisesRegex(ChannelError, "stopping"):
            await asyncio.wait_for(channel.listen(reject_message), 60)
        self.assertLessEqual(self.rig.offset, 1)

    async def test_the_source_is_acknowledged_only_after_nagents_has_admitted_the_message(self):
        release = asyncio.Event()

        async def block_send(*_):
            await release.wait()

        self.rig.on_send = block_send
        self.start_listener(inbox_limit=1)
        await self.rig.push_updates(build_update(1))
        await self.rig.wait_for_sends(1)
        await self.rig.wait_for_confirmation(1)

        # The first run fills the inbox, so nagents cannot admit these.
        await self.rig.push_updates(build_update(2), build_update(3), build_update(4))
        with self.assertRaises(TimeoutError):
            await self.rig.wait_for_confirmation(2, timeout=2)
        release.set()
        await self.rig.wait_for_confirmation(4)
        await self.rig.wait_for_sends(4)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["re 1", "re 2", "re 3", "re 4"])

    async def test_an_unknown_outcome_is_reported_to_the_model_and_nothing_is_sent_twice(self):
        async def return_bad_gateway(*_):
            return build_error_response(502)

        self.rig.on_send = return_bad_gateway
        with self.assertLogs("nagents", "ERROR"):
            self.start_listener()
            await self.rig.push_updates(build_update(1))
            await self.rig.wait_until(lambda: self.rig.tool_results)
        self.assertRegex(self.rig.tool_results[0], r"outcome_unknown\W+true")
        self.assertEqual(len(self.rig.sent), 1)

    async def test_a_notice_reaches_the_chat_only_when_notices_are_enabled(self):
        event = ChannelExecutionEvent(
            str(CHAT), "rig", "tool_requested", tool_name="read", tool_arguments={"path": "a"}
        )
        for notices in (False, True):
            channel = SandboxedChannel("telegram", allow_from=[], notices=notices, **self.settings)
            await channel.open()
            await channel.on_event(event)
            await channel.close()
            self.assertEqual(len(self.rig.sent), int(notices))
        self.assertRegex(self.rig.sent[0]["text"], r"Tool requested:\s+read.*path")

    async def test_a_failed_run_sends_one_notice_by_default(self):
        await self.rig.push_updates(build_update(1))
        with self.assertRaisesRegex(ValueError, "not found or not accessible"):
            await asyncio.wait_for(self.start_listener(model_path="/missing"), 60)
        self.assertEqual(
            [sent["text"] for sent in self.rig.sent], ["Sorry, something went wrong and I could not finish answering."]
        )

    async def test_no_failure_notice_is_sent_when_disabled_or_after_an_unknown_outcome(self):
        async def return_bad_gateway(*_):
            return build_error_response(502)

        async def open_channel(**options):
            channel = SandboxedChannel("telegram", allow_from=[], **self.settings, **options)
            await channel.open()
            self.addAsyncCleanup(channel.close)
            return channel

        failure = ChannelExecutionEvent(str(CHAT), "rig", "failed")
        await (await open_channel(failure_notices=False)).on_event(failure)
        channel = await open_channel()
        self.rig.on_send = return_bad_gateway
        with self.assertRaises(ChannelError):
            await channel.send(ChannelSend(str(CHAT), "answer"))
        self.rig.on_send = None
        await channel.on_event(failure)
        self.assertEqual([sent["text"] for sent in self.rig.sent], ["answer"])

        await channel.on_event(ChannelExecutionEvent(str(CHAT), "rig", "run_started"))
        await channel.on_event(failure)
        self.assertEqual(
            [sent["text"] for sent in self.rig.sent],
            ["answer", "Sorry, something went wrong and I could not finish answering."],
        )

    async def test_attachments_are_downloaded_and_uploaded_and_actions_are_forwarded(self):
        calls = {}

        async def handle_request(request):
            method = request.match_info["method"]
            if method in ("getMe", "getMyCommands", "getUpdates", "getWebhookInfo"):
                return await self.rig._handle_telegram(request)
            if method == "p.jpg":
                return web.Response(body=b"a picture")
            calls[method] = await request.read()
            results = {"getFile": {"file_id": "p", "file_path": "p.jpg"}, "sendDocument": {"message_id": 5}}
            return web.json_response({"ok": True, "result": results.get(method, True)})

        app = web.Application()
        app.router.add_route("*", "/{prefix:.*}/{method}", handle_request)
        server = await self.enterAsyncContext(TestServer(app, host="127.0.0.1"))
        self.settings["origins"] = {ORIGIN: f"http://127.0.0.1:{server.port}"}
        channel = SandboxedChannel("telegram", allow_from=["*"], **self.settings)
        inbox = asyncio.Queue()
        await channel.open()
        self.addAsyncCleanup(channel.close)
        self.create_task(channel.listen(inbox.put))

        await self.rig.push_updates(build_update(1, photo=[{"file_id": "p"}]))
        (photo,) = (await asyncio.wait_for(inbox.get(), 60)).attachments
        self.assertEqual(await channel.fetch_attachment(photo), (b"a picture", "image/jpeg"))
        sent = await channel.send(ChannelSend(str(CHAT), "", files=(ChannelFile("a.txt", "text/plain", b"notes"),)))
        self.assertIn(b"\r\n\r\nnotes\r\n", calls["sendDocument"])
        await channel.action("delete_message", {"destination": str(CHAT), "message_id": sent.message_ids[0]})
        self.assertEqual(int(json.loads(calls["deleteMessage"])["message_id"]), 5)

    async def test_a_revoked_token_ends_the_listener(self):
        self.rig.poll_errors = [401]
        with self.assertRaisesRegex(Exception, "rejected by the rig"):
            await asyncio.wait_for(self.start_listener(), 60)
