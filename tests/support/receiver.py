"""A webhook receiver on loopback."""

import asyncio
import base64

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.provider import Provider

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"a signing secret for the tests..").decode()


class Receiver(Provider):
    """Answers `status`, once it isn't hanging. `seen` has every attempt, `taken` those that got a 2xx."""

    status, is_hanging = 204, False

    def __init__(self):
        super().__init__()
        self.taken = []

    async def honest(self, request, seen):
        while self.is_hanging:
            await asyncio.sleep(0.02)
        if self.status < 300:
            self.taken.append(seen)
        return web.Response(status=self.status)

    def webhook(self):
        return f'\n[[webhooks]]\nurl = "{self.url}/hook"\nsecret_env = "HOOK_SECRET"\n'

    def messages(self):
        """Those taken, as the Standard Webhooks library verifies them."""
        return [Webhook(WEBHOOK_SECRET).verify(seen.raw, seen.headers) for seen in list(self.taken)]

    def events(self, type=None):
        unfolded = (each for message in self.messages() for each in message["data"].get("events", [message]))
        return [event for event in unfolded if type in (None, event["type"])]
