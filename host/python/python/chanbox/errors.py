"""Exceptions. Secrets are masked in every message."""

from collections.abc import Sequence
from typing import Literal

Outcome = Literal["refused", "not_sent", "unknown"]


class Error(Exception):
    """The base class of chanbox's exceptions."""


class HostError(Error):
    """A connector, a config or the database cannot be used, or the host has stopped."""


class ChannelError(Error):
    """A call to a channel failed. Sends are at-most-once: chanbox never retries one.

    Attributes:
        outcome: "not_sent" if no request was written, "refused" if the service rejected it, "unknown" if it may have
            taken effect.
        retry_after: The retry delay that the service requested, in seconds.
        delivered: The ids of the parts that arrived before the failure.
        undelivered_text: The rest of the text, if earlier parts arrived and the rest provably did not.
        is_permanent: True if a retry cannot succeed, as with a revoked token.
    """

    def __init__(
        self,
        message: str,
        outcome: Outcome = "not_sent",
        retry_after: float | None = None,
        delivered: Sequence[str] = (),
        is_permanent: bool = False,
        undelivered_text: str | None = None,
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.retry_after = retry_after
        self.delivered = tuple(delivered)
        self.is_permanent = is_permanent
        self.undelivered_text = undelivered_text
