"""The outbox's events as a webhook's message: its id, its body and its signature."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from gateway.api.accounts import cap_view
from gateway.api.holds import call_view
from gateway.ledger.calendar import to_rfc3339
from gateway.ledger.handoff_views import handoff_view
from gateway.ledger.refusals import Reply
from gateway.notify import slack
from gateway.notify.webhooks import Webhook

DIGEST_EVENTS_MAX = {"standard": 100, "slack": slack.DIGEST_EVENTS_MAX}


def _threshold_view(data: Reply, base_url: str) -> Mapping[str, Any]:
    cap = data["cap"]
    return {"account": cap["account"], "cap": cap["cap"], "percent": data["percent"], **cap_view(cap)}


# By the part of an event's type before the dot.
_VIEWS: Mapping[str, Callable[[Reply, str], Mapping[str, Any]]] = {
    "handoff": handoff_view,
    "cap": _threshold_view,
    "call": lambda data, _: call_view(data),
    "model": lambda data, _: data,
}


def _id(tag: str, events: list[Reply]) -> str:
    # With the time, since a restored backup gives out the same numbers again.
    names = " ".join(f"{event['seq']}@{event['at']}" for event in events)
    return "msg_" + hashlib.sha256(f"{tag} {names}".encode()).hexdigest()[:32]


def _payload(event: Reply, base_url: str) -> dict[str, Any]:
    data = _VIEWS[event["type"].partition(".")[0]](event["data"], base_url)
    return {"type": event["type"], "timestamp": to_rfc3339(event["at"]), "data": data}


def _standard(tag: str, events: list[Reply], base_url: str) -> dict[str, Any]:
    if len(events) == 1:
        return _payload(events[0], base_url)
    folded = [{"id": _id(tag, [event]), **_payload(event, base_url)} for event in events]
    return {"type": "digest", "timestamp": folded[-1]["timestamp"], "data": {"events": folded}}


def message(webhook: Webhook, tag: str, events: list[Reply], base_url: str) -> tuple[bytes, dict[str, str]]:
    """The body and headers of one attempt. Only the signature and its time differ between attempts."""
    is_slack = webhook.format == "slack"
    body = orjson.dumps(slack.payload(events, base_url) if is_slack else _standard(tag, events, base_url))
    id, now = _id(tag, events), datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "farebox",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    if webhook.signer:
        headers["webhook-signature"] = webhook.signer.sign(id, now, body.decode())
    return body, headers
