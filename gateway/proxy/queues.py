"""Calls that wait for others to return what they hold: first come, first served, for each account."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

# The first in a queue is woken when a call of this process settles, and polls for those of other processes.
POLL_SECONDS = 0.02
# With many queues the polls thin out, to this many a second in all.
POLLS_PER_SECOND_MAX = 1000


@dataclass(slots=True)
class _Queue:
    cap: str
    # When each call came. A dict keeps their order, and lets any one leave at once.
    turns: dict[asyncio.Event, float] = field(default_factory=dict)

    def wake_first(self) -> None:
        next(iter(self.turns)).set()


def _with_ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


class Queues:
    def __init__(self) -> None:
        self.by_account: dict[str, _Queue] = {}

    def ahead_of(self, path: str, seconds: float) -> dict[str, str]:
        """The accounts on a path that a call has waited on for that long, each with its cap."""
        came_before = time.monotonic() - seconds
        queues = ((above, self.by_account.get(above)) for above in _with_ancestors(path))
        return {
            above: queue.cap
            for above, queue in queues
            if queue and next(iter(queue.turns.values())) <= came_before
        }

    def wake(self, path: str) -> None:
        for above in _with_ancestors(path):
            if above in self.by_account:
                self.by_account[above].wake_first()

    @contextlib.contextmanager
    def join(self, account: str, cap: str) -> Iterator["Place"]:
        queue, turn = self.by_account.setdefault(account, _Queue(cap)), asyncio.Event()
        queue.turns[turn] = time.monotonic()
        try:
            yield Place(self, queue, turn, account)
        finally:
            was_first = next(iter(queue.turns)) is turn
            del queue.turns[turn]
            if not queue.turns:
                del self.by_account[account]
            elif was_first:
                queue.wake_first()


@dataclass(slots=True)
class Place:
    _queues: Queues
    _queue: _Queue
    _turn: asyncio.Event
    account: str

    async def wait(self, seconds: float) -> None:
        """Waits for a chance to try again: this call's turn, or the end of its time."""
        if self._is_first():
            seconds = min(seconds, max(POLL_SECONDS, len(self._queues.by_account) / POLLS_PER_SECOND_MAX))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._turn.wait()
        self._turn.clear()

    def _is_first(self) -> bool:
        return next(iter(self._queue.turns)) is self._turn
