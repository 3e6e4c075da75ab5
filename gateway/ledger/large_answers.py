"""Bounds the stored content that a worker has read and not yet sent to its clients, for a tree and in all."""

import asyncio
import weakref
from collections import Counter

from gateway.errors import GatewayError

# Larger content is read with a plain command: a script would copy it again and again, stalling Redis.
INLINE_BYTES_MAX = 16 * 1024
# An answer is in memory several times over on its way. One that is larger than a tree's share goes alone.
TREE_BYTES_MAX = 8 * 1024 * 1024
BYTES_MAX = 32 * 1024 * 1024
# A tree's room stays taken this long after its answer is sent, which leaves the worker's time to other trees.
REST_SECONDS = 0.1


class LargeAnswers:
    """Room is held by the task that asked, which for a request ends when its answer has been sent."""

    def __init__(self) -> None:
        self._held: dict[object, tuple[str, int]] = {}
        self._by_tree, self._bytes = Counter[str](), 0
        # A tree's readers queue here, so that only the first of each tree waits for room.
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._freed = asyncio.Event()

    async def admit(self, tag: str, size: int, seconds: float) -> None:
        task, size = asyncio.current_task(), min(size, TREE_BYTES_MAX)
        assert task is not None
        # A task that reads again is done with what it read before.
        self._end(task, 0)
        try:
            async with asyncio.timeout(seconds), self._turns.setdefault(tag, asyncio.Lock()):
                while self._by_tree[tag] + size > TREE_BYTES_MAX or self._bytes + size > BYTES_MAX:
                    await self._freed.wait()
        except TimeoutError:
            message = (
                f"Too much stored content is being read: a worker sends {TREE_BYTES_MAX:,} bytes at once "
                f"for a tree, and {BYTES_MAX:,} in all. Try again shortly."
            )
            raise GatewayError("overloaded", message, headers={"Retry-After": "1"}) from None
        self._held[task] = tag, size
        self._by_tree[tag] += size
        self._bytes += size
        task.add_done_callback(lambda _: self._end(task, REST_SECONDS))

    def _end(self, task: object, rest_seconds: float) -> None:
        if held := self._held.pop(task, None):
            tag, size = held
            self._bytes -= size
            self._wake()
            asyncio.get_running_loop().call_later(rest_seconds, self._free_for_tree, tag, size)

    def _free_for_tree(self, tag: str, size: int) -> None:
        self._by_tree -= Counter({tag: size})
        self._wake()

    def _wake(self) -> None:
        self._freed.set()
        self._freed = asyncio.Event()
