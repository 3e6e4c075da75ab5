"""What crosses to and from hold_call.lua and settle_call.lua."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from gateway.errors import GatewayError
from gateway.ledger.quantities import Amounts
from gateway.ledger.would_block import Block


class KeyProof(Struct):
    id: str
    hash: str


class OutputAsk(Struct):
    """In tokens. docs/calls.md has the rule that chooses among them."""

    wanted: int
    minimum: int
    maximum: int
    floor: int


class TaskHeaders(Struct, frozen=True):
    """What a request's headers say of its task."""

    task: str | None = None
    # The header that this process takes the account to name its tasks by.
    task_header: str | None = None
    task_budget: int | None = None
    task_kind: str | None = None
    run_id: str | None = None
    wrap_up: bool = False


class Forecast(Struct):
    """What a refusal explains a call's need by, and what cover goes by. Costs are in nanos."""

    # The parts of the base that aren't input.
    added_output_tokens: int
    added_output_cost: int
    fees: int
    likely_cost: int
    # What the conversation's last turn cost.
    last_cost: int | None
    # The prefix that the provider should have in its cache, and how much less the call then costs at most.
    cached_tokens: int
    cache_saving: int
    # The least output that is worth forwarding, going by the conversation's last answer.
    least_output: int


# Whether the account has notices is still to be found out; or the bound has room for one, which is due if a
# cap is near, or in any case since the conversation has had one.
NoticeAsk = Literal["unknown", "if_near", "again"]


class HoldRequest(Struct, omit_defaults=True):
    """The hold is `base`, plus `steps` for each output token, millisecond and answer byte that is granted."""

    id: str
    handoff_id: str
    proof: KeyProof
    provider: str
    model: str
    # For each model that the request names, the names by which an account can allow it.
    models: list[list[str]]
    features: Sequence[str]
    base: Amounts
    steps: Amounts
    output: OutputAsk
    lease_ms: int
    client_limit: bool = False
    can_tighten: bool = False
    # Given once the bound is as tight as it can be made.
    forecast: Forecast | None = None
    # The same, once it is as tight as it is made for caps that are only observed.
    recounted: Forecast | None = None
    # The route's name, if it has no price.
    unpriced: str | None = None
    is_fallback: bool = False
    # The batch of one that it becomes, if it runs in the background.
    batch: str | None = None
    # The account that owns the response which this call continues, as of a journal entry.
    continues: str | None = None
    continues_since: int = 0
    # The accounts that this process's calls have long been waiting on, each with its cap.
    queued: Mapping[str, str] | None = None
    # What loops are found by (see dialects/repeats.py).
    tool_repeats: int = 0
    fingerprint: int | None = None
    user: str | None = None
    # Its own labels, as a JSON object.
    tags: str | None = None
    notice: NoticeAsk | None = None
    # Whether the account's `near_cap_model` could take the call.
    may_switch: bool = False
    task: str | None = None
    task_header: str | None = None
    task_budget: int | None = None
    task_kind: str | None = None
    run_id: str | None = None
    wrap_up: bool = False


class Grants(NamedTuple):
    """Time and bytes are zero where nothing limits them."""

    output_tokens: int
    time_ms: int
    answer_bytes: int


class Notice(Struct):
    """What to tell the model of the limit that will stop it first."""

    resource: str
    left: int
    # After this one, if there is a rate to go by.
    calls: int | None = None
    wrap_up: bool = False


class Held(Struct):
    account: str
    key: str
    held: Amounts
    grants: Grants
    # Credits available on the path, if anything limits them.
    remaining: int | None = None
    # The handoff that a wrap-up call reports to.
    wraps_up: str | None = None
    # How often it has repeated itself, if that makes a loop.
    loop_repeats: int | None = None
    notice: Notice | None = None
    would_block: tuple[Block, ...] = ()
    # If its account is observed: the least output that it would have gone with.
    least_output: int | None = None
    # Whether a larger call might not fit, so that this one's size is worth remembering.
    is_near_cap: bool = False
    # The tree's last journal entry, when the hold was placed.
    seq: int = 0
    id: str = ""
    tag: str = ""
    provider: str = ""
    model: str = ""


class Tight(Struct):
    """The call would wait, shrink or fail, and may have a lower bound."""

    # False if not even an empty prompt would fit.
    could_fit: bool
    # What it could be given once the calls in flight have ended, where anything limits that.
    credits: int | None = None
    tokens: int | None = None


class Recount:
    """An observed cap would have no room for the call, unless its bound is lower."""


class OtherTaskHeader(Struct):
    """The account names its tasks by another header than the request assumed."""

    header: str | None = None


class TakesNotices(Struct):
    """The account has budget notices, or has had them lately."""

    account: str
    is_on: bool = False


class Cheaper(Struct):
    """The call would be refused, and its account names a model to try first."""

    model: str


@dataclass(slots=True)
class Busy:
    """Calls in flight hold what this one needs."""

    account: str
    cap: str
    error: GatewayError


@dataclass(slots=True)
class OverBudget:
    handoff_id: str
    # Whether the account has its calls wait for the decision, and there is still one to come.
    may_wait: bool
    error: GatewayError


HoldOutcome = Held | Tight | Recount | OtherTaskHeader | TakesNotices | Cheaper | Busy | OverBudget


class Charged(Struct, omit_defaults=True):
    """The journal's record of how a call ended."""

    basis: str
    charged: Amounts
    model: str | None = None
    usage: Mapping[str, int] | None = None
    rates: Mapping[str, str] | None = None
    request_id: str | None = None
    trace_id: str | None = None
    # The ids of the same request's calls before and after it.
    follows: str | None = None
    followed_by: str | None = None


class Remembered(Struct):
    """Text about a conversation, which the tree keeps for a day or until its slot is used again."""

    slot: str
    text: str


class NextTurn(Struct):
    """For `calls_left`: what a conversation's count and its cache take off the hold of its next call."""

    # In nanos and in tokens.
    slack: tuple[int, int]
    cache_saving: int
    # In Unix milliseconds.
    cached_until: int
    # Whether this call read nothing from the cache, and so cost more than the next will.
    was_uncached: bool


class Told(Struct, omit_defaults=True):
    """The notices to put back on later turns, as text under the names that they will be looked for by."""

    by_digest: tuple[str, str] | None = None
    by_signature: Mapping[str, str] | None = None


class Need(Struct):
    """In nanos: the least hold that fits an observed call's answer, and what its bytes would add."""

    # By the provider's count of the prompt.
    least: int
    slack: int
    is_next_turn: bool


class Settlement(Struct, omit_defaults=True):
    id: str
    entry: Charged
    # The grant that ran out ("output", "time" or "bytes"), and an id for the handoff that this may open.
    cut_by: str | None = None
    handoff_id: str | None = None
    # What a wrap-up call said.
    note: str | None = None
    conversation: Remembered | None = None
    next_turn: NextTurn | None = None
    told: Told | None = None
    need: Need | None = None
