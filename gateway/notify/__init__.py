"""Delivers the outbox's events to webhooks."""

from gateway.notify.notifier import Notifier
from gateway.notify.webhooks import webhooks_of
from gateway.settings import Settings

__all__ = ["Notifier", "check_webhooks"]


def check_webhooks(settings: Settings) -> None:
    """Raises ConfigError if a webhook's variables are missing or malformed."""
    webhooks_of(settings)
