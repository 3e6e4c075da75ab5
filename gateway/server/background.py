"""Work that every worker repeats for as long as it runs."""

import asyncio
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

        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds())
                try:
                    await work()
                except Exception as error:
                    metrics.BACKGROUND_FAILURES.labels(name).inc()
                    if not isinstance(error, LedgerUnavailable):  # The ledger has logged that.
                        log.exception("background_work_failed", work=name)

        self._tasks.append(asyncio.create_task(repeat(), name=name))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
