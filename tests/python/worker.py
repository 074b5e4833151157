"""A worker for test_workers.py: `worker.py mcp URL` or `worker.py listener CONFIG`.

It replies with its process id and the input.
"""

import asyncio
import os
import sys

HANDLER_COUNT = 8


async def run_mcp_worker(url):
    """With the official client's default settings there is no protocol session, so each item needs its own token."""
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers = {"authorization": f"Bearer {os.environ['WORKER_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http_client,
        Client(streamable_http_client(f"{url}/mcp", http_client=http_client)) as client,
    ):

        async def call_tool(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            return result.structured_content

        while True:
            claimed = await call_tool("inbox_next", concurrent=True)
            if claimed["item"] is None:
                continue
            claim, message = claimed["claim"], claimed["message"]
            route = {"channel": claimed["channel"], "destination": message["conversation_id"]}
            await call_tool("channel_send", claim=claim, text=f"{os.getpid()} {message['text']}", **route)
            await call_tool("inbox_finish", claim=claim, item=claimed["item"])


async def run_listener(config):
    import chanbox

    async def handle_run(run):
        await run.reply(f"{os.getpid()} {run.claim.message.text}")

    async with chanbox.Listener(config) as listener:
        await listener.run(handle_run, concurrency=HANDLER_COUNT)


if __name__ == "__main__":
    kind, target = sys.argv[1:]
    asyncio.run({"mcp": run_mcp_worker, "listener": run_listener}[kind](target))
