"""Who is calling: the key on a request, what it calls, and the task that its headers name."""

import time
from collections.abc import Set

from aiohttp import web
from msgspec import Struct

from gateway.admission import Room
from gateway.dialects import Dialect, Request
from gateway.dialects.conversation import Conversation
from gateway.errors import GatewayError
from gateway.ledger import accounts, keys
from gateway.ledger.authority import Actor
from gateway.ledger.call_types import TaskHeaders
from gateway.ledger.imports import proof_of_imported
from gateway.ledger.ledger import Ledger
from gateway.ledger.refusals import bad_key
from gateway.ledger.task_headers import read_task_headers
from gateway.names import Proof, hash_secret, proof_of
from gateway.proxy.notices import Notices
from gateway.proxy.uploads import Form
from gateway.web import credential

KEYS_REMEMBERED_MAX = 100_000
# For this long after a good call, a key's next body is read without asking the store first.
TRUSTED_SECONDS = 60


class Call(Struct):
    """One request from a client, which may be tried on several routes."""

    request: web.Request
    dialect: Dialect
    proof: Proof
    # As the client wrote it: perhaps an alias.
    model: str = ""
    body_bytes: int = 0
    # For a client's body of JSON: its part of the worker, and the request as the client sent it.
    json: tuple[Room, Request] | None = None
    # What is forwarded, if the request is an upload.
    form: Form | None = None
    # The account that owns the response which this call continues, as of a journal entry.
    continues: str | None = None
    continues_since: int = 0
    # The provider that has the response, files or conversation which it names.
    stored_at: str | None = None
    # The conversations and containers that it names.
    workspaces: Set[str] = frozenset()
    # On the route being tried, once the call has been found to be near a cap.
    conversation: Conversation | None = None
    # The id that the last call's entry has promised to the one that follows it.
    next_id: str | None = None
    # On the route being tried, if its account has budget notices.
    notices: Notices | None = None
    # Whether it is a client's turn in a conversation, which a notice or another model could serve.
    is_turn: bool = False
    may_switch: bool = True
    # The model that the client asked for, while `model` is the account's `near_cap_model`.
    switched_from: str | None = None
    tool_repeats: int = 0
    fingerprint: int | None = None
    user: str | None = None
    # Its own labels, as a JSON object.
    tags: str | None = None
    arrived: float = 0.0
    waited_seconds: float = 0.0
    provider_seconds: float = 0.0
    charged_nanos: int = 0


class KnownKey(Struct):
    """Hints only: the hold's script checks the key, and its task header, on every call."""

    account: str | None = None
    task_header: str | None = None
    trusted_until: float = 0.0
    # Saves looking for the tree of an imported key.
    proof: Proof | None = None


class Callers:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._known: dict[str, KnownKey] = {}

    async def proof(self, request: web.Request) -> Proof:
        secret = credential(request)
        if proof := proof_of(secret):
            return proof
        if keys.is_admin_token(self._ledger, secret):
            message = (
                "The admin token has no budget, so it can't call models. Make a key: "
                "farebox keys create ACCOUNT"
            )
            raise GatewayError("forbidden", message)
        known = self._known.get(hash_secret(secret))
        if proof := known.proof if known else await proof_of_imported(self._ledger, secret):
            return proof
        raise bad_key()

    def known(self, proof: Proof) -> KnownKey:
        return self._known.get(proof.hash) or KnownKey()

    def remember(self, proof: Proof, known: KnownKey, account: str) -> None:
        if len(self._known) >= KEYS_REMEMBERED_MAX and proof.hash not in self._known:
            self._known.clear()
        known.account, known.trusted_until = account, time.monotonic() + TRUSTED_SECONDS
        known.proof, self._known[proof.hash] = proof, known

    def forget(self, proof: Proof) -> None:
        self._known.pop(proof.hash, None)

    async def task_headers(self, call: Call, task_header: str | None) -> TaskHeaders:
        try:
            return read_task_headers(call.request.headers, task_header)
        except GatewayError:
            # The fault may only be that this process has the account's task header wrong.
            actor = await self.authenticate(call.proof)
            return read_task_headers(call.request.headers, await accounts.task_header_of(self._ledger, actor))

    async def authenticate(self, proof: Proof) -> Actor:
        try:
            return (await keys.check_proof(self._ledger, proof))[0]
        except GatewayError:
            self.forget(proof)
            raise
