"""The audit."""

from collections import Counter

from typing_extensions import TypedDict

from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountPath, Shape
from gateway.books.audit import audit
from gateway.errors import GatewayError
from gateway.ledger.names import root_of

# An audit reads its tree's whole journal, so a tree's keys may run this many at once in one worker.
AUDITS_PER_TREE_MAX = 4
_running: Counter[str] = Counter()


class AuditQuery(Shape):
    account: AccountPath | None = None


class Audit(TypedDict):
    ok: bool
    problems: list[str]
    trees: int
    accounts: int
    entries: int


@operation("GET", "/api/audit")
async def run_audit(ask: Ask, query: AuditQuery) -> Audit:
    """Rebuild every figure of an account and all under it from the journal; for the admin, of every tree."""
    top = ask.actor.seen(query.account) if query.account or ask.actor.account else None
    if top:
        await ask.ledger.require_account(top)
    root = root_of(ask.actor.account or "")
    if root and _running[root] >= AUDITS_PER_TREE_MAX:
        raise GatewayError(
            "too_many_calls",
            f"{AUDITS_PER_TREE_MAX} audits of this tree are running. Try again when one has ended.",
            headers={"Retry-After": "1"},
        )
    _running[root] += 1
    try:
        found = await audit(ask.ledger, top)
    finally:
        _running[root] -= 1
    return {
        "ok": not found.problems,
        "problems": found.problems,
        "trees": found.trees,
        "accounts": found.accounts,
        "entries": found.entries,
    }
