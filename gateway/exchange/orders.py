"""Orders, the book and the history of trades."""

from gateway.amounts import AMOUNT_MAX
from gateway.errors import GatewayError
from gateway.exchange import SCRIPTS
from gateway.ledger.authority import Actor, no_such
from gateway.ledger.ledger import Ledger, cursor_number
from gateway.ledger.names import new_id, tag_in, tag_of
from gateway.ledger.refusals import Reply

LOT_SIZES = {"tokens": 1_000, "compute_ms": 1_000, "storage_bytes": 1_000_000, "bandwidth_bytes": 1_000_000}
# One look at the book or the history reads this many records at most, however long they are.
BOOK_ORDERS_MAX = 1_000
TRADES_SCANNED_MAX = 2_000


async def place(
    ledger: Ledger,
    actor: Actor,
    path: str | None,
    *,
    side: str,
    resource: str,
    lots: int,
    price: int,
    ttl_ms: int,
) -> Reply:
    path = actor.seen(path)
    actor.require_owner(path, "place orders")
    tag, lot = tag_of(path), LOT_SIZES[resource]
    if lots * max(lot, price) > AMOUNT_MAX:
        raise GatewayError(
            "invalid_request", "lots: the order is larger than the ledger can count.", param="lots"
        )
    wanted = {
        "id": new_id("order", tag),
        "account": path,
        "side": side,
        "resource": resource,
        "lot": lot,
        "lots": lots,
        "price": price,
        "escrow": lots * (price if side == "buy" else lot),
    }
    order: Reply = (await ledger.change(actor, SCRIPTS["place_order"], tag, order=wanted, ttl_ms=ttl_ms))[
        "order"
    ]
    while order["status"] == "matching":
        order = (await ledger.run(SCRIPTS["match_order"], tag, id=order["id"], by=actor.id))["order"]
    return order


async def read(ledger: Ledger, actor: Actor, order_id: str) -> Reply:
    tag = tag_in("order", order_id)
    found: list[Reply] = await ledger.records(tag, "orders", [order_id]) if tag else []
    if not found or not actor.sees(found[0]["account"]):
        raise no_such("order", order_id)
    return found[0]


async def cancel(ledger: Ledger, actor: Actor, order_id: str) -> Reply:
    path = (await read(ledger, actor, order_id))["account"]
    actor.require_owner(path, "cancel orders")
    order: Reply = (await ledger.run(SCRIPTS["cancel_order"], tag_of(path), id=order_id, by=actor.id))[
        "order"
    ]
    return order


async def under(
    ledger: Ledger, top: str, status: str | None, after: str | None, limit: int
) -> tuple[list[Reply], str | None]:
    members = await ledger.under(
        "open_order_index" if status == "open" else "order_index", top, after, limit + 1
    )
    found = await ledger.records(
        tag_of(top), "orders", [member.rpartition(" ")[2] for member in members[:limit]]
    )
    wanted = [order for order in found if status in (None, "open", order["status"])]
    return wanted, members[limit - 1] if len(members) > limit else None


async def book(ledger: Ledger, path: str, resource: str) -> Reply:
    return await ledger.run(SCRIPTS["read_book"], tag_of(path), resource=resource, orders=BOOK_ORDERS_MAX)


async def trades(
    ledger: Ledger, path: str, resource: str | None, start: str | None, limit: int
) -> tuple[list[Reply], str | None]:
    reply = await ledger.run(
        SCRIPTS["read_trades"],
        tag_of(path),
        resource=resource,
        start=cursor_number(start) if start else None,
        limit=limit,
        scan=TRADES_SCANNED_MAX,
    )
    return reply["trades"], str(reply["next"]) if "next" in reply else None
