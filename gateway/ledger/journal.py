"""Reading a subtree's journal."""

from collections.abc import Collection

from gateway.ledger.ledger import SCRIPTS, Ledger, cursor_number
from gateway.ledger.refusals import Reply
from gateway.names import tag_of

KINDS = (
    *("call", "hold", "correction", "issue", "transfer", "sweep"),
    *("account_created", "account_changed", "account_retired", "key_created", "key_rotated", "key_revoked"),
    *("handoff_approved", "handoff_denied", "order_placed", "order_ended", "trade"),
    *("result_offered", "result_deleted", "purchase", "state_stored", "state_deleted"),
)
# A filtered page follows this many links in one script run, and makes this many runs, at most.
LINKS_PER_RUN_MAX = 1_000
RUNS_PER_PAGE_MAX = 20


async def under(
    ledger: Ledger, top: str, start: str | None, limit: int, *, by: str | None, kinds: Collection[str] | None
) -> tuple[list[Reply], str | None]:
    """Newest first. The time that it takes doesn't depend on the rest of the tree's journal."""
    entries: list[Reply] = []
    seq = cursor_number(start) if start else None
    for _ in range(RUNS_PER_PAGE_MAX):
        reply = await ledger.run(
            SCRIPTS["read_journal"],
            tag_of(top),
            account=top,
            start=seq,
            limit=limit - len(entries),
            scan=LINKS_PER_RUN_MAX,
            by=by,
            kinds=dict.fromkeys(kinds, True) if kinds else None,
        )
        entries += reply["entries"]
        seq = reply.get("next")
        if seq is None or len(entries) == limit:
            break
    return entries, None if seq is None else str(seq)
