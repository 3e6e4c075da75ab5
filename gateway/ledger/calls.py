"""The holds of this process's model calls: their leases, and settlements that are retried until they land."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.ledger.ledger import SCRIPTS, Ledger, LedgerUnavailable
from gateway.ledger.refusals import Reply

RETRY_SECONDS = 0.5
# Refused calls keep coming during an outage. Past this many, a hold that did land is left to its lease.
PENDING_RELEASES_MAX = 20_000
RENEWALS_PER_RUN_MAX = 500
NOTHING = (0, 0, 0, 0, 0, 0)


@dataclass(slots=True)
class CallHold:
    id: str
    tag: str
    account: str
    key: str
    # By resource, in the order of amounts.RESOURCES.
    held: list[int]
    output_limit: int
    # Zero where nothing limits them.
    time_slice_ms: int
    answer_bytes: int
    remaining_nanos: int | None
    wraps_up: bool


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.open: dict[str, CallHold] = {}
        self.pending: set[asyncio.Task[None]] = set()

    async def hold(self, tag: str, request: dict[str, Any]) -> CallHold | Reply:
        """The hold, or the script's refusal. A hold whose reply is lost is released by its id."""
        try:
            reply = await self._ledger.attempt(SCRIPTS["hold_call"], tag, request)
        except (LedgerUnavailable, asyncio.CancelledError) as error:
            may_be_held = not isinstance(error, LedgerUnavailable) or error.maybe_done
            if may_be_held and len(self.pending) < PENDING_RELEASES_MAX:
                self._settle_later(
                    tag, {"id": request["id"], "entry": {"basis": "released", "charged": NOTHING}}
                )
            raise
        if "refused" in reply:
            return reply
        output_limit, time_slice_ms, answer_bytes = reply["grants"]
        hold = self.open[request["id"]] = CallHold(
            request["id"],
            tag,
            reply["account"],
            reply["key"],
            reply["held"],
            output_limit,
            time_slice_ms,
            answer_bytes,
            reply.get("remaining"),
            "wraps_up" in reply,
        )
        return hold

    async def settle(self, hold: CallHold, settlement: Callable[[], dict[str, Any]]) -> int | None:
        """Returns the credits left on the path. If the store is away, the answer doesn't wait for it."""
        # First, so that if the charge can't be worked out the lease lapses and the whole hold is charged.
        del self.open[hold.id]
        request = settlement()
        request["id"] = hold.id
        try:
            reply = await self._ledger.attempt(SCRIPTS["settle_call"], hold.tag, request)
        except LedgerUnavailable:
            self._settle_later(hold.tag, request)
            return hold.remaining_nanos
        except asyncio.CancelledError:
            self._settle_later(hold.tag, request)
            raise
        return reply.get("remaining")

    def _settle_later(self, tag: str, request: dict[str, Any]) -> None:
        async def until_it_lands() -> None:
            while True:
                with contextlib.suppress(LedgerUnavailable):
                    await self._ledger.attempt(SCRIPTS["settle_call"], tag, request)
                    return
                await asyncio.sleep(RETRY_SECONDS)

        task = asyncio.create_task(until_it_lands())
        self.pending.add(task)
        task.add_done_callback(self.pending.discard)

    async def renew_leases(self) -> None:
        by_tree = defaultdict(list)
        for hold in self.open.values():
            by_tree[hold.tag].append(hold.id)
        lease_ms = int(self._ledger.settings.hold_lease_seconds * 1000)
        renewals = [
            self._ledger.attempt(
                SCRIPTS["renew_leases"],
                tag,
                {"ids": ids[at : at + RENEWALS_PER_RUN_MAX], "lease_ms": lease_ms},
            )
            for tag, ids in by_tree.items()
            for at in range(0, len(ids), RENEWALS_PER_RUN_MAX)
        ]
        await asyncio.gather(*renewals)

    async def finish(self, seconds: float) -> int:
        """Gives pending settlements a last while. Returns how many are left to their leases."""
        if self.pending:
            await asyncio.wait(self.pending, timeout=seconds)
        left = len(self.pending)
        for task in self.pending:
            task.cancel()
        return left
