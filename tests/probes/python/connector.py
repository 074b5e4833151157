import random

from chanbox_guest import (
    Attachment,
    Connection,
    Connector,
    Decision,
    Message,
    MessageMetadata,
    export,
    files,
    get_draft,
    host,
    http,
    inbox,
    scratch,
)
from chanbox_guest.websocket import Socket


def format_draft_url(draft):
    return f"https://chat.example.com/rooms/{draft.destination}/{get_draft(draft).message_id}".rstrip("/")


@export
class Probe(Connector):
    def open(self):
        return Connection("probe", "ready", pairing_url="https://chat.example.com/pair/{code}")

    def action(self, name, arguments):
        if name == "random":
            return {"value": str(random.random())}
        if name == "fail":
            raise ValueError("boom")
        previous_value = scratch.get("seen") or ""
        scratch.set("seen", "before")
        host.set_condition("probe", "recalled")
        return {"greeting": self.config["greeting"], "state": host.connection().state, "seen": previous_value}

    def listen(self, cursor):
        with Socket("wss://chat.example.com/socket") as socket:
            socket.send({"op": "hello"})
            # A service's JSON can contain nulls, and floats where integers are expected.
            nullable_fields = {"sender_name": None, "attachments": [Attachment("7", None, None, 8.0, None)]}
            metadata = MessageMetadata(quote={"text": "earlier", "author": "B"}, forwarded_from="", is_addressed=True)
            text = socket.receive(60)
            inbox.receive([Message("1", "lobby", "sender-1", text, sent_at=5, metadata=metadata, **nullable_fields)])
            socket.close()

    def send(self, message):
        [file] = message.files
        form = {"start": files.read(file, 0, 2).decode(), "file": file}
        return [http.request("POST", "https://chat.example.com/files", multipart=form).json()["id"]]

    def fetch_attachment(self, attachment):
        return http.download(f"https://chat.example.com/files/{attachment.reference}").body

    def webhook(self, request):
        yield Decision(request.body.decode(), "lobby", "sender-1", allow=True)

    def update_draft(self, draft):
        http.request("POST", format_draft_url(draft), json={"text": draft.parts[0], "number": get_draft(draft).number})

    def delete_draft(self, draft):
        http.request("DELETE", format_draft_url(draft))
