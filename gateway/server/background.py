"""Work that every worker repeats for as long as it runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from gateway import metrics
from gateway.ledger.ledger import LedgerUnavailable

log = structlog.get_logger()


class Background:
    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []

    def every(self, seconds: Callable[[], float], name: str, work: Callable[[], Awaitable[object]]) -> None:
        """A failed round is counted and logged, and the next one comes all the same."""

        failures = metrics.BACKGROUND_FAILURES.labels(name)

        async def repeat() -> None:
            while True:
                # In short sleeps, since a reload may shorten the interval.
                started = time.monotonic()
                while (left := started + seconds() - time.monotonic()) > 0:
                    await asyncio.sleep(min(max(left, 0.001), 1))
                try:
                    await work()
                except Exception as error:
                    failures.inc()
                    if not isinstance(error, LedgerUnavailable):  # The ledger has logged that.
                        log.exception("background_work_failed", work=name)

        self._tasks.append(asyncio.create_task(repeat(), name=name))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
