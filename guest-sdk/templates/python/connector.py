"""A bot for an example chat service. The host adds the token to each request, as connector.toml specifies."""

import json
from typing import Any

from chanbox_guest import Connection, Connector, ExecutionEvent, Outbound, Phase, deliver, export, http, inbox

API = "https://chat.example.com"


@export
class Example(Connector):
    def open(self) -> Connection:
        return Connection(http.request("GET", f"{API}/me").raise_for_status().json()["id"])

    def listen(self, cursor: str | None) -> None:
        while True:
            page = http.request("GET", f"{API}/messages", params={"after": cursor or "0"}).raise_for_status().json()
            cursor = page["next"]
            inbox.receive(map(parse_item, page["messages"]), cursor)

    def send(self, message: Outbound) -> list[str]:
        return deliver(message.parts, lambda text: post_message(message.destination, text))

    def action(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        room, id = arguments["room"], arguments["id"]
        http.request("DELETE", f"{API}/rooms/{http.segment(room)}/messages/{http.segment(id)}").raise_for_status()
        return {"deleted": id}

    def on_event(self, event: ExecutionEvent) -> None:
        if event.phase == Phase.WAITING_FOR_APPROVAL:
            post_message(event.conversation_id, f"Approval needed: {event.tool_name}")


def parse_item(item: Any) -> inbox.Entry:
    """An unparsable item becomes a reject, which the host quarantines, so that it does not block later items."""
    try:
        return inbox.Message(id=item["id"], conversation_id=item["room"], sender_id=item["sender"], text=item["text"])
    except (KeyError, TypeError) as error:
        return inbox.Reject(reason=repr(error), raw=json.dumps(item))


def post_message(room: str, text: str) -> str:
    response = http.request("POST", f"{API}/rooms/{http.segment(room)}/messages", json={"text": text})
    id: str = response.raise_for_status().json()["id"]
    return id
