"""Keys."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field
from typing_extensions import TypedDict

from gateway.api.operations import Ask, operation
from gateway.api.shapes import AccountPath, AccountQuery, Duration, Name, Page, Shape, duration_ms, page_of
from gateway.fields import Word
from gateway.ledger import keys
from gateway.ledger.calendar import optional_time, to_ms, to_rfc3339
from gateway.ledger.refusals import Reply

GRACE_SECONDS_MAX = 30 * 86_400
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


def _in_the_future(moment: datetime) -> datetime:
    if not datetime.now(UTC) < moment < _LATEST:
        raise ValueError("must be in the future, and before the year 9000")
    return moment


class NewKey(Shape):
    account: AccountPath | None = None
    role: Annotated[Literal["agent", "manager"], Word] = "agent"
    name: Name | None = None
    expires_at: (
        Annotated[
            AwareDatetime, BeforeValidator(lambda value: str(value).strip()), AfterValidator(_in_the_future)
        ]
        | None
    ) = None


class Rotation(Shape):
    grace_seconds: Annotated[Duration, Field(le=GRACE_SECONDS_MAX)] = 3600


class Revocation(Shape):
    keep_children: bool = Field(False, description="Keep the keys that this key made.")


class Key(TypedDict):
    id: str
    account: str
    role: str
    name: str | None
    status: str
    made_by: str
    created_at: str
    expires_at: str | None
    revoked_at: str | None
    last_used_at: str | None


class KeyWithSecret(Key):
    # Null when an Idempotency-Key replays the answer: rotate the key for a new secret.
    key: str | None


def key_view(described: Reply) -> Key:
    key = described["key"]
    return {
        "id": key["id"],
        "account": key["account"],
        "role": key["role"],
        "name": key.get("name"),
        "status": described["status"],
        "made_by": key.get("maker", "admin"),
        "created_at": to_rfc3339(key["created"]),
        "expires_at": optional_time(key.get("expires")),
        "revoked_at": optional_time(key.get("revoked")),
        "last_used_at": optional_time(key.get("last_used")),
    }


@operation("POST", "/api/keys")
async def create_key(ask: Ask, body: NewKey) -> KeyWithSecret:
    """Make a key. Its secret is shown this once."""
    expires_ms = to_ms(body.expires_at) if body.expires_at else None
    made = await keys.create(ask.ledger, ask.actor, body.account, body.role, body.name, expires_ms)
    return {**key_view(made), "key": made["secret"]}


@operation("GET", "/api/keys")
async def list_keys(ask: Ask, query: AccountQuery) -> Page[Key]:
    """List the keys of an account and all under it."""
    found = await ask.ledger.page(
        ask.actor, query.account, query.cursor, query.limit, lambda *page: keys.under(ask.ledger, *page)
    )
    return page_of(found, key_view)


@operation("GET", "/api/keys/{id}")
async def get_key(ask: Ask) -> Key:
    """Show a key."""
    return key_view(await keys.read(ask.ledger, ask.actor, ask.target))


@operation("DELETE", "/api/keys/{id}")
async def revoke_key(ask: Ask, query: Revocation) -> Key:
    """Revoke a key, and the keys that it made."""
    return key_view(await keys.revoke(ask.ledger, ask.actor, ask.target, keep_made=query.keep_children))


@operation("POST", "/api/keys/{id}/rotate")
async def rotate_key(ask: Ask, body: Rotation) -> KeyWithSecret:
    """Give a key a new secret. The old one works until the grace period ends."""
    rotated = await keys.rotate(ask.ledger, ask.actor, ask.target, duration_ms(body.grace_seconds))
    return {**key_view(rotated), "key": rotated["secret"]}
