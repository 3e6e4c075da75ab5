"""The results market."""

from typing import Any, NotRequired

import msgspec
import orjson
from pydantic import Field
from typing_extensions import TypedDict

from gateway.amounts import format_credits
from gateway.api.holdings import within_content_limit
from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountPath, AccountQuery, Credits, Name, Page, Shape, page_of
from gateway.errors import GatewayError
from gateway.exchange import results
from gateway.ledger.calendar import to_rfc3339
from gateway.ledger.refusals import Reply

_encode = msgspec.json.Encoder(decimal_format="number").encode


class NewResult(Shape):
    account: AccountPath | None = None
    title: Name
    content: Any = Field(description="Text, or any JSON.")
    price: Credits


class Purchase(Shape):
    account: AccountPath | None = None
    max_price: Credits | None = None


class ReaderQuery(Shape):
    account: AccountPath | None = Field(None, description="The account whose purchases count.")


class Result(TypedDict):
    id: str
    account: str
    title: str
    price: str
    bytes: int
    sales: int
    created_at: str
    readable: bool
    content: NotRequired[Any]
    paid: NotRequired[str]


def result_view(described: Reply) -> Result:
    result = described["result"]
    view: Result = {
        "id": result["id"],
        "account": result["account"],
        "title": result["title"],
        "price": format_credits(result["price"]),
        "bytes": result["bytes"],
        "sales": result["sales"],
        "created_at": to_rfc3339(result["created"]),
        "readable": described["readable"],
    }
    if "content" in described:
        view["content"] = orjson.Fragment(described["content"]) if result["is_json"] else described["content"]
    if "paid" in described:
        view["paid"] = format_credits(described["paid"])
    return view


@operation("POST", "/api/results")
async def offer_result(ask: Ask, body: NewResult) -> Result:
    """Store a result against its author's storage, and list it for sale."""
    is_json = not isinstance(body.content, str)
    try:
        content = within_content_limit(_encode(body.content).decode() if is_json else body.content)
    except RecursionError:
        raise GatewayError("invalid_request", "content: it is nested too deeply.", param="content") from None
    offered = await results.offer(
        ask.ledger,
        ask.actor,
        body.account,
        title=body.title,
        content=content,
        is_json=is_json,
        price=body.price,
    )
    return result_view(offered)


@operation("GET", "/api/results")
async def list_results(ask: Ask, query: AccountQuery) -> Page[Result]:
    """List the titles on offer in a tree, newest first."""
    found = await ask.ledger.page(
        ask.actor,
        query.account,
        query.cursor,
        query.limit,
        lambda *page: results.in_tree(ask.ledger, ask.actor, *page),
    )
    return page_of(found, result_view)


@operation("GET", "/api/results/{id}")
async def get_result(ask: Ask, query: ReaderQuery) -> Result:
    """Show a result, with its content for its author and its buyers."""
    return result_view(await results.read(ask.ledger, ask.actor, ask.target, query.account))


@operation("POST", "/api/results/{id}/buy")
async def buy_result(ask: Ask, body: Purchase) -> Result:
    """Pay for a result and read it. A second purchase costs nothing."""
    return result_view(await results.buy(ask.ledger, ask.actor, ask.target, body.account, body.max_price))


@operation("DELETE", "/api/results/{id}")
async def delete_result(ask: Ask) -> Result:
    """Withdraw a result, from its buyers too, and free its storage."""
    return result_view(await results.delete(ask.ledger, ask.actor, ask.target))
