"""`farebox transfer`, `orders`, `book` and `trades`."""

import itertools
from collections.abc import Iterable

import click

from gateway.cli import text
from gateway.cli.options import CREDITS, RESOURCE, SECONDS, examples, limit_option, one_of, with_server
from gateway.cli.output import Column, hint, listing, print_json, say, table
from gateway.cli.server import Server, route
from gateway.cli.text import Json

_TRADED = one_of("tokens", "compute_ms", "storage_bytes", "bandwidth_bytes")


@click.command(
    epilog=examples(
        "farebox transfer 50000 tokens --from acme/indexer --to acme/analyst",
        "farebox transfer 20 credits --issue --to acme/analyst",
    )
)
@click.argument("amount")
@click.argument("resource", type=RESOURCE)
@click.option("--to", metavar="PATH", required=True, help="The owner that gets it.")
@click.option(
    "--from", "source", metavar="PATH", help="The owner that gives it. By default the key's account."
)
@click.option("--issue", is_flag=True, help="Create the amount instead, as only the admin may.")
@with_server
def transfer(
    server: Server, amount: str, resource: str, to: str, source: str | None, issue: bool, as_json: bool
) -> None:
    """Move an amount between two balances, or issue it."""
    if source is None and not issue:
        source = server.get("/api/me")["path"]
    if issue == (source is not None):
        raise click.UsageError("Give either --from PATH, to move the amount, or --issue, to create it.")
    done = server.post("/api/transfers", to=to, resource=resource, amount=amount, **{"from": source})
    moved = text.amount(resource, done["amount"])
    if as_json:
        print_json(done)
    else:
        say(f"Issued {moved} to {done['to']}." if issue else f"Moved {moved} from {source} to {done['to']}.")


def _show_order(order: Json, as_json: bool) -> None:
    if as_json:
        return print_json(order)
    lots, reason = text.counted(order["lots"], "lots"), f" ({order['reason']})" if order["reason"] else ""
    filled = f"{order['filled_lots']:,} filled, for {text.money(order['filled_credits'])}"
    say(f"{order['id']} is {order['status']}{reason}.")
    side, price = order["side"].capitalize(), text.money(order["price"])
    return say(f"{side} {lots} of {order['resource']} at {price}: {filled}.")


@click.group(epilog=examples("farebox orders place sell 50 tokens --price 0.002 --account acme/indexer"))
def orders() -> None:
    """Buy and sell resources for credits."""


@orders.command(epilog=examples("farebox orders place sell 50 tokens --price 0.002 --account acme/indexer"))
@click.argument("side", type=one_of("buy", "sell"))
@click.argument("lots")
@click.argument("resource", type=_TRADED, metavar="RESOURCE")
@click.option("--price", type=CREDITS, required=True, help="For one lot.")
@click.option("--account", metavar="PATH", help="The owner. By default the key's account.")
@click.option("--ttl", type=SECONDS, help="How long it stays on the book.  [default: 1d]")
@with_server
def place(server: Server, ttl: float | None, as_json: bool, **order: str | None) -> None:
    """Place an order. What it promises is held at once.

    A lot is 1,000 tokens, 1,000 compute_ms, or 1,000,000 storage_bytes or bandwidth_bytes.
    """
    _show_order(server.post("/api/orders", ttl_seconds=ttl, **order), as_json)


@orders.command("list", epilog=examples("farebox orders list acme --status all"))
@click.argument("path", required=False)
@click.option(
    "--status",
    type=one_of("open", "filled", "cancelled", "expired", "all"),
    default="open",
    show_default=True,
)
@limit_option()
@with_server
def list_orders(server: Server, path: str | None, status: str, limit: int, as_json: bool) -> None:
    """List orders, or those of PATH and all under it."""
    columns = (
        Column("id", lambda order: order["id"], lead=True),
        Column("account", lambda order: order["account"], lead=True),
        Column("side", lambda order: order["side"], state=True),
        Column("resource", lambda order: order["resource"]),
        Column("lots", lambda order: order["lots"], right=True),
        Column("filled", lambda order: order["filled_lots"], right=True),
        Column("price", lambda order: text.money(order["price"]), right=True),
        Column("status", lambda order: order["status"], state=True),
        Column(
            "expires",
            lambda order: None if order["ended_at"] else text.age(order["expires_at"]),
            optional=True,
        ),
    )
    rows = server.rows("/api/orders", limit, account=path, status=None if status == "all" else status)
    empty = "No orders." if status == "all" else f"No {status} orders. For the others, pass --status all."
    listing(columns, rows, as_json, empty)


@orders.command(epilog=examples("farebox orders cancel order_822b33ad87c1bbb1902e526fae1a2fa6"))
@click.argument("id")
@with_server
def cancel(server: Server, id: str, as_json: bool) -> None:
    """Cancel what is left of an order, and return what it holds."""
    _show_order(server.delete(route("orders", id)), as_json)


@click.command(epilog=examples("farebox book acme --resource tokens"))
@click.argument("path", required=False)
@click.option("--resource", type=_TRADED, default="tokens", show_default=True)
@with_server
def book(server: Server, path: str | None, resource: str, as_json: bool) -> None:
    """Show the best bids and asks in a tree."""
    found = server.get("/api/book", account=path, resource=resource)
    if as_json:
        return print_json(found)
    if not (found["bids"] or found["asks"]):
        return hint(f"Nobody is buying or selling {resource}. Start with: farebox orders place --help")
    say(f"Prices are for a lot of {found['lot_size']:,} {resource}.", "dim")
    columns = (
        Column("orders", lambda row: row["bid"].get("orders"), right=True),
        Column("lots", lambda row: row["bid"].get("lots"), right=True),
        Column("bid", lambda row: text.money(row["bid"].get("price")), right=True),
        Column("│", lambda row: "│"),
        Column("ask", lambda row: text.money(row["ask"].get("price")), right=True),
        Column("lots", lambda row: row["ask"].get("lots"), right=True),
        Column("orders", lambda row: row["ask"].get("orders"), right=True),
    )
    levels: Iterable[tuple[Json, Json]] = itertools.zip_longest(found["bids"], found["asks"], fillvalue={})
    table(columns, [{"bid": bid, "ask": ask} for bid, ask in levels])
    return hint("The book goes deeper than this.") if found["truncated"] else None


@click.command(epilog=examples("farebox trades acme --resource tokens"))
@click.argument("path", required=False)
@click.option("--resource", type=_TRADED)
@limit_option(20)
@with_server
def trades(server: Server, path: str | None, resource: str | None, limit: int, as_json: bool) -> None:
    """List a tree's trades, newest first."""
    columns = (
        Column("time", lambda trade: text.clock(trade["at"])),
        Column("resource", lambda trade: trade["resource"]),
        Column("lots", lambda trade: trade["lots"], right=True),
        Column("price", lambda trade: text.money(trade["price"]), right=True),
        Column("paid", lambda trade: text.money(trade["credits"]), right=True),
        Column("seller → buyer", lambda row: f"{row['seller'] or '?'} → {row['buyer'] or '?'}", lead=True),
    )
    rows = server.rows("/api/trades", limit, account=path, resource=resource)
    listing(columns, rows, as_json, "No trades. See what is on offer with: farebox book")
