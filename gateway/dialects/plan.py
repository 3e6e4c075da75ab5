"""One request on one route: the most that it can cost, and exactly what is forwarded."""

import math
from typing import TYPE_CHECKING, Any

import orjson

from gateway.amounts import AMOUNT_MAX, NANOS_PER_CREDIT, ceil_div, format_credits, parse_decimal
from gateway.dialects.content import unbounded
from gateway.dialects.demand import Demand
from gateway.dialects.request import Request, dump, invalid, typed
from gateway.errors import GatewayError
from gateway.pricing.config import TOKENS_MAX
from gateway.pricing.rates import TOOL_FEES, UNITS_PER_NANO, Ceiling, to_units
from gateway.pricing.routes import Route
from gateway.pricing.tokens import TokenCounter

if TYPE_CHECKING:
    from gateway.dialects.base import Dialect
    from gateway.dialects.meter import Meter

# The least that is worth forwarding: below this an answer is cut before it says anything.
MINIMUM_TOKENS = 128
MINIMUM_REASONING_TOKENS = 2_048
# Clients write 2**31 - 1 for "no limit". No model comes near this.
LIMIT_MAX = 10_000_000
# Providers call their own counts estimates, and the catalogue rounds context windows down.
MARGIN_PERCENT = 5
MARGIN_TOKENS = 16
# A reseller's hosts charge different prices. This multiple of the listed one is held, and sent as a ceiling.
RESELLER_HEADROOM = 2
# Counting walks every value in Python, so a larger body keeps its cheap bound.
COUNTED_VALUES_MAX = 500_000


