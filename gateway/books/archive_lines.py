"""What the archive's lines say: records with named resources, credits as decimal text and RFC 3339 times."""

import functools
from collections.abc import Sequence
from typing import Any

import orjson

from gateway.amounts import format_credits, resource_of, to_json
from gateway.books.replay import Entry
from gateway.ledger.calendar import to_rfc3339

# Every call passes through here, so the common fields are converted by the cheapest means.
_credits = functools.lru_cache(maxsize=4096)(format_credits)


@functools.lru_cache(maxsize=1024)
def _second(seconds: int) -> str:
    return to_rfc3339(seconds * 1000).removesuffix("Z")


def _time(ms: int) -> str:
    return f"{_second(ms // 1000)}.{ms % 1000:03}Z"


@functools.lru_cache(maxsize=1024)
def _labels(chained: str) -> dict[str, str]:
    return {name: text for own in orjson.loads(f"[{chained}]") for name, text in own.items()}


def _amounts(vector: Sequence[int]) -> dict[str, Any]:
    return {
        "credits": _credits(vector[0]),
        "tokens": vector[1],
        "calls": vector[2],
        "compute_ms": vector[3],
        "bandwidth_bytes": vector[4],
        "storage_bytes": vector[5],
    }


def _caps(caps: Any) -> dict[str, Any]:
    return {name: to_json(resource_of(name), limit) for name, limit in dict(caps).items()}


def _moves(moves: list[Any]) -> list[dict[str, Any]]:
    return [
        {"account": path, "resource": name, "total": to_json(name, total), "escrow": to_json(name, escrow)}
        for path, name, total, escrow in moves
    ]


def _changed(changed: Any) -> dict[str, Any]:
    named = dict(changed)
    for name, value in named.items():
        group, _, cap = name.partition(".")
        if value is not False and group in ("caps", "task_caps", "wrap_up_reserve"):
            named[name] = to_json(resource_of(cap or "credits"), value)
    return named


# Lua can't tell an empty map from an empty list, hence `dict`.
_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(("held", "charged", "change"), _amounts),
    **dict.fromkeys(("price", "value"), _credits),
    **dict.fromkeys(("usage", "rates"), dict),
    "at": _time,
    "labels": _labels,
    "caps": _caps,
    "moves": _moves,
    "changed": _changed,
}
# These serve the links and the replay, and mean nothing outside the store.
_DROPPED = ("previous", "other_previous", "windows", "owners", "top", "extra")
_RENAMED = (("key", "placed_by"), ("by", "key"), ("request_id", "provider_request_id"))


def entry_line(entry: Entry) -> bytes:
    """Uses the entry up."""
    for name in _DROPPED:
        entry.pop(name, None)
    for name, value in entry.items():
        if name in _CONVERTERS:
            entry[name] = _CONVERTERS[name](value)
    for old, new in _RENAMED:
        if old in entry:
            entry[new] = entry.pop(old)
    if "started" in entry:
        entry["started_at"] = _time(entry.pop("started"))
    if "amount" in entry:
        entry["amount"] = to_json(entry["resource"], entry["amount"])
    return orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)


def account_line(account: dict[str, Any], about: dict[str, str]) -> bytes:
    outcome = account.get("outcome", {})
    line = {
        "kind": "closed_account",
        "account": account["path"],
        "created_at": _time(account["created"]),
        "closed_at": _time(account["closed"]),
        "spent": _amounts(account["tallies"][0]),
        "caps": _caps(account["caps"]),
        "labels": _labels(account.get("labels", "")),
        "about": about,
        "outcome": outcome.get("name"),
        "value": _credits(outcome["value"]) if "value" in outcome else None,
    }
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
