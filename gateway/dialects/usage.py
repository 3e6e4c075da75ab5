"""Reading the usage that providers report. A count that makes no sense is read as missing."""

import math
from decimal import Decimal
from typing import Any

from gateway.dialects.request import Json
from gateway.pricing.config import TOKENS_MAX
from gateway.pricing.rates import Usage, to_units

# No single call costs this many credits.
_COST_MAX = 100_000
_XAI_TICKS_PER_CREDIT = 10**10
_NOTHING: Json = {}
_INPUT_DETAILS = (
    ("cached_tokens", "cache_read_tokens"),
    ("cache_write_tokens", "cache_write_tokens"),
    ("audio_tokens", "input_audio_tokens"),
    ("image_tokens", "input_image_tokens"),
)
_OUTPUT_DETAILS = (
    ("reasoning_tokens", "reasoning_tokens"),
    ("audio_tokens", "output_audio_tokens"),
    ("image_tokens", "output_image_tokens"),
)
# Mistral's older `num_cached_tokens` is left out: it isn't known to earn the cached rate.
_CACHED_ELSEWHERE = ("prompt_cache_hit_tokens", "cached_tokens")


def count(value: Any) -> int:
    if type(value) is int:
        return value if 0 <= value <= TOKENS_MAX else 0
    return math.ceil(value) if type(value) is float and 0 <= value <= TOKENS_MAX else 0


def section(data: Json, field: str) -> Json:
    value = data.get(field)
    return value if type(value) is dict else _NOTHING


def objects(data: Json, field: str) -> list[Json]:
    value = data.get(field)
    return [each for each in value if type(each) is dict] if type(value) is list else []


def openai_usage(reported: Json, input_name: str, output_name: str) -> Usage:
    """Chat calls the two sides `prompt_tokens` and `completion_tokens`; Responses, input and output."""
    get = reported.get
    inputs, stated = count(get(input_name)), count(get(output_name))
    # Gemini and xAI count reasoning only in the total.
    outputs = max(stated, count(get("total_tokens")) - inputs) if inputs else stated
    usage = {"input_tokens": inputs, "output_tokens": outputs}
    if len(reported) <= 3 and outputs == stated and "total_tokens" in reported:
        return usage
    for side, names in ((input_name, _INPUT_DETAILS), (output_name, _OUTPUT_DETAILS)):
        details = section(reported, side + "_details")
        for theirs, ours in names:
            if (value := details.get(theirs)) and (tokens := count(value)):
                usage[ours] = tokens
    if "cache_write_tokens" in usage:
        lifetimes = section(section(reported, input_name + "_details"), "cache_write_tokens_details")
        if tokens := count(lifetimes.get("ttl_12h_tokens")):
            usage["cache_write_1h_tokens"] = tokens
    for theirs in _CACHED_ELSEWHERE:
        if theirs in reported and (tokens := count(reported[theirs])):
            usage.setdefault("cache_read_tokens", tokens)
    if usage.get("cache_read_tokens", 0) > inputs:
        del usage["cache_read_tokens"]
    if outputs > stated > 0:
        usage.setdefault("reasoning_tokens", outputs - stated)
    if searches := count(section(reported, "server_tool_use_details").get("web_search_requests")):
        usage["web_searches"] = searches
    return usage


def anthropic_usage(reported: Json) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    sides = [reported.get(f"{name}input_tokens") for name in ("", "cache_read_", "cache_creation_")]
    fresh, read, written = map(count, sides)
    lifetimes = section(reported, "cache_creation")
    for_an_hour = count(lifetimes.get("ephemeral_1h_input_tokens"))
    written = max(written, for_an_hour + count(lifetimes.get("ephemeral_5m_input_tokens")))
    output = count(reported.get("output_tokens"))
    if sides[0] is None or any(side and not count(side) for side in sides):
        return {"input_tokens": 0, "output_tokens": output}
    subsets = {
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": for_an_hour,
        "reasoning_tokens": count(section(reported, "output_tokens_details").get("thinking_tokens")),
        "web_searches": count(section(reported, "server_tool_use").get("web_search_requests")),
    }
    totals = {"input_tokens": fresh + read + written, "output_tokens": output}
    return totals | {name: tokens for name, tokens in subsets.items() if tokens}


def reported_cost(reported: Json) -> int:
    """The provider's own figure for the call, in the units of a rate; 0 if it gives none."""
    ticks = _money(reported.get("cost_in_usd_ticks"), _XAI_TICKS_PER_CREDIT)
    cost = _money(reported.get("cost")) or ticks
    if reported.get("is_byok") is True:
        # With the customer's own key, `cost` is only OpenRouter's fee.
        upstream = _money(section(reported, "cost_details").get("upstream_inference_cost"))
        cost = cost + upstream if upstream else upstream
    return to_units(cost)


def _money(value: Any, per_credit: int = 1) -> Decimal:
    if type(value) not in (int, float) or not 0 < value <= _COST_MAX * per_credit:
        return Decimal(0)
    return Decimal(str(value)) / per_credit