class Plan:
    """The hold for an output limit L is base + L × step, in nanos and in tokens."""

    base_nanos: int
    base_tokens: int
    step_nanos: int
    step_tokens: int
    # The most that the provider may generate beyond L × `step_tokens`.
    added_output_tokens: int

    def __init__(
        self, dialect: "Dialect", request: Request, demand: Demand, kept_features: dict[str, int | None]
    ) -> None:
        route = demand.route
        self._dialect = dialect
        self._request = request
        self.demand = demand
        self.route = route
        self.open_ended = tuple(demand.features)
        # What a call that continues this one inherits, and must be planned with.
        self.is_stored = demand.is_stored
        self.kept_features = kept_features
        self.other_models: tuple[Route, ...] = demand.other_models
        self.client_limit = demand.client_limit
        self.reasoning = demand.reasoning or route.family.reasoning
        self.can_ask = (
            dialect.count_path is not None
            and route.provider.habits.counts == dialect.api
            and not demand.changeable
        )
        tool_prompt = route.tool_prompt_tokens if demand.has_tools else 0
        self._added_tokens = (route.hidden_prompt_tokens + tool_prompt) * demand.prompts + demand.added_tokens
        text_bytes = len(request.settled) - demand.opaque_bytes
        self.input_tokens = text_bytes + self._added_tokens
        self._set_limits(text_bytes)
        if demand.reference:
            window = demand.context_window or route.family.context_window
            if window is None:
                raise unbounded(demand)
            # Some models bill an image as more tokens than it takes up, so images stay on top.
            self.input_tokens = max(text_bytes, _with_margin(window) * demand.prompts) + self._added_tokens
        ceiling = self._price()
        if route.provider.habits.resells:
            self._limit_host_price(ceiling)
        self._head = dump(demand.fields)[:-1]
        if max(self.base_nanos, self.step_nanos * self.minimum, self.base_tokens) > AMOUNT_MAX // 2:
            raise GatewayError("invalid_request", "This request could cost more than any budget can hold.")

    @property
    def maximum(self) -> int:
        """The most that the gateway may choose. A client's own limit may be more, and goes as it is."""
        family = self.route.family
        return max(family.max_output_tokens, self.minimum) if family.maximum_known else LIMIT_MAX

    def limit_sent(self, limit: int) -> int:
        return limit if limit == self.client_limit else min(limit, self.maximum)

    def body(self, limit: int) -> bytes:
        head, settled = self._head, self._request.settled
        if self.demand.takes_limit:
            head += b',"%s":%d' % (self.demand.limit_field.encode(), self.limit_sent(limit))
        return b"".join((head, b"," if len(settled) > 2 else b"", memoryview(settled)[1:]))

    def meter(self, limit: int, *, keep_text: bool = False) -> "Meter":
        return self._dialect.meter_class(self, self.limit_sent(limit), keep_text)

    def kept_tokens(self, used_tokens: int) -> int | None:
        """The size of the stored conversation, if this call's usage shows all of it."""
        return None if self.demand.hides_history else used_tokens

    def can_count(self, counter: TokenCounter) -> bool:
        return not self.demand.reference and counter.has(self.route.family.encoding)

    def count(self, counter: TokenCounter) -> int | None:
        """Counts every key and value, which is more than any template writes of them. Blocks."""
        encoding = self.route.family.encoding
        if encoding is None or not self.can_count(counter):
            return None
        texts: list[str] = []
        waiting: list[Any] = [v for k, v in self._request.data.items() if k not in self._dialect.rewritten]
        for _ in range(COUNTED_VALUES_MAX):
            if not waiting:
                return counter.count(encoding, "\n".join(texts)) + len(texts) + self._added_tokens
            value = waiting.pop()
            if id(value) in self.demand.opaque:
                continue
            if type(value) is dict:
                texts += value
                waiting += value.values()
            elif type(value) is list and value:
                waiting += value
            else:
                texts.append(str(value))
        return None

    def count_request(self) -> bytes:
        counted = self._dialect.counted_fields
        fields = {key: value for key, value in self._request.data.items() if key in counted}
        return dump(fields | {"model": self.route.model})

    def read_count(self, answer: bytes) -> int | None:
        try:
            tokens = orjson.loads(answer)["input_tokens"]
        except (ValueError, TypeError, KeyError):
            return None
        if type(tokens) is not int or not 0 < tokens <= TOKENS_MAX:
            return None
        # The provider wasn't shown these, and a field newer than this code may add to the prompt.
        shown = self._dialect.counted_fields | self._dialect.rewritten
        unseen = [value for key, value in self._request.data.items() if key not in shown]
        return tokens + len(dump(unseen)) + self.demand.linked_tokens

    def tighten(self, input_tokens: int) -> None:
        """A shorter prompt may also leave the long-context rates, which lowers `step_nanos`."""
        if (bound := _with_margin(input_tokens)) < self.input_tokens:
            earlier = (self.base_nanos, self.step_nanos)
            self.input_tokens = bound
            self._price()
            self.base_nanos, self.step_nanos = map(min, earlier, (self.base_nanos, self.step_nanos))

    def _set_limits(self, text_bytes: int) -> None:
        demand, family = self.demand, self.route.family
        if not demand.takes_limit:
            self.wanted = self.minimum = 0
            return
        if demand.client_limit is not None:
            wanted = min(demand.client_limit, LIMIT_MAX)
        else:
            wanted = demand.default_limit or family.max_output_tokens
            if window := family.context_window:
                wanted = min(wanted, _room(window, self.input_tokens, text_bytes))
            wanted = min(max(wanted, demand.least_limit), LIMIT_MAX)
        useful = MINIMUM_REASONING_TOKENS if self.reasoning else MINIMUM_TOKENS
        self.wanted = wanted
        self.minimum = min(wanted, max(useful, demand.least_limit))

    def _price(self) -> Ceiling:
        demand, route = self.demand, self.route
        # Some servers bill the prompt once for each candidate; the large providers don't.
        input_tokens = self.input_tokens * (1 if route.provider.habits.literal else demand.candidates)
        output_tokens = demand.added_output_tokens * demand.candidates
        step_tokens = demand.candidates * demand.prompts if demand.takes_limit else 0
        passes, fees = 1, 0
        for feature, limit in demand.features.items():
            allowance = route.allowance(feature)
            uses = allowance.uses if limit is None else limit
            # After each use the model reads the whole prompt again. An advisor reads it as well.
            rereads = uses * (2 if feature == "advisor" else 0 if feature == "unlimited_reasoning" else 1)
            passes += rereads
            input_tokens += rereads * self.input_tokens + uses * allowance.input_tokens
            output_tokens += uses * allowance.output_tokens * demand.candidates
            listed = (route.card.rates().of[fee] for _, fee, name in TOOL_FEES if name == feature)
            fees += uses * max([to_units(allowance.credits), *listed])
            step_tokens *= 1 + uses if feature == "fallbacks" else 1
        terms = (input_tokens, demand.tier, demand.us_only, demand.cache_write, demand.media)
        ceiling = route.card.ceiling(*terms)
        for other in demand.other_models:
            ceiling = Ceiling(*map(max, ceiling, other.card.ceiling(*terms)))
        if route.provider.habits.resells:
            ceiling = Ceiling(*(rate * RESELLER_HEADROOM for rate in ceiling))
        base = input_tokens * ceiling.input + output_tokens * ceiling.output + passes * ceiling.request + fees
        self.base_nanos = ceil_div(base, UNITS_PER_NANO)
        self.base_tokens = input_tokens + output_tokens
        self.step_nanos = ceil_div(step_tokens * ceiling.output, UNITS_PER_NANO)
        self.step_tokens = step_tokens
        self.added_output_tokens = output_tokens
        return ceiling

    def _limit_host_price(self, ceiling: Ceiling) -> None:
        """Have OpenRouter pass over any host that charges more than was held."""
        routing = typed(self._request.data, "provider", dict) or {}
        prices = dict(typed(routing, "max_price", dict) or {})
        for name, rate in (("prompt", ceiling.input), ("completion", ceiling.output)):
            held = math.ceil(rate / self.route.card.share)
            if prices.get(name) is not None:
                try:
                    held = min(held, int(parse_decimal(prices[name]) * NANOS_PER_CREDIT))
                except ValueError:
                    raise invalid("max_price", "must hold prices") from None
            # A rate's unit is also a nano per million tokens.
            prices[name] = format_credits(held)
        self.demand.fields["provider"] = routing | {"max_price": prices}


def _with_margin(tokens: int) -> int:
    return ceil_div(tokens * (100 + MARGIN_PERCENT), 100) + MARGIN_TOKENS


def _room(window: int, input_bound: int, text_bytes: int) -> int:
    """The output that fits beside the prompt: many providers reject a limit that doesn't."""
    if input_bound <= window // 2:
        return window - input_bound
    # The bound is now too loose to go by, so take text at three bytes a token. No money rests on this.
    likely = input_bound - text_bytes + text_bytes // 3
    return max(min(window // 2, window - likely), min(window // 8, 4_096), 1)
