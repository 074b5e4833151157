"""The OpenAPI document against a running host, with schemathesis."""

import asyncio
import sys

import aiohttp
from jsonschema import Draft202012Validator
from services import CHAT, build_update
from test_workers import TIMEOUT_SECONDS, ExternalHostTest

# More than the claims that schemathesis makes, so that none of them waits.
CHAT_COUNT = 60


class OpenApiTest(ExternalHostTest):
    async def call_api(self, method, path, token, body=None, **path_parameters):
        """Make a request that must succeed, and validate its response against the document."""
        url = self.api_url + path.format(**path_parameters)
        async with aiohttp.request(method, url, headers={"authorization": f"Bearer {token}"}, json=body) as response:
            self.assertTrue(response.ok, await response.text())
            result = await response.json()
        responses = self.document["paths"][path][method]["responses"]
        schema = responses[str(response.status) if response.status == 200 else "2XX"]["content"]["application/json"]
        Draft202012Validator(schema["schema"] | {"components": self.document["components"]}).validate(result)
        return result

    async def run_schemathesis(self, tag, token, *excluded_operations):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{self.api_url}/openapi.json", "--no-color"]
        command += ["--include-tag", tag, "--header", f"Authorization: Bearer {token}", "--phases", "coverage"]
        # A request that matches its schema can still be invalid, such as one with a stale `revision`.
        command += ["--seed", "1", "--exclude-checks", "positive_data_acceptance"]
        command += [f"--exclude-operation-id={operation}" for operation in excluded_operations]
        process = await self.spawn_process(command, cwd=self.directory, stdout=asyncio.subprocess.PIPE)
        output, _ = await asyncio.wait_for(process.communicate(), TIMEOUT_SECONDS)
        with self.subTest(tag):
            self.assertEqual(process.returncode, 0, output.decode())

    async def test_responses_conform_to_the_document(self):
        self.config.write_text(f'{self.config.read_text()}approval_timeout = "10ms"\n')
        self.api_url = f"{await self.start_host(['serve'])}/api"
        async with aiohttp.request("GET", f"{self.api_url}/openapi.json") as response:
            self.document = await response.json()
        operator_token = (self.directory / "chanbox.db.token").read_text().strip()
        worker_token = self.environment["WORKER_TOKEN"]
        chats = [{"id": CHAT + number, "type": "private"} for number in range(CHAT_COUNT)]
        await self.rig.push_updates(*(build_update(number, chat=chat) for number, chat in enumerate(chats, 1)))
        await self.rig.wait_for_confirmation(CHAT_COUNT)

        claim = (await self.call_api("post", "/claims", worker_token, {"lease_seconds": 3600}))["claim"]
        await self.run_schemathesis("claim", claim["token"], "finish_claim")
        await self.call_api("post", "/claim/finish", claim["token"], {"text": "answer"})
        await self.run_schemathesis("worker", worker_token)

        # Generated ids name nothing, so these routes are also called with real ones.
        await self.call_api("get", "/inbox/{id}", operator_token, id=claim["item"])
        await self.call_api("get", "/sessions/{id}/history", operator_token, id=claim["session_id"])
        await self.call_api("post", "/sessions/{id}/input", operator_token, {"text": "hi"}, id=claim["session_id"])
        await self.call_api("post", "/sessions/{id}/stop", operator_token, id=claim["session_id"])
        await self.call_api("post", "/channels/{name}/pairing-codes", operator_token, name="telegram")
        await self.call_api("put", "/channels/{name}/senders/{id}", operator_token, name="telegram", id=CHAT)
        # The event stream never ends, and a generated channel would connect to its service's real origin.
        await self.run_schemathesis("operator", operator_token, "stream_events", "configure_channel")
