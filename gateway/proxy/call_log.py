"""Settled calls' lines in the log, and their part of the metrics."""

import asyncio
import time

import structlog

from gateway import metrics
from gateway.amounts import format_credits
from gateway.ledger.call_types import Charged
from gateway.logs import GatheredLines
from gateway.proxy.attempt import Attempt


class CallLog:
    """The calls that end in one round of the event loop are reported in the next, behind their answers."""

    def __init__(self) -> None:
        # Each with its seconds in all, and those that the gateway added.
        self._ended: list[tuple[Attempt, Charged, float, float]] = []
        self._lines = GatheredLines()
        self._log = structlog.wrap_logger(self._lines)

    def add(self, attempt: Attempt, entry: Charged) -> None:
        if not self._ended:
            asyncio.get_running_loop().call_soon(self._report_ended)
        call = attempt.call
        seconds = time.monotonic() - call.arrived
        self._ended.append((attempt, entry, seconds, seconds - call.waited_seconds - call.provider_seconds))

    def _report_ended(self) -> None:
        ended, self._ended = self._ended, []
        for attempt, entry, seconds, own_seconds in ended:
            hold, route, charged = attempt.hold, attempt.plan.route, entry.charged
            metrics.count_call(
                route.provider.name,
                route.model,
                entry.basis,
                charged.credits,
                charged.tokens,
                attempt.provider_seconds,
            )
            metrics.OVERHEAD_SECONDS.observe(own_seconds)
            if charged.overruns(hold.held):
                metrics.OVERRUNS.inc()
            self._log.info(
                "call",
                id=hold.id,
                account=hold.account,
                key=hold.key,
                route=route.name,
                status=attempt.status,
                basis=entry.basis,
                credits=format_credits(charged.credits),
                tokens=charged.tokens,
                ms=round(seconds * 1000),
                error=attempt.error and attempt.error.code,
                trace_id=entry.trace_id,
            )
        self._lines.flush()
