"""A store that loses replies, by a seed."""

import random

import msgspec

from gateway.store.servers import StoreUnavailable
from tests.support.books import StoppedStore


class LossyStore(StoppedStore):
    """Loses replies. The request is then sent again, as the store does, except after `lose_next`."""

    random, loss, lose_next, delayed = random.Random(0), 0, None, None
    runs = 0

    async def run(self, *request):
        self.runs += 1
        if lost := self.lose_next:
            self.lose_next, self.delayed = None, request
            if lost == "reply":
                await super().run(*request)
            raise StoreUnavailable("lost", maybe_done=True)
        if self.random.random() < self.loss:
            number, first = self.runs, await super().run(*request)
            # What came in between may have changed the answer, and the model knows only the first order.
            if self.runs > number and "refused" in msgspec.msgpack.decode(first):
                return first
        return await super().run(*request)
