"""Follows outstanding batches to their end, and settles them. Every replica does, taking turns at each."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import orjson
import structlog

from gateway import metrics
from gateway.amounts import format_credits
from gateway.dialects.request import Json
from gateway.errors import GatewayError
from gateway.ledger import batches
from gateway.ledger.batches import Batch, OutOfTurn, Turn
from gateway.ledger.call_types import Charged
from gateway.ledger.ledger import BYTES_SLICE, Ledger, LedgerUnavailable
from gateway.names import tag_in
from gateway.providers.network import Network
from gateway.providers.route import Unpriced
from gateway.providers.router import Router
from gateway.proxy import stored
from gateway.proxy.batches import keeping
from gateway.proxy.batches.apis import APIS, BACKGROUND, Progress
from gateway.proxy.batches.bill import Bill, whole_holds
from gateway.proxy.batches.pace import Pace
from gateway.proxy.batches.remote import Declined, Remote, provider_named
from gateway.proxy.batches.splitting import Lines, LineTooLong
from gateway.proxy.batches.terms import bound_from, read_table

# What one worker follows at once, of one tree and of all.
TURNS_PER_TREE_MAX, TURNS_MAX = 4, 64
# A provider may be slow to show what it has just made, so it is asked this often before a lack is believed.
MISSES_MAX = 10
# A client that has seen its batch end waits this long for it to be settled.
SETTLING_SECONDS = 5
_REMEMBERED_AT_ONCE = 200

log = structlog.get_logger()


class _Missing(Exception):
    """The provider shows no such batch, or no results. `entries` settle it if that stays so."""

    def __init__(self, entries: list[Charged]) -> None:
        self.entries = entries


class Poller:
    def __init__(self, ledger: Ledger, network: Network, router: Callable[[], Router]) -> None:
        self._ledger, self._network, self._router = ledger, network, router
        self.pace = Pace()
        self.tasks: set[asyncio.Task[None]] = set()
        self._by_tree: Counter[str] = Counter()

    def wake(self, tag: str) -> None:
        """Some batch of this tree is due."""
        if self._by_tree[tag] < TURNS_PER_TREE_MAX and self._by_tree.total() < TURNS_MAX:
            self._by_tree[tag] += 1
            self._start(self._take_turns(tag))

    async def catch_up(self, id: str | None) -> bool:
        """For a batch that has been seen to end. Returns whether it is settled."""
        if not id or not await batches.read(self._ledger, id):
            return True
        if turn := await batches.claim(self._ledger, tag_in("batch", id) or "", id):
            await asyncio.wait([self._start(self._take(turn, counts=False))], timeout=SETTLING_SECONDS)
        return not await batches.read(self._ledger, id)

    async def close(self) -> None:
        """Its turns lapse, and other replicas take them."""
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(_reported(work))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _take_turns(self, tag: str) -> None:
        try:
            while turn := await batches.claim(self._ledger, tag):
                await self._take(turn, counts=True)
        finally:
            self._by_tree -= Counter([tag])

    async def _take(self, turn: Turn, *, counts: bool) -> None:
        """`counts` is for the turns that come on time, which alone add to a batch's misses."""
        batch, entries, misses = turn.batch, None, 0
        async with turn.renewed():
            try:
                entries = await self._follow(turn)
            except _Missing as missing:
                misses = batch.misses + counts
                entries = missing.entries if misses >= MISSES_MAX else None
            except (LedgerUnavailable, OutOfTurn):
                raise
            except (GatewayError, Declined) as error:
                metrics.BACKGROUND_FAILURES.labels("batches").inc()
                cause = error.code if isinstance(error, GatewayError) else str(error)
                log.warning("batch_not_followed", id=batch.id, provider=batch.provider, cause=cause)
        if entries is None and turn.began < batch.expires:
            await turn.end(status=batch.status, misses=misses)
        else:
            await self._settle(turn, entries or whole_holds(batch))

    async def _follow(self, turn: Turn) -> list[Charged] | None:
        """What settles the batch, if it has ended."""
        batch, api = turn.batch, APIS[turn.batch.api]
        if not batch.sent and not batch.provider_id:
            return batches.released(batch)
        remote = self._remote(batch)
        path = f"{api.path}/{batch.provider_id or await self._find(turn, remote)}"
        try:
            answer = await remote.ask("GET", path)
            progress = api.progress(answer)
            batch.status = progress.status
            if progress.has_ended:
                owner = keeping.Owner(batch.owner, batch.key)
                await keeping.keep_results(self._ledger, owner, api.name, remote, progress, batch.id)
                return await self._bill(turn, remote, answer, progress)
        except Declined as error:
            if error.answer.status in (404, 410):
                raise _Missing(whole_holds(batch)) from None
            raise
        except LineTooLong:
            return whole_holds(batch)
        if batch.cancel and not batch.status.startswith("cancel"):
            await remote.ask("POST", f"{path}/cancel")
        return None

    def _remote(self, batch: Batch) -> Remote:
        return Remote(self._network, provider_named(self._router(), batch.provider), batch.api)

    async def _find(self, turn: Turn, remote: Remote) -> str:
        """For a batch whose sender died, or heard no answer. Only a file of its own can prove which it is."""
        batch, api = turn.batch, APIS[turn.batch.api]
        async for listed in api.made_since(remote, batch.sent or 0):
            if api.could_be(listed, batch) and batch.sent_file:
                await keeping.keep_batch(self._ledger, batch, listed["id"])
                await turn.note(provider_id=listed["id"])
                return remote.id_in(listed)
            if api.could_be(listed, batch) and not await stored.recall(self._ledger, listed["id"]):
                raise _Missing(whole_holds(batch))
        raise _Missing(batches.released(batch))

    async def _bill(self, turn: Turn, remote: Remote, answer: Json, progress: Progress) -> list[Charged]:
        batch, api, bounds = turn.batch, APIS[turn.batch.api], []
        for part in batch.parts:
            find = self._router().unpriced if part.is_unpriced else self._router().route
            if not (route := find(remote.provider, part.model)):
                raise Unpriced(remote.provider, part.model)
            bounds.append(bound_from(part.terms, route if api is BACKGROUND else route.in_batch))
        bill = Bill(batch, bounds, read_table(await turn.table()) if len(bounds) > 1 else {})
        if api is BACKGROUND:
            bill.add("", orjson.dumps(answer))
        elif progress.results:
            async with remote.download(progress.results) as (_, chunks):
                async for line in self.pace.lines(chunks, Lines(BYTES_SLICE["wanted"])):
                    # One that can't be read is among those that the provider's count shows to be lacking.
                    with contextlib.suppress(ValueError, RecursionError):
                        if result := api.result(line):
                            bill.add(*result)
                    if len(bill.stored) >= _REMEMBERED_AT_ONCE:
                        await self._remember(bill)
        await self._remember(bill)
        entries = bill.entries(progress.lines_run)
        if bill.lines_read < progress.lines_run:
            raise _Missing(entries)
        return entries

    async def _remember(self, bill: Bill) -> None:
        responses, bill.stored = bill.stored, {}
        await asyncio.gather(*(stored.remember(self._ledger, *response) for response in responses.items()))

    async def _settle(self, turn: Turn, entries: list[Charged]) -> None:
        batch = turn.batch
        for part, entry in zip(batch.parts, entries, strict=True):
            entry.request_id = batch.provider_id
            if batch.api == BACKGROUND.name and entry.basis != "released":
                # Nothing could cut it short, so it is charged no more time than it was granted.
                elapsed_ms = max(0, turn.began - batch.started)
                entry.charged = entry.charged._replace(
                    compute_ms=min(elapsed_ms, part.held.compute_ms or elapsed_ms),
                    bandwidth_bytes=part.bandwidth_bytes,
                )
        await turn.settle(entries)
        for part, entry in zip(batch.parts, entries, strict=True):
            _report(batch, part, entry)
        if provider := self._router().providers.get(batch.provider):
            await keeping.delete_copy(Remote(self._network, provider, batch.api), batch)


async def _reported(work: Awaitable[None]) -> None:
    try:
        await work
    except (LedgerUnavailable, OutOfTurn):
        pass  # The turn lapses, and the next does it all again.
    except Exception:
        metrics.BACKGROUND_FAILURES.labels("batches").inc()
        log.exception("background_work_failed", work="batches")


def _report(batch: Batch, part: batches.Part, entry: Charged) -> None:
    charged = entry.charged
    metrics.count_call(
        batch.provider, part.model, entry.basis, charged.credits, charged.tokens, None, charged.calls
    )
    if charged.overruns(part.held):
        metrics.OVERRUNS.inc()
    log.info(
        "batch",
        id=batch.id,
        call=part.hold,
        account=batch.account,
        key=batch.key,
        route=f"{batch.provider}/{part.model}",
        status=batch.status,
        basis=entry.basis,
        credits=format_credits(charged.credits),
        tokens=charged.tokens,
        lines=charged.calls,
    )
