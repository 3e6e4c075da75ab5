"""Handoffs."""

import contextlib
from typing import Annotated

from pydantic import Field

from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountQuery, AnyAmount, Duration, Page, Shape, Text, page_of
from gateway.api.turns import Turns
from gateway.fields import Word
from gateway.ledger import handoffs
from gateway.ledger.handoff_views import Handoff, Status, handoff_view
from gateway.ledger.refusals import Reply

WAIT_SECONDS_MAX = 600
# In one process. Each wait asks the store several times a second.
WAITS_PER_KEY_MAX = 500

_waits = Turns(
    WAITS_PER_KEY_MAX,
    f"This key is waiting on handoffs in {WAITS_PER_KEY_MAX} requests already. End some first.",
    retry_seconds=5,
)


class HandoffsQuery(AccountQuery):
    status: Annotated[Status, Word] | None = None


class WaitQuery(Shape):
    wait: Annotated[Duration, Field(le=WAIT_SECONDS_MAX)] = Field(
        0, description="Seconds to wait for a decision."
    )


class Approval(Shape):
    increase: AnyAmount = Field(
        None, description="In the blocking cap's unit. By default the suggested increase."
    )


class Denial(Shape):
    reason: Text | None = None


class NewNote(Shape):
    text: Text


def _view(ask: Ask, described: Reply) -> Handoff:
    return handoff_view(described, ask.ledger.base_url, ask.actor.account)


@operation("GET", "/api/handoffs")
async def list_handoffs(ask: Ask, query: HandoffsQuery) -> Page[Handoff]:
    """List the handoffs that block an account or any under it, newest first."""
    found = await ask.ledger.page(
        ask.actor,
        query.account,
        query.cursor,
        query.limit,
        lambda top, before, limit: handoffs.under(ask.ledger, top, query.status, before, limit),
    )
    return page_of(found, lambda described: _view(ask, described))


@operation("GET", "/api/handoffs/{id}")
async def get_handoff(ask: Ask, query: WaitQuery) -> Handoff:
    """Show a handoff, if asked once it has been decided."""
    with _waits.take(ask.actor.id) if query.wait else contextlib.nullcontext():
        described = await handoffs.wait(ask.ledger, ask.actor.account, ask.target, query.wait, ask.give_up)
    return _view(ask, described)


@operation("POST", "/api/handoffs/{id}/approve")
async def approve_handoff(ask: Ask, body: Approval) -> Handoff:
    """Raise the blocking cap once (a periodic one for this window only), or fund the blocking balance."""
    return _view(ask, await handoffs.approve(ask.ledger, ask.actor, ask.target, body.increase))


@operation("POST", "/api/handoffs/{id}/deny")
async def deny_handoff(ask: Ask, body: Denial) -> Handoff:
    """Refuse more budget. Nobody is called again until the cap or its window changes."""
    return _view(ask, await handoffs.deny(ask.ledger, ask.actor, ask.target, body.reason))


@operation("POST", "/api/handoffs/{id}/notes")
async def add_note(ask: Ask, body: NewNote) -> Handoff:
    """Leave a note for the person who decides."""
    return _view(ask, await handoffs.add_note(ask.ledger, ask.actor, ask.target, body.text))
