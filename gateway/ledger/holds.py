"""Holds for work outside the gateway, and looking up or correcting a call."""

from collections.abc import Mapping
from typing import Any

from gateway.amounts import RESOURCES
from gateway.errors import GatewayError
from gateway.ledger.authority import Actor, no_such
from gateway.ledger.calendar import DAY_MS
from gateway.ledger.ledger import SCRIPTS, Ledger
from gateway.ledger.refusals import Reply
from gateway.names import new_id, tag_in, tag_of

# However often it is extended, a hold ends this long after it was placed.
HOLD_LIFE_MS = 7 * DAY_MS


def _vector(amounts: Mapping[str, int]) -> list[int]:
    return [amounts.get(resource, 0) for resource in RESOURCES]


def _record(reply: Reply) -> dict[str, Any]:
    """An open hold's record or an ended one's journal entry, which share their main fields."""
    return dict(reply.get("hold") or reply.get("entry") or {})


async def read(ledger: Ledger, actor: Actor, kind: str, id: str) -> dict[str, Any]:
    """`kind` is "call" or "hold". An id tells which it is, so neither is reached as the other."""
    tag = tag_in(kind, id)
    record = _record(await ledger.attempt(SCRIPTS["read_hold"], tag, {"id": id})) if tag else {}
    if not record or not actor.sees(record["account"]):
        raise no_such(kind, id)
    return record


async def place(
    ledger: Ledger, actor: Actor, path: str | None, amounts: Mapping[str, int], ttl_ms: int, memo: str | None
) -> dict[str, Any]:
    path = actor.seen(path)
    tag = tag_of(path)
    reply = await ledger.change(
        actor,
        SCRIPTS["place_hold"],
        tag,
        id=new_id("hold", tag),
        handoff_id=new_id("handoff", tag),
        account=path,
        amounts=_vector(amounts),
        ttl_ms=ttl_ms,
        memo=memo,
    )
    return _record(reply)


async def _own_tag(ledger: Ledger, actor: Actor, hold_id: str) -> str:
    hold = await read(ledger, actor, "hold", hold_id)
    if actor.role == "agent" and hold["key"] != actor.id:
        raise GatewayError(
            "forbidden", "Only the key that placed a hold, or a manager, may end or extend it."
        )
    return tag_of(hold["account"])


async def end(
    ledger: Ledger, actor: Actor, hold_id: str, status: str, amounts: Mapping[str, int] | None = None
) -> dict[str, Any]:
    if amounts and amounts.get("storage_bytes"):
        raise GatewayError(
            "invalid_request", "amounts: storage is held, never spent; leave it out.", param="amounts"
        )
    tag, vector = await _own_tag(ledger, actor, hold_id), None if amounts is None else _vector(amounts)
    return _record(
        await ledger.change(actor, SCRIPTS["end_hold"], tag, id=hold_id, status=status, amounts=vector)
    )


async def extend(ledger: Ledger, actor: Actor, hold_id: str, ttl_ms: int) -> dict[str, Any]:
    tag = await _own_tag(ledger, actor, hold_id)
    return _record(
        await ledger.change(
            actor, SCRIPTS["extend_hold"], tag, id=hold_id, ttl_ms=ttl_ms, life_ms=HOLD_LIFE_MS
        )
    )


async def correct_call(
    ledger: Ledger, actor: Actor, call_id: str, amounts: Mapping[str, int]
) -> dict[str, Any]:
    call = await read(ledger, actor, "call", call_id)
    actor.require_admin("correct a call")
    return _record(
        await ledger.change(
            actor, SCRIPTS["correct_call"], tag_of(call["account"]), id=call_id, amounts=amounts
        )
    )
