"""Whose the things are that providers store, since all accounts share the provider's key.

A response, a conversation or a container is remembered here. A file or a batch is in its owner's tree, and
here only to keep other trees from it. An id that the gateway has never seen is nobody's, and passes.
"""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Collection

import msgspec

from gateway.dialects import Request
from gateway.dialects.usage import objects, section
from gateway.errors import GatewayError, quoted
from gateway.ledger import belongings, moves
from gateway.ledger.authority import Actor
from gateway.ledger.call_types import Held
from gateway.ledger.ledger import Ledger, LedgerUnavailable
from gateway.names import root_of, tag_of

# OpenAI keeps a response for 30 days.
KEPT_SECONDS = 31 * 86_400
# It keeps a conversation or a file until that is deleted.
WORKSPACE_KEPT_SECONDS = 366 * 86_400
FOR_GOOD_SECONDS = 30 * WORKSPACE_KEPT_SECONDS
IDS_MAX = 2_000

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_FILE_IDS = re.compile(rb'"file_ids?":\[?((?:%s(?:,(?=%s[,\]]))?)++)' % (_STRING, _STRING))
_PLAIN_STRING = re.compile(rb'"([\w=:.-]{1,512})"')
_WORKSPACE_PREFIXES = ("conv_", "cntr_", "container_")


class StoredResponse(msgspec.Struct, array_like=True):
    account: str
    route: str
    # None where the provider reported no usage, or its usage leaves some of the conversation out.
    tokens: int | None
    # The hosted tools that a call which continues it inherits, each with its limit on uses.
    features: dict[str, int | None] = msgspec.field(default_factory=dict)
    # The ledger's batch, while the provider works on it in the background.
    batch: str | None = None
    # The journal's length when `account` was read. It may have moved since.
    seq: int = 0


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


async def is_seen_by(ledger: Ledger, actor: Actor, account: str, seq: int) -> bool:
    """Whether the account of a stored response is in the actor's subtree, wherever it is now."""
    is_in_tree = root_of(account) == root_of(actor.seen(None))
    return is_in_tree and actor.sees(await moves.path_since(ledger, account, seq))


async def reserve(ledger: Ledger, id: str, seconds: int | None) -> None:
    """For a file or a batch, which no account can then reach but by the record in its own tree."""
    nobodys = msgspec.msgpack.encode(StoredResponse("", "", None))
    await ledger.command_even_if_full("SET", _key(ledger, id), nobodys, "EX", seconds or FOR_GOOD_SECONDS)


async def forget(ledger: Ledger, id: str) -> None:
    await ledger.command("DEL", _key(ledger, id))


def files_in(request: Request) -> set[str]:
    """Wherever they stand. The JSON is the gateway's own writing, so a field has only one spelling."""
    written = request.unchanged_json
    if not request.may_have("file_id"):
        return set()
    ids = set()
    for named in _FILE_IDS.finditer(written):
        for found in _PLAIN_STRING.finditer(written, *named.span(1)):
            ids.add(found[1].decode())
            if len(ids) > IDS_MAX:
                raise _too_many()
    return ids


def _too_many() -> GatewayError:
    return GatewayError("invalid_request", f"The request names over {IDS_MAX:,} files and containers.")


def workspaces_in(request: Request) -> set[str]:
    """The conversations and containers that it names, which it may also write to."""
    data = request.data
    named = [data.get("conversation"), data.get("container")]
    if data.get("tools") and request.may_have("container"):
        for tool in objects(data, "tools"):
            named += tool.get("container"), section(tool, "environment").get("container_id")
    ids = (value.get("id") if type(value) is dict else value for value in named if value)
    return {id for id in ids if type(id) is str and id.startswith(_WORKSPACE_PREFIXES)}


async def check(ledger: Ledger, actor: Actor, ids: Collection[str]) -> str | None:
    """Refuses what is another account's. Returns the provider that has them, if that is known."""
    if len(ids) > IDS_MAX:
        raise _too_many()
    own = await belongings.read(ledger, tag_of(actor.seen(None)), [*ids])
    providers = {each.id: each.provider for each in own}
    foreign = [each.id for each in own if not actor.sees(each.account)]
    rest = [id for id in ids if id not in providers]
    for id, other in zip(rest, await asyncio.gather(*(recall(ledger, id) for id in rest)), strict=True):
        if other and not foreign:
            providers[id] = other.route.partition("/")[0]
            foreign += [] if await is_seen_by(ledger, actor, other.account, other.seq) else [id]
    if foreign:
        raise GatewayError("not_found", f"This key's account has nothing with the id {quoted(foreign[0])}.")
    return next(iter(providers.values()), None)


async def claim(ledger: Ledger, ids: Collection[str], hold: Held, route: str) -> None:
    """Conversations and containers are made elsewhere, so each goes to the first account served with it."""
    owner = msgspec.msgpack.encode(StoredResponse(hold.account, route, None, seq=hold.seq))
    with contextlib.suppress(LedgerUnavailable):
        for key in (_key(ledger, id) for id in ids):
            if not await ledger.command("SET", key, owner, "NX", "EX", WORKSPACE_KEPT_SECONDS):
                await ledger.command("EXPIRE", key, WORKSPACE_KEPT_SECONDS)
