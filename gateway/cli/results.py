"""`farebox results`."""

import json
import sys
from typing import IO

import click

from gateway.cli import text
from gateway.cli.failures import Exit, Failure
from gateway.cli.options import CREDITS, examples, limit_option, with_server
from gateway.cli.output import Column, details, hint, listing, print_json, say
from gateway.cli.server import Server, route
from gateway.cli.text import Json

# Well above what the server stores. It keeps a mistaken /dev/zero from filling memory.
FILE_BYTES_MAX = 64 * 1024 * 1024
_ID = "result_822b33ad87c1bbb1902e526fae1a2fa6"
_buyer_option = click.option("--account", metavar="PATH", help="The buyer. By default the key's account.")


def _read(file: IO[bytes]) -> str:
    data = file.read(FILE_BYTES_MAX + 1)
    if len(data) > FILE_BYTES_MAX:
        raise Failure(f"{file.name} is over {FILE_BYTES_MAX:,} bytes, too large to store.", Exit.BAD_INPUT)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Failure(f"{file.name} is not UTF-8 text; save it as UTF-8.", Exit.BAD_INPUT) from None


def _content(result: Json) -> str:
    content = result["content"]
    return content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False)


def _show(result: Json, as_json: bool) -> None:
    if as_json:
        return print_json(result)
    details(
        [
            ("Result", result["id"]),
            ("Title", result["title"]),
            ("Author", result["account"]),
            ("Price", text.money(result["price"])),
            ("Paid", text.money(result.get("paid"))),
            ("Size", text.counted(result["bytes"], "bytes")),
            ("Sales", result["sales"]),
        ]
    )
    if "content" in result:
        say()
        say(_content(result).rstrip(), margin="│ ")
    elif not result["readable"]:
        hint(f"To read it: farebox results buy {result['id']}")
    return None


@click.group(epilog=examples("farebox results list acme"))
def results() -> None:
    """Sell finished work, and buy that of others."""


@results.command(epilog=examples("farebox results offer 'Churn by plan' --file churn.md --price 1.20"))
@click.argument("title")
@click.option("--file", type=click.File("rb", lazy=True), help="The content, as text; - for standard input.")
@click.option("--content", help="The content itself.")
@click.option("--price", type=CREDITS, required=True)
@click.option("--account", metavar="PATH", help="The author. By default the key's account.")
@with_server
def offer(server: Server, file: IO[bytes] | None, content: str | None, as_json: bool, **fields: str) -> None:
    """Store a result, and list its title for sale."""
    if (file is None) == (content is None):
        raise click.UsageError("Give either --file or --content.")
    _show(server.post("/api/results", content=_read(file) if file else content, **fields), as_json)


@results.command("list", epilog=examples("farebox results list acme"))
@click.argument("path", required=False)
@limit_option()
@with_server
def list_results(server: Server, path: str | None, limit: int, as_json: bool) -> None:
    """List the titles on offer in a tree."""
    columns = (
        Column("id", lambda result: result["id"], lead=True),
        Column("author", lambda result: result["account"], lead=True),
        Column("price", lambda result: text.money(result["price"]), right=True),
        Column("sales", lambda result: result["sales"], right=True),
        Column("bytes", lambda result: result["bytes"], right=True),
        Column("title", lambda result: result["title"], prose=True),
    )
    rows = server.rows("/api/results", limit, account=path)
    listing(columns, rows, as_json, "Nothing is on offer. Start with: farebox results offer --help")


@results.command(epilog=examples(f"farebox results show {_ID} --content"))
@click.argument("id")
@click.option(
    "--content", "content_only", is_flag=True, help="Print the content alone; to a file, unchanged."
)
@_buyer_option
@with_server
def show(server: Server, id: str, content_only: bool, account: str | None, as_json: bool) -> None:
    """Show a result, with its content for its author and its buyers."""
    result = server.get(route("results", id), account=account)
    if not content_only:
        _show(result, as_json)
    elif "content" not in result:
        raise Failure(f"It has not been bought. Buy it with: farebox results buy {id}", Exit.NOT_ALLOWED)
    elif as_json:
        print_json(result["content"])
    elif sys.stdout.isatty():
        click.echo(text.clean(_content(result), lines=True))
    else:
        click.echo(_content(result).encode(), nl=False)


@results.command(epilog=examples(f"farebox results buy {_ID} --max-price 1.50"))
@click.argument("id")
@click.option("--max-price", type=CREDITS, help="Refuse to pay more than this.")
@_buyer_option
@with_server
def buy(server: Server, id: str, max_price: str | None, account: str | None, as_json: bool) -> None:
    """Pay for a result and read it. A second purchase costs nothing."""
    _show(server.post(route("results", id, "buy"), account=account, max_price=max_price), as_json)


@results.command(epilog=examples(f"farebox results delete {_ID}"))
@click.argument("id")
@with_server
def delete(server: Server, id: str, as_json: bool) -> None:
    """Withdraw a result, from its buyers too, and free its storage."""
    result = server.delete(route("results", id))
    if as_json:
        print_json(result)
    else:
        say(f"Deleted {result['id']}, which frees {text.counted(result['bytes'], 'bytes')}.")
