"""What the archive's lines say: records with named resources, credits as decimal text and RFC 3339 times."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from gateway.amounts import format_credits, to_json
from gateway.books.replay import Entry
from gateway.ledger.calendar import to_rfc3339
from gateway.ledger.views import caps_view, changes_view, labels_view, optional_credits

# Every call passes through here, so the common fields are converted by the cheapest means.
_credits = functools.lru_cache(maxsize=4096)(format_credits)
_labels = functools.lru_cache(maxsize=1024)(labels_view)
_FRACTIONS = [f".{ms:03}Z" for ms in range(1000)]


@functools.lru_cache(maxsize=1024)
def _second(seconds: int) -> str:
    return to_rfc3339(seconds * 1000).removesuffix("Z")


def _time(ms: int) -> str:
    return _second(ms // 1000) + _FRACTIONS[ms % 1000]


def _amounts(vector: Sequence[int]) -> dict[str, Any]:
    return {
        "credits": _credits(vector[0]),
        "tokens": vector[1],
        "calls": vector[2],
        "compute_ms": vector[3],
        "bandwidth_bytes": vector[4],
        "storage_bytes": vector[5],
    }


def _moves(moves: list[Any]) -> list[dict[str, Any]]:
    return [
        {"account": path, "resource": name, "total": to_json(name, total), "escrow": to_json(name, escrow)}
        for path, name, total, escrow in moves
    ]


_RARE_FIELDS: dict[str, Callable[[Any], Any]] = {
    "change": _amounts,
    "price": _credits,
    "value": _credits,
    "caps": caps_view,
    "changed": changes_view,
}


def _convert_rare(entry: Entry) -> None:
    for name in ("other_previous", "top", "extra"):
        entry.pop(name, None)
    for name in entry.keys() & _RARE_FIELDS:
        entry[name] = _RARE_FIELDS[name](entry[name])
    if "amount" in entry:
        entry["amount"] = to_json(entry["resource"], entry["amount"])
    if "key" in entry:
        entry["placed_by"] = entry.pop("key")


def entry_line(entry: Entry) -> bytes:
    """Uses the entry up. The fields that only serve the store's links and the replay are left out."""
    if entry["kind"] != "call":
        _convert_rare(entry)
    del entry["previous"]
    entry["at"], entry["key"] = _time(entry["at"]), entry.pop("by")
    if "charged" in entry:
        del entry["windows"]
        entry["charged"] = _amounts(entry["charged"])
    if "held" in entry:
        entry.pop("owners", None)
        entry["held"], entry["started_at"] = _amounts(entry["held"]), _time(entry.pop("started"))
    if "request_id" in entry:
        entry["provider_request_id"] = entry.pop("request_id")
    if "labels" in entry:
        entry["labels"] = _labels(entry["labels"])
    if "moves" in entry:
        entry["moves"] = _moves(entry["moves"])
    # Lua can't tell an empty map from an empty list.
    for name in ("usage", "rates"):
        if entry.get(name) == []:
            entry[name] = {}
    return orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)


def account_line(account: dict[str, Any], about: dict[str, str]) -> bytes:
    outcome = account.get("outcome", {})
    line = {
        "kind": "closed_account",
        "account": account["path"],
        "created_at": _time(account["created"]),
        "closed_at": _time(account["closed"]),
        "spent": _amounts(account["tallies"][0]),
        "caps": caps_view(account["caps"]),
        "labels": _labels(account.get("labels", "")),
        "about": about,
        "outcome": outcome.get("name"),
        "value": optional_credits(outcome.get("value")),
    }
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
