"""The webhook connector against the `standardwebhooks` library, which signs input and verifies output.

Usage: standard_webhooks.py PATH_TO_CHANBOX
"""

import base64
import json
import queue
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from standardwebhooks.webhooks import Webhook

TIMEOUT_SECONDS = 120
TEXT = 'é 😀 \x1b "quoted" <b>&\n*second line*'
SECRET, SEND_SECRET, OTHER_SECRET = ("whsec_" + base64.b64encode(secrets.token_bytes(n)).decode() for n in (24, 64, 32))

received_requests: queue.Queue[tuple[bytes, dict[str, str]]] = queue.Queue()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        received_requests.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
        self.send_response_only(204)
        self.end_headers()


def post_webhook(address: str, message_id: str, keys: list[str], age: timedelta = timedelta()) -> int:
    body = json.dumps({"type": "chanbox.message", "data": {"conversation_id": "chat-1", "text": TEXT}})
    timestamp = datetime.now(UTC) - age
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(timestamp.timestamp())),
        "webhook-signature": " ".join(Webhook(key).sign(message_id, timestamp, body) for key in keys),
    }
    connection = HTTPConnection(address, timeout=TIMEOUT_SECONDS)
    connection.request("POST", "/webhooks/webhook", body, headers)
    return connection.getresponse().status


def check_round_trip(address: str) -> None:
    assert post_webhook(address, "msg_wrong", [OTHER_SECRET]) == 401
    assert post_webhook(address, "msg_old", [SECRET], age=timedelta(minutes=10)) == 401
    for message_id, keys in [("msg_1", [SECRET]), ("msg_rotating", [OTHER_SECRET, SECRET])]:
        assert post_webhook(address, message_id, keys) == 204
        reply = Webhook(SEND_SECRET).verify(*received_requests.get(timeout=TIMEOUT_SECONDS))
        assert (reply["data"]["conversation_id"], reply["data"]["text"]) == ("chat-1", TEXT), reply


def main(binary: Path) -> None:
    receiver = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    config = f"""
        webhook_address = "127.0.0.1:0"
        agent.kind = "echo"
        [channels.webhook]
        connector = "webhook"
        allow_from = ["webhook"]
        config.secret = "{SECRET}"
        config.send_secret = "{SEND_SECRET}"
        config.url = "http://127.0.0.1:{receiver.server_port}/replies"
    """
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "chanbox.toml").write_text(config)
        environment = {"HOME": str(binary.parent / "test-cache")}
        command: list[Path | str] = [binary, "run"]
        with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True) as host:
            try:
                addresses = (re.search(r"http://(\S+)/webhooks/", line) for line in host.stderr or [])
                check_round_trip(next(filter(None, addresses))[1])
            finally:
                host.terminate()
    print("signatures match standardwebhooks in both directions")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
