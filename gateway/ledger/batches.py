"""Batches that are outstanding: their holds, the replicas' turns at them, and their settlement."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from gateway.errors import GatewayError
from gateway.ledger.authority import Actor, no_such
from gateway.ledger.call_types import Charged, TaskHeaders
from gateway.ledger.decoding import Record, convert
from gateway.ledger.ledger import SCRIPTS, Ledger, LedgerUnavailable
from gateway.ledger.quantities import NOTHING, Amounts, add_up
from gateway.ledger.refusals import bad_key, error_for
from gateway.ledger.would_block import Block
from gateway.names import Proof, new_id, tag_in, tag_of

RENEWALS_PER_LEASE = 4


class Part(Record):
    """Lines of one model that are read alike. They have one hold, and become one call in the journal."""

    hold: str
    model: str
    held: Amounts
    # The most that any one line holds.
    dearest: Amounts
    # What reading their answers takes, in JSON.
    terms: str
    # The bytes that a background call had sent and received when its client was answered.
    bandwidth_bytes: int = 0
    # It went without a price, as an observed account's may.
    is_unpriced: bool = False


class Batch(Record, omit_defaults=True):
    id: str
    # The route by which its provider runs it: "batches", "message_batches" or "responses".
    api: str
    # The path of its lines' API.
    endpoint: str
    provider: str
    lines: int
    parts: list[Part]
    # The account that pays, which may be a task's; the key, and the account that may read the results.
    account: str = ""
    key: str = ""
    owner: str = ""
    started: int = 0
    expires: int = 0
    # The file that the client named, and the copy that was sent.
    input_file: str | None = None
    sent_file: str | None = None
    # When the provider was asked to run it. Until then it can have cost nothing.
    sent: int | None = None
    provider_id: str | None = None
    # As the provider last reported it.
    status: str = "sending"
    # The turns in a row at which the provider showed no such batch, or not all of its results.
    misses: int = 0
    cancel: bool = False
    turn: str | None = None
    would_block: tuple[Block, ...] = ()
    # The journal's length when the turn began, and so when `account` was read.
    seq: int = 0

    @property
    def held(self) -> Amounts:
        return add_up([part.held for part in self.parts])


@dataclass(slots=True)
class Refusal:
    error: GatewayError
    # Calls in flight hold what the batch needs.
    is_busy: bool
    # What could be held, if the batch is too much.
    room: Amounts | None
    # The model or the open-ended feature that the account may not use.
    forbidden: str | None


class _Found(Record):
    batch: Batch | None = None
    now: int = 0


class OutOfTurn(GatewayError):
    def __init__(self) -> None:
        message = "The gateway lost touch with its store for too long, and gave the batch up. Try again."
        super().__init__("ledger_unavailable", message)


def released(batch: Batch) -> list[Charged]:
    """What settles a batch that never ran."""
    return [Charged("released", NOTHING) for _ in batch.parts]


def _lease_ms(ledger: Ledger) -> int:
    return int(ledger.settings.hold_lease_seconds * 1000)


class Turn:
    """One replica's turn at a batch. Once it has lapsed and another's has begun, it changes nothing."""

    def __init__(self, ledger: Ledger, batch: Batch, now: int) -> None:
        self._ledger = ledger
        self.batch = batch
        # By the store's clock.
        self.began = now

    @contextlib.asynccontextmanager
    async def renewed(self) -> AsyncIterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(self._ledger.settings.hold_lease_seconds / RENEWALS_PER_LEASE)
                with contextlib.suppress(LedgerUnavailable, OutOfTurn):
                    await self.note()

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            task.cancel()

    async def note(self, *, is_sent: bool = False, **fields: str | None) -> None:
        await self._run("note_batch", fields=fields, is_sent=is_sent, due_ms=_lease_ms(self._ledger))
        for name, value in fields.items():
            setattr(self.batch, name, value)

    async def end(self, **fields: str | int) -> None:
        """The next comes after `batch_poll_seconds`."""
        due_ms = int(self._ledger.settings.batch_poll_seconds * 1000)
        await self._run("note_batch", fields=fields, ends_turn=True, due_ms=due_ms)

    async def settle(self, entries: Sequence[Charged]) -> None:
        await self._run("settle_batch", entries=entries)

    async def table(self) -> bytes:
        """What `hold` was given."""
        key = self._ledger.key(tag_of(self.batch.account), "batch_lines")
        return await self._ledger.command("HGET", key, self.batch.id) or b""

    async def _run(self, script: str, **request: Any) -> None:
        batch = self.batch
        request |= {"id": batch.id, "turn": batch.turn}
        if "refused" in await self._ledger.attempt(SCRIPTS[script], tag_of(batch.account), request):
            raise OutOfTurn


async def hold(
    ledger: Ledger,
    proof: Proof,
    task: TaskHeaders,
    batch: Batch,
    table: str,
    models: list[list[str]],
    features: list[str],
) -> Turn | Refusal:
    """If the reply is lost, the turn lapses, and the next finds that nothing was sent."""
    batch.turn = secrets.token_hex(8)
    request = {
        "batch": batch,
        "table": table or None,
        "lease_ms": _lease_ms(ledger),
        "handoff_id": new_id("handoff", proof.tag),
        "proof": {"id": proof.id, "hash": proof.hash},
        "models": models,
        "features": features,
        **asdict(task),
    }
    reply = await ledger.attempt(SCRIPTS["hold_batch"], proof.tag, request)
    if (refused := reply.get("refused")) is None:
        held = convert(reply["batch"], Batch)
        return Turn(ledger, held, held.started)
    error = bad_key() if refused == "no_tree" else error_for(reply, ledger.base_url)
    room = convert(reply.get("room"), Amounts | None)
    return Refusal(error, refused == "busy", room, reply.get("model") or reply.get("feature"))


async def follow(ledger: Ledger, tag: str, batch: Batch) -> None:
    """The hold of a call that is under way becomes that of the batch's one part."""
    due_ms = int(ledger.settings.batch_poll_seconds * 1000)
    await ledger.run(SCRIPTS["follow_call"], tag, batch=batch, due_ms=due_ms)


async def claim(ledger: Ledger, tag: str, id: str | None = None) -> Turn | None:
    """A turn at this batch, unless it is another's; without `id`, at any that is due."""
    request = {"id": id, "turn": secrets.token_hex(8), "lease_ms": _lease_ms(ledger)}
    found = await ledger.find(_Found, SCRIPTS["claim_batch"], tag, **request)
    return Turn(ledger, found.batch, found.now) if found and found.batch else None


async def read(ledger: Ledger, id: str) -> Batch | None:
    tag = tag_in("batch", id)
    return next(iter(await ledger.records(Batch, tag, "batches", [id])), None) if tag else None


async def under(ledger: Ledger, top: str, after: str | None, limit: int) -> tuple[list[Batch], str | None]:
    members = await ledger.under("batch_index", top, after, limit)
    ids = [member.rpartition(" ")[2] for member in members]
    found = await ledger.records(Batch, tag_of(top), "batches", ids)
    return found, members[-1] if len(members) == limit else None


async def cancel(ledger: Ledger, actor: Actor, id: str) -> Batch:
    batch = await read(ledger, id)
    if not batch or not actor.sees(batch.account):
        raise no_such("outstanding batch", id)
    if not actor.sees(batch.owner):
        raise GatewayError("forbidden", f"Only a key of {batch.owner}, or above it, may cancel this batch.")
    found = await ledger.run_as(_Found, SCRIPTS["cancel_batch"], tag_of(batch.account), id=id)
    return found.batch or batch
