"""What the client raises, and the handoff that a 402 carries, whichever SDK received it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal


class FareboxError(Exception):
    """A refusal by the gateway or, with `status` 0, a request that got no answer or was never sent."""

    def __init__(self, status: int, code: str, message: str, body: Any = None) -> None:
        super().__init__(status, code, message, body)
        self.status, self.code, self.message, self.body = status, code, message, body

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Handoff:
    """A request to a human for more budget. Amounts are in the unit of `cap`; `raw` has every field."""

    id: str
    status: Literal["open", "stopped", "approved", "denied", "resolved"]
    url: str
    contact: str | None
    account: str
    blocking_account: str
    cap: str
    limit: Decimal
    used: Decimal
    needed: Decimal
    suggested_increase: Decimal
    resets_at: datetime | None
    reason: str | None
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def can_resume(self) -> bool:
        """Whether the refused request is worth sending again."""
        return self.status in ("approved", "resolved")

    @staticmethod
    def from_error(error: BaseException) -> "Handoff | None":
        """The handoff in an error of this client or the OpenAI or Anthropic SDK, or in one that wraps it."""
        refusal = budget_exceeded_in(error)
        return refusal.handoff if refusal else None


class BudgetExceeded(FareboxError):
    """A 402 that hands the job to a human."""

    @property
    def handoff(self) -> Handoff:
        return read_handoff(self.body["error"]["handoff"])


def read_handoff(raw: Mapping[str, Any]) -> Handoff:
    cap = raw["blocked_by"]
    return Handoff(
        id=raw["id"],
        status=raw["status"],
        url=raw["url"],
        contact=raw["contact"],
        account=raw["account"],
        blocking_account=cap["account"],
        cap=cap["cap"],
        limit=Decimal(cap["limit"]),
        used=Decimal(cap["used"]),
        needed=Decimal(cap["needed"]),
        suggested_increase=Decimal(raw["suggested_increase"]),
        resets_at=datetime.fromisoformat(cap["resets_at"]) if cap["resets_at"] else None,
        reason=(raw["decision"] or {}).get("reason"),
        raw=raw,
    )


def error_fields(error: BaseException) -> Mapping[str, Any]:
    """The gateway's `error` object. OpenAI's SDK keeps just that as `body`, Anthropic's all of it."""
    body = getattr(error, "body", None)
    fields = body.get("error", body) if isinstance(body, Mapping) else None
    return fields if isinstance(fields, Mapping) else {}


def as_budget_exceeded(error: BaseException) -> BudgetExceeded | None:
    fields = error_fields(error)
    if not isinstance(fields.get("handoff"), Mapping):
        return None
    return BudgetExceeded(402, fields["code"], fields["message"], {"error": fields})


def budget_exceeded_in(error: BaseException) -> BudgetExceeded | None:
    return next(filter(None, map(as_budget_exceeded, causes(error))), None)


def causes(error: BaseException) -> Iterator[BaseException]:
    """An error, what it was raised from and, for a group, its members. Frameworks wrap in both ways."""
    waiting, seen = [error], set()
    while waiting:
        current = waiting.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        yield current
        # Not `__context__`: work that resumes inside `except BudgetExceeded:` has the old 402 there.
        if current.__cause__:
            waiting.append(current.__cause__)
        if isinstance(current, BaseExceptionGroup):
            waiting.extend(reversed(current.exceptions))
