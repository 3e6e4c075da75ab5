"""What an observed call would have needed to be left, had a cap been near. It sizes suggested caps."""

import copy

from gateway.amounts import ceil_div
from gateway.dialects import Plan, Request, counting
from gateway.dialects.bound import with_margin
from gateway.dialects.conversation import can_follow
from gateway.ledger.call_types import Charged, Need
from gateway.pricing.rates import UNITS_PER_NANO
from gateway.pricing.tokens import TokenCounter


def need_of(plan: Plan, entry: Charged, least_output: int, counter: TokenCounter) -> Need | None:
    if entry.basis != "usage" or not entry.usage:
        return None
    bound, counted = copy.copy(plan.bound), with_margin(entry.usage["input_tokens"])
    bound.tighten(counted)
    is_countable = counting.can_count(plan, counter) or (
        plan.provider_dialect.count_path and counting.can_ask(plan)
    )
    by_bytes = len(plan.request.unchanged_json) - plan.needs.opaque_bytes + bound.added_tokens
    slack_tokens = 0 if is_countable else max(0, by_bytes - counted)
    # The prompt is held at more than it costs, and the whole answer must fit beside that.
    written = ceil_div(entry.usage["output_tokens"] - bound.added_output_tokens, bound.step_tokens or 1)
    return Need(
        bound.base_nanos + max(least_output, written) * bound.step_nanos,
        slack_tokens * bound.ceiling.input // UNITS_PER_NANO,
        is_next_turn=slack_tokens > 0 and can_follow(plan) and _has_earlier_answer(plan.request),
    )


def _has_earlier_answer(request: Request) -> bool:
    """By its bytes, since the parsed copy may be gone."""
    return any(map(request.may_have, ("assistant", "function_call")))
