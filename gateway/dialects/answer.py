"""What has been learned from a provider's answer, and the charge that follows from it."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gateway.amounts import AMOUNT_MAX, ceil_div
from gateway.dialects.bound import Bound
from gateway.dialects.usage import reported_cost
from gateway.pricing.rates import TOOL_FEES, UNITS_PER_NANO, Usage
from gateway.providers.route import MODEL_CHARS_MAX, Route

KEPT_TEXT_CHARS = 8_000
# No language averages more than this over a whole answer.
TOKEN_BYTES_MAX = 16
# Stop tokens and the frame of a tool call are billed but never shown.
_UNSHOWN_TOKENS = 16
_TOOL_COUNTS = frozenset(uses for uses, _, _ in TOOL_FEES)


class Charge(Struct):
    nanos: int
    tokens: int
    model: str
    usage: dict[str, int]
    rates: Mapping[str, str]


class Outcome(Struct):
    basis: str
    charge: Charge | None
    failed: bool
    reported: bool
    truncated: bool
    response_id: str | None
    text: str


class Answer:
    """A dialect's meter fills this in. The defaults live on the class."""

    model = ""
    tier = ""
    us_only: bool | None = None
    response_id: str | None = None
    usage: Usage | None = None
    # False while the usage is a running total.
    usage_final = False
    cost = 0
    # Model calls that the totals leave out, each with the model that it named.
    further: tuple[tuple[str, Usage], ...] = ()
    # What another model did as a hosted tool.
    tool_usage: tuple[Route, Usage] | None = None
    began = False
    complete = False
    error = False
    truncated = False
    # What was seen of the output: its pieces, those of one letter, their bytes, and what kinds it had.
    pieces = 0
    letters = 0
    output_bytes = 0
    tool_calls = 0
    saw_reasoning = False
    uncountable = False
    text = ""

    def __init__(self, bound: Bound, keep_text: bool) -> None:
        self._bound = bound
        self._keep_text = keep_text

    def note_model(self, model: Any, tier: Any = None) -> None:
        if type(model) is str and 0 < len(model) <= MODEL_CHARS_MAX and model.isprintable():
            self.model = model
        if type(tier) is str and tier != "auto":
            self.tier = tier

    def note_usage(self, usage: Usage, reported: dict[str, Any], *, final: bool) -> None:
        """Reports are running totals, so a later one never takes back what an earlier one counted."""
        if earlier := self.usage:
            if usage["input_tokens"] == 0 or usage["output_tokens"] < earlier["output_tokens"]:
                usage = earlier | {"output_tokens": max(usage["output_tokens"], earlier["output_tokens"])}
            elif usage["input_tokens"] < earlier["input_tokens"]:
                usage["input_tokens"] = earlier["input_tokens"]
        self.usage = usage
        self.usage_final = final
        if "inference_geo" in reported:
            self.us_only = reported["inference_geo"] == "us"
        if self._bound.route.provider.traits.reports_cost:
            self.cost = max(self.cost, reported_cost(reported))

    def note_output(self, piece: Any, *, visible: bool = False) -> None:
        if type(piece) is str and piece:
            self.pieces += 1
            self.letters += len(piece) == 1
            self.output_bytes += len(piece) if piece.isascii() else len(piece.encode())
            if visible and self._keep_text and len(self.text) < KEPT_TEXT_CHARS:
                self.text += piece[: KEPT_TEXT_CHARS - len(self.text)]

    def most_output_tokens(self) -> int:
        return self.output_bytes + (self.tool_calls + bool(self.pieces)) * _UNSHOWN_TOKENS

    def least_output_tokens(self) -> int:
        """A piece is usually a token or more, though some servers stream letter by letter."""
        return max(self.pieces - self.letters + self.letters // 6, self.output_bytes // TOKEN_BYTES_MAX)

    def charge(self, usage: Usage) -> Charge:
        bound = self._bound
        model = self.model or bound.route.model
        # An answer that names no tier was served at the one that it asked for.
        tier = (self.tier or bound.needs.fields.get("service_tier") or "").lower()
        us_only = bound.needs.surely_us_only if self.us_only is None else self.us_only
        card = self._route(model).card
        if bound.route.family.feature == "web_search" and "web_searches" not in usage:
            # A search model's search leaves no trace in its usage.
            usage = usage | {"web_searches": 1}
        rates = card.rates(bound.longest_pass(usage["input_tokens"]), tier, us_only)
        cost = rates.cost(usage)
        for named, more in self.further:
            cost += self._route(named or model).card.rates(more["input_tokens"], tier, us_only).cost(more)
            usage = _sum(usage, more)
        if self.tool_usage:
            tool, more = self.tool_usage
            cost += tool.card.rates().cost(more)
            usage = _sum(usage, more)
        if self.cost:
            cost = math.ceil(self.cost * card.share)
        return Charge(
            min(ceil_div(cost, UNITS_PER_NANO), AMOUNT_MAX),
            usage["input_tokens"] + usage["output_tokens"],
            model,
            usage,
            rates.shown(tool_fees=len(usage) > 2 and not _TOOL_COUNTS.isdisjoint(usage)),
        )

    def _route(self, model: str) -> Route:
        bound = self._bound
        if not bound.needs.other_models:
            return bound.route.served_as(model)
        # An answer may add a date to the name that the request gave.
        named = [route for route in (bound.route, *bound.needs.other_models) if model.startswith(route.model)]
        return max(named, key=lambda route: len(route.model), default=bound.route).served_as(model)


def _sum(usage: Usage, more: Usage) -> Usage:
    return {name: usage.get(name, 0) + more.get(name, 0) for name in usage | more}
