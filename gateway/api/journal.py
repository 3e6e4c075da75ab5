"""The journal."""

from typing import Annotated, Any

from pydantic import Field

from gateway.amounts import format_credits, resource_of, to_json
from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountQuery, Name, Page, amounts_view, caps_view, page_of
from gateway.fields import Word
from gateway.ledger import journal
from gateway.ledger.authority import Actor
from gateway.ledger.calendar import to_rfc3339
from gateway.ledger.refusals import Reply

# The fields beyond these depend on the kind.
Entry = dict[str, Any]
_AS_STORED = (
    *("seq", "kind", "account", "other", "id", "status", "basis", "provider", "model", "memo", "corrects"),
    *("state", "outcome", "role", "cap", "reason", "resource", "side", "lots", "stored", "buy", "sell"),
)


class JournalQuery(AccountQuery):
    key: Name | None = Field(None, description='A key\'s id, "admin" or "system".')
    kind: Annotated[Name, Word] | None = Field(None, description="Kinds of entry, with commas between.")


def _change_view(name: str, value: Any) -> Any:
    group, _, cap = name.partition(".")
    if value is not False and group in ("caps", "task_caps", "wrap_up_reserve"):
        return to_json(resource_of(cap or "credits"), value)
    return value


def entry_view(entry: Reply) -> Entry:
    view = {"at": to_rfc3339(entry["at"]), "key": entry["by"]}
    view |= {name: entry[name] for name in _AS_STORED if name in entry}
    view |= {name: amounts_view(entry[name]) for name in ("held", "charged", "change") if name in entry}
    view |= {name: format_credits(entry[name]) for name in ("price", "value") if name in entry}
    view |= {name: dict(entry[name]) for name in ("usage", "rates") if name in entry}
    if "basis" in entry:
        view |= {"overrun": entry.get("overrun", False), "provider_request_id": entry.get("request_id")}
    if "amount" in entry:
        view["amount"] = to_json(entry["resource"], entry["amount"])
    if "caps" in entry:
        view["caps"] = caps_view(entry["caps"])
    if "changed" in entry:
        view["changed"] = {name: _change_view(name, value) for name, value in dict(entry["changed"]).items()}
    return view


def _as_seen_by(actor: Actor, view: Entry) -> Entry:
    """The book is anonymous, so the journal doesn't name a trade's other party either."""
    if view["kind"] != "trade":
        return view
    hidden = [party for party in ("account", "other") if not actor.sees(view[party])]
    return view | dict.fromkeys([*hidden, "key"] if hidden else [])


@operation("GET", "/api/journal")
async def list_journal(ask: Ask, query: JournalQuery) -> Page[Entry]:
    """List the entries about an account and all under it, newest first."""
    kinds = [kind.strip() for kind in query.kind.split(",")] if query.kind else None
    found = await ask.ledger.page(
        ask.actor,
        query.account,
        query.cursor,
        query.limit,
        lambda *page: journal.under(ask.ledger, *page, by=query.key, kinds=kinds),
    )
    return page_of(found, lambda entry: _as_seen_by(ask.actor, entry_view(entry)))
