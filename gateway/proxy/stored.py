"""What the gateway remembers of the responses that providers store: their owner, route and size."""

import contextlib
import hashlib

import msgspec

from gateway.ledger.ledger import Ledger, LedgerUnavailable

# OpenAI keeps a response for 30 days.
KEPT_SECONDS = 31 * 86_400


class StoredResponse(msgspec.Struct, array_like=True):
    account: str
    route: str
    # None where the provider reported no usage, or its usage leaves some of the conversation out.
    tokens: int | None
    # The hosted tools that a call which continues it inherits, each with its limit on uses.
    features: dict[str, int | None] = msgspec.field(default_factory=dict)


def _key(ledger: Ledger, response_id: str) -> str:
    # Not in the owner's tree: another tree's key must find it too, to be refused.
    return ledger.store.shared_key(
        "response:" + hashlib.sha256(response_id.encode(errors="replace")).hexdigest()[:32]
    )


async def remember(ledger: Ledger, response_id: str, response: StoredResponse) -> None:
    # The answer is paid for, so it is delivered even if this can't be written.
    with contextlib.suppress(LedgerUnavailable):
        await ledger.command(
            "SET", _key(ledger, response_id), msgspec.msgpack.encode(response), "EX", KEPT_SECONDS
        )


async def recall(ledger: Ledger, response_id: str) -> StoredResponse | None:
    packed = await ledger.command("GET", _key(ledger, response_id))
    return msgspec.msgpack.decode(packed, type=StoredResponse) if packed else None
