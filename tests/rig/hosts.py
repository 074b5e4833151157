"""Starts chanbox or nagents as a user would: one process, one Telegram channel, one model."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from services import MODEL_KEY, TOKEN

ENV = os.environ | {"TELEGRAM_BOT_TOKEN": TOKEN, "OPENAI_API_KEY": MODEL_KEY}

CONFIG = """\
database = "chanbox.db"
inbox_limit = {inbox_limit}

[agent]
base_url = "{origin}/v1"
model = "rig"
api_key = {{ env = "OPENAI_API_KEY" }}

[channels.telegram]
connector = "telegram"
allow_from = ["*"]
config = {{ token = {{ env = "TELEGRAM_BOT_TOKEN" }} }}
origins = {{ "https://api.telegram.org" = "{origin}" }}
"""

NAGENTS_SCRIPT = """\
import asyncio, os
from pathlib import Path
from nagents import Agent, Provider, ProviderType, SessionManager
from nagents_channel_telegram_bot import TelegramBot

async def main():
    key = os.environ["OPENAI_API_KEY"]
    provider = Provider(ProviderType.OPENAI_COMPATIBLE, api_key=key, model="rig", base_url="{origin}/v1")
    agent = Agent(provider, SessionManager(Path("nagents.db")))
    agent.add_channel(TelegramBot(os.environ["TELEGRAM_BOT_TOKEN"], base_url="{origin}"))
    await agent.listen("rig", inbox_limit={inbox_limit})

asyncio.run(main())
"""


@contextmanager
def run_host(
    host: str, directory: Path, origin: str, inbox_limit: int = 1000, agent_config: str = ""
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `host`, which is "nagents" or the path of a chanbox binary; its output goes to `directory/log`."""
    if host == "nagents":
        command = [sys.executable, "-c", NAGENTS_SCRIPT.format(origin=origin, inbox_limit=inbox_limit)]
    else:
        config = CONFIG.format(origin=origin, inbox_limit=inbox_limit)
        (directory / "chanbox.toml").write_text(config.replace("[agent]\n", f"[agent]\n{agent_config}\n"))
        command = [str(Path(host).resolve()), "run", "--config", "chanbox.toml"]
    with (directory / "log").open("ab") as log:
        process = subprocess.Popen(command, cwd=directory, env=ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def get_resident_mib(process: subprocess.Popen[bytes], field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024
