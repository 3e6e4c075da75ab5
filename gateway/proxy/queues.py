"""Calls that wait for others to return what they hold: first come, first served, for each account."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

# The first in a queue is woken when a call of this process settles, and polls for those of other processes.
POLL_SECONDS = 0.02
# With many queues the polls thin out, to this many a second in all.
POLLS_PER_SECOND_MAX = 1000


@dataclass(slots=True)
class _Queue:
    cap: str
    # A dict keeps order, and lets any one leave at once.
    turns: dict[asyncio.Event, None] = field(default_factory=dict)

    def wake_first(self) -> None:
        next(iter(self.turns)).set()


def _with_ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


class Queues:
    def __init__(self) -> None:
        self.by_account: dict[str, _Queue] = {}

    def ahead_of(self, path: str) -> dict[str, str]:
        """The accounts on a path that calls are waiting on, each with its cap."""
        return {
            above: self.by_account[above].cap for above in _with_ancestors(path) if above in self.by_account
        }

    def wake(self, path: str) -> None:
        for above in _with_ancestors(path):
            if above in self.by_account:
                self.by_account[above].wake_first()

    @contextlib.contextmanager
    def join(self, account: str, cap: str) -> Iterator["Place"]:
        queue, turn = self.by_account.setdefault(account, _Queue(cap)), asyncio.Event()
        queue.turns[turn] = None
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

    async def wait(self, seconds: float) -> bool:
        """Waits for a chance to try again. False if the time ran out before this call's turn came."""
        if self._is_first():
            seconds = min(seconds, max(POLL_SECONDS, len(self._queues.by_account) / POLLS_PER_SECOND_MAX))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._turn.wait()
        self._turn.clear()
        return self._is_first()

    def _is_first(self) -> bool:
        return next(iter(self._queue.turns)) is self._turn
