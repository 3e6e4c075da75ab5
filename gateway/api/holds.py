"""Calls, and holds for work outside the gateway."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountPath, Amounts, Duration, Empty, Name, Shape, duration_ms
from gateway.ledger import holds
from gateway.ledger.calendar import optional_time, to_rfc3339
from gateway.ledger.calls import NOTHING
from gateway.ledger.views import Amount, amounts_view

Ttl = Annotated[Duration, Field(gt=0, le=holds.HOLD_LIFE_MS // 1000)]


def _not_nothing(amounts: dict[str, int]) -> dict[str, int]:
    if not any(amounts.values()):
        raise ValueError("must have an amount above zero")
    return amounts


def _not_empty(amounts: dict[str, int]) -> dict[str, int]:
    if not amounts:
        raise ValueError('must name a resource, such as {"credits": "0"}')
    return amounts


NamedAmounts = Annotated[Amounts, AfterValidator(_not_empty)]


class NewHold(Shape):
    account: AccountPath | None = None
    amounts: Annotated[Amounts, AfterValidator(_not_nothing)]
    ttl_seconds: Ttl = 300
    memo: Name | None = None


class Settlement(Shape):
    amounts: Amounts | None = Field(None, description="What was used. Without it, all that was held.")


class Extension(Shape):
    ttl_seconds: Ttl = Field(300, description="From now.")


class Correction(Shape):
    amounts: NamedAmounts = Field(
        description="The true charge. A resource that is left out keeps its charge."
    )


class _Held(TypedDict):
    id: str
    account: str
    status: str
    held: dict[str, Amount]
    charged: dict[str, Amount]
    created_at: str
    ended_at: str | None


class Hold(_Held):
    memo: str | None
    expires_at: str | None


class Call(_Held):
    key: str
    model: str
    provider: str
    provider_request_id: str | None
    usage: dict[str, int]
    rates: dict[str, str]
    basis: str | None
    overrun: bool


def _held_view(record: dict[str, Any]) -> _Held:
    return {
        "id": record["id"],
        "account": record["account"],
        "status": record.get("status", "held"),
        "held": amounts_view(record["held"]),
        "charged": amounts_view(record.get("charged", NOTHING)),
        "created_at": to_rfc3339(record["started"]),
        "ended_at": optional_time(record.get("at")),
    }


def hold_view(record: dict[str, Any]) -> Hold:
    return {
        **_held_view(record),
        "memo": record.get("memo"),
        "expires_at": optional_time(record.get("expires")),
    }


def call_view(record: dict[str, Any]) -> Call:
    return {
        **_held_view(record),
        "key": record.get("key") or record["by"],
        "model": record["model"],
        "provider": record["provider"],
        "provider_request_id": record.get("request_id"),
        "usage": dict(record.get("usage", {})),
        "rates": dict(record.get("rates", {})),
        "basis": record.get("basis"),
        "overrun": record.get("overrun", False),
    }


@operation("GET", "/api/calls/{id}")
async def get_call(ask: Ask) -> Call:
    """Show what a call held and was charged. Its id is in the x-farebox-call-id header."""
    return call_view(await holds.read(ask.ledger, ask.actor, "call", ask.target))


@operation("POST", "/api/calls/{id}/correct")
async def correct_call(ask: Ask, body: Correction) -> Call:
    """Correct, once, a call that was charged without the provider's usage."""
    return call_view(await holds.correct_call(ask.ledger, ask.actor, ask.target, body.amounts))


@operation("POST", "/api/holds")
async def place_hold(ask: Ask, body: NewHold) -> Hold:
    """Set amounts aside for work outside the gateway."""
    ttl_ms = duration_ms(body.ttl_seconds)
    return hold_view(await holds.place(ask.ledger, ask.actor, body.account, body.amounts, ttl_ms, body.memo))


@operation("GET", "/api/holds/{id}")
async def get_hold(ask: Ask) -> Hold:
    """Show a hold."""
    return hold_view(await holds.read(ask.ledger, ask.actor, "hold", ask.target))


@operation("POST", "/api/holds/{id}/settle")
async def settle_hold(ask: Ask, body: Settlement) -> Hold:
    """Charge what was used, and return the rest."""
    return hold_view(await holds.end(ask.ledger, ask.actor, ask.target, "settled", body.amounts))


@operation("POST", "/api/holds/{id}/release")
async def release_hold(ask: Ask, body: Empty) -> Hold:
    """Return all of a hold."""
    return hold_view(await holds.end(ask.ledger, ask.actor, ask.target, "released"))


@operation("POST", "/api/holds/{id}/extend")
async def extend_hold(ask: Ask, body: Extension) -> Hold:
    """Move a hold's expiry."""
    return hold_view(await holds.extend(ask.ledger, ask.actor, ask.target, duration_ms(body.ttl_seconds)))
