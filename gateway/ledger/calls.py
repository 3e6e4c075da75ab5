"""The holds of this process's model calls: their leases, and settlements that are retried until they land."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable

import structlog
from msgspec import Struct, convert
from msgspec.structs import asdict

from gateway import metrics
from gateway.amounts import format_credits
from gateway.ledger.call_types import (
    Busy,
    Charged,
    Cheaper,
    Held,
    HoldOutcome,
    HoldRequest,
    OtherTaskHeader,
    OverBudget,
    Recount,
    Settlement,
    TakesNotices,
    Tight,
)
from gateway.ledger.ledger import SCRIPTS, Ledger, LedgerUnavailable
from gateway.ledger.quantities import NOTHING
from gateway.ledger.refusals import Reply, bad_key, error_for

RETRY_SECONDS = 0.5
# Refused calls keep coming during an outage. Past this many, a hold that did land is left to its lease.
PENDING_RELEASES_MAX = 20_000
RENEWALS_PER_RUN_MAX = 500

log = structlog.get_logger()


class _Delivery(Struct):
    """A settlement on its way to the store."""

    tag: str
    settlement: Settlement
    # None for the release of a hold that may never have arrived.
    hold: Held | None
    # If it has landed already, its entry comes after `since`, and the store's doubts are more than these.
    since: int
    doubts: int


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.open: dict[str, Held] = {}
        self.pending: set[asyncio.Task[None]] = set()

    async def hold(self, tag: str, request: HoldRequest) -> HoldOutcome:
        """Raises a refusal that is final. A hold whose reply is lost is released by its id."""
        try:
            reply = await self._ledger.attempt(SCRIPTS["hold_call"], tag, request)
        except (LedgerUnavailable, asyncio.CancelledError) as error:
            may_be_held = not isinstance(error, LedgerUnavailable) or error.maybe_done
            if may_be_held and len(self.pending) < PENDING_RELEASES_MAX:
                self._release_later(tag, request.id)
            raise
        match reply.get("refused"):
            case None:
                hold = self.open[request.id] = convert(reply, Held)
                hold.id, hold.tag, hold.provider, hold.model = (
                    request.id,
                    tag,
                    request.provider,
                    request.model,
                )
                return hold
            case "tighten":
                return convert(reply, Tight)
            case "recount":
                return Recount()
            case "task_header":
                return convert(reply, OtherTaskHeader)
            case "notices":
                return convert(reply, TakesNotices)
            case "cheaper":
                return convert(reply, Cheaper)
            case "no_tree":
                raise bad_key()
            case "busy":
                cap = reply["blocked_by"]
                return Busy(cap["account"], cap["cap"], error_for(reply, self._ledger.base_url))
            case "over_budget":
                handoff = reply["handoff"]
                may_wait = reply.get("on_cap") == "wait" and handoff["status"] == "open"
                return OverBudget(handoff["id"], may_wait, error_for(reply, self._ledger.base_url))
        raise error_for(reply, self._ledger.base_url)

    async def recall(self, tag: str, slots: list[str]) -> list[bytes]:
        """The texts that settlements have left in these slots, in their order."""
        return [text for text in await self._kept(tag, "conversation", slots) if text is not None]

    async def told(self, tag: str, names: Iterable[str]) -> list[bytes | None]:
        """What settlements have kept of notices under each name."""
        return await self._kept(tag, "told", names)

    async def _kept(self, tag: str, kind: str, names: Iterable[str]) -> list[bytes | None]:
        keys = (self._ledger.key(tag, f"{kind}:{name}") for name in names)
        return list(await self._ledger.command("MGET", *keys))

    def stop_renewing(self, hold: Held) -> None:
        """Unless it is now settled, its lease lapses and the whole hold is charged."""
        del self.open[hold.id]

    def release(self, hold: Held) -> None:
        """For a call that was held and won't be sent."""
        self.stop_renewing(hold)
        self._release_later(hold.tag, hold.id)

    def _release_later(self, tag: str, hold_id: str) -> None:
        self._settle_later(_Delivery(tag, Settlement(hold_id, Charged("released", NOTHING)), None, 0, 0))

    async def settle(self, hold: Held, settlement: Settlement) -> int | None:
        """Returns the credits left on the path. If the store is away, the answer doesn't wait for it."""
        delivery = _Delivery(hold.tag, settlement, hold, hold.seq, self._ledger.store.doubts)
        try:
            reply = await self._deliver(delivery)
        except LedgerUnavailable:
            self._settle_later(delivery)
            return hold.remaining
        except asyncio.CancelledError:
            self._ledger.store.doubts += 1
            self._settle_later(delivery)
            raise
        return reply.get("remaining")

    async def _deliver(self, delivery: _Delivery) -> Reply:
        """A store that has no trace of the call is told what the hold was, and charges it all the same."""
        settlement, hold, store = delivery.settlement, delivery.hold, self._ledger.store
        request: Settlement | dict[str, object] = settlement
        while True:
            reply = await self._ledger.attempt(SCRIPTS["settle_call"], delivery.tag, request)
            if hold is None or settlement.entry.basis == "released":
                return reply
            unknown = reply.get("unknown")
            if "hold_lost" in reply:
                _report(hold, settlement, "hold_lost", "the call is charged all the same")
            elif "refused" in reply:
                _report(hold, settlement, "charge_lost", "its tree is gone, so nothing is charged")
            elif unknown and store.doubts != delivery.doubts and unknown["archived"] > delivery.since:
                _report(hold, settlement, "settlement_unconfirmed", "it is taken to be in the archive")
            elif unknown:
                delivery.since, delivery.doubts = unknown["seq"], store.doubts
                lost = {name: getattr(hold, name) for name in ("account", "key", "held", "provider", "model")}
                request = asdict(settlement) | {"lost": lost | {"since": delivery.since}}
                continue
            return reply

    def _settle_later(self, delivery: _Delivery) -> None:
        async def until_it_lands() -> None:
            while True:
                with contextlib.suppress(LedgerUnavailable):
                    await self._deliver(delivery)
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


def _report(hold: Held, settlement: Settlement, event: str, effect: str) -> None:
    credits = format_credits(settlement.entry.charged[0])
    metrics.LOST_HOLDS.inc()
    log.error(event, call=hold.id, account=hold.account, credits=credits, effect=effect)
