"""Delivers the outbox's events to webhooks."""

from gateway.ledger.ledger import Ledger
from gateway.settings import Settings


def check_webhooks(settings: Settings) -> None:
    """Raises ConfigError if a webhook's variables are missing or malformed."""


class Notifier:
    def __init__(self, ledger: Ledger) -> None: ...

    def wake(self, tag: str) -> None:
        """Called several times a second while a tree's outbox has events. Never blocks."""

    async def close(self) -> None: ...
