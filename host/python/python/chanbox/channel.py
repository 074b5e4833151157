"""One connector in its sandbox, with no database."""

import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, Self

from . import _native
from .errors import HostError
from .records import Action, Attachment, Batch, Delivery, File, JsonObject, Message, Notice, Outbound


class Channel:
    """A connector bound to one account. Open it with `async with`. Cancelling a call stops the connector's code.

    Args:
        connector: A bundled name, or the path of a `.wasm` file.
        sha256: The digest of that file, as `chanbox inspect` shows it. Required for a file.
        name: The channel's name in errors and logs. Defaults to the connector's name.
        config: The connector's settings.
        secrets: The settings that the connector must never see.
        origins: Overrides of the manifest's origins, from origin to replacement URL.
        limits: The connector's resource limits, in the format of `chanbox.toml`.
    """

    def __init__(
        self,
        connector: str | os.PathLike[str],
        *,
        sha256: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        origins: Mapping[str, str] | None = None,
        limits: Mapping[str, str | int] | None = None,
    ) -> None:
        self._connector = _native.Connector(os.fspath(connector), sha256)
        self._grant = (_to_json(config), dict(secrets or {}), dict(origins or {}), _to_json(limits))
        self._native_channel: _native.Channel | None = None
        descriptor = json.loads(self._connector.get_descriptor())
        self.name: str = name or descriptor["name"]
        self.description: str = descriptor["description"]
        self.capabilities: tuple[str, ...] = tuple(descriptor["capabilities"])
        self.actions: tuple[Action, ...] = tuple(Action(**action) for action in descriptor["actions"])
        self.typing_interval: float | None = descriptor["typing_interval"]
        """The interval in seconds at which the typing indicator must be renewed, or `None` if it does not expire."""
        self.account_id: str = ""
        """Set by `open`. Cursors and message ids are scoped to this account."""

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Compile the connector or load it from the cache, validate the settings, and connect."""
        await self.close()
        self._native_channel = await self._connector.create_channel(self.name, *self._grant)
        try:
            self.account_id = await self._native_channel.open()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Disconnect. Does nothing if the channel is not open."""
        native_channel = self._native_channel
        self._native_channel = None
        if native_channel:
            await native_channel.close()

    async def send(self, message: Outbound) -> Delivery:
        """Make one attempt to send. If it is cancelled, the message may have arrived."""
        return Delivery(**json.loads(await self._require_open().send(message)))

    async def action(self, name: str, arguments: Mapping[str, Any]) -> JsonObject:
        """Make one attempt at one of `actions`."""
        result: JsonObject = json.loads(await self._require_open().call_action(name, _to_json(arguments)))
        return result

    async def listen(
        self, store: Callable[[Batch], Awaitable[None]], *, allow_from: Iterable[str], cursor: str | None = None
    ) -> None:
        """Pass batches to `store` until the source ends or fails, starting after `cursor`.

        A batch is acknowledged to the source only after `store` returns. The connector is blocked until then, so
        `store` should only persist the batch. Delivery is at-least-once. `allow_from` lists sender ids, or "*" for all.
        """
        receiver = self._require_open().listen(_to_sender_ids(allow_from), cursor)
        try:
            while batch_json := await receiver.receive_batch():
                batch = json.loads(batch_json)
                await store(Batch(tuple(map(Message._parse, batch["messages"])), batch["cursor"]))
                receiver.acknowledge_batch()
        finally:
            receiver.stop()

    async def fetch(self, attachment: Attachment, max_bytes: int = 8 << 20) -> File:
        """Download a message's attachment."""
        return File(*await self._require_open().fetch_attachment(_to_json(asdict(attachment)), max_bytes))

    async def typing(self, conversation_id: str, thread_id: str = "", *, active: bool = True) -> None:
        """Show or hide the typing indicator, if the connector supports it."""
        await self._require_open().set_typing(conversation_id, thread_id, active)

    async def notify(self, notice: Notice) -> None:
        """Send a progress notice, if the connector supports notices."""
        await self._require_open().send_notice(_to_json(asdict(notice)))

    def _require_open(self) -> _native.Channel:
        if self._native_channel is None:
            raise HostError(f"the channel `{self.name}` is not open; use it within `async with`")
        return self._native_channel


def _to_json(fields: Mapping[str, Any] | None) -> str:
    return json.dumps(dict(fields or {}), allow_nan=False)


def _to_sender_ids(allow_from: Iterable[str]) -> list[str]:
    if isinstance(allow_from, str):
        raise TypeError('allow_from must be a list of sender ids, such as ["100200300"]')
    return [str(sender) for sender in allow_from]
