"""A model's rate card: the catalogue's prices under the config's, by period, tier and context length."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.types import ModelInfo, TieredPrices

from gateway.pricing.catalogue import all_prices
from gateway.pricing.rates import Ceiling, Rates

_CATALOGUE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "input_audio": "input_audio_mtok",
    "cache_audio_read": "cache_audio_read_mtok",
    "input_image": "input_image_mtok",
    "output_audio": "output_audio_mtok",
    "output_image": "output_image_mtok",
    "reasoning": "output_reasoning_mtok",
    "per_request": "requests_kcount",
    "per_web_search": "web_searches_kcount",
    "per_file_search": "storage_searches_kcount",
}
_CACHE_CLASSES = ("cache_read", "cache_write", "cache_write_1h")
# Anthropic's published multiples. The catalogue lacks the first, and a config entry may leave out the rest.
_US_ONLY_MULTIPLE = Decimal("1.1")
_CLAUDE_WRITE_MULTIPLES = {"cache_write": Decimal("1.25"), "cache_write_1h": Decimal(2)}
# Prices change on the minute at most, so rates are worked out again that often.
_PERIOD_SECONDS = 60
# A call may be billed at the price of the moment it ends, so its hold looks this far ahead.
_CALL_SECONDS = 3_600

ANY_TIER = "*"


def listed_prices(info: ModelInfo, when: float, tier: str = "", input_tokens: int = 0) -> dict[str, Decimal]:
    context = {"service_tier": tier, "speed": tier} if tier else None
    listed = vars(info.get_prices(datetime.fromtimestamp(when, UTC), context))
    prices = {}
    for name, key in _CATALOGUE_KEYS.items():
        price = listed.get(key)
        if isinstance(price, TieredPrices):
            price = next((t.price for t in reversed(price.tiers) if input_tokens > t.start), price.base)
        if price is not None:
            prices[name] = price / 1000 if key.endswith("_kcount") else price
    # The catalogue writes "free" and "unknown" alike, as no price at all.
    if not prices and info.id.endswith(":free"):
        return {"input": Decimal(0), "output": Decimal(0)}
    return prices


class Card:
    def __init__(
        self,
        info: ModelInfo | None,
        given: Mapping[str, Decimal],
        *,
        default_fees: Mapping[str, Decimal],
        discount: Decimal,
        claude: bool,
    ) -> None:
        self._info = info
        self._given = given
        self._default_fees = default_fees
        self._claude = claude
        self.share = 1 - discount
        variants = (info.price_variants or ()) if info else ()
        self.tiers = {v.when[key] for v in variants for key in ("service_tier", "speed") if key in v.when}
        # OpenAI reports "fast" as "priority", and some models are listed under the first name alone.
        fast = any(variant.when.get("service_tier") == "fast" for variant in variants)
        self._listed_as = {"priority": "fast"} if fast and "priority" not in self.tiers else {}
        self.tiers |= self._listed_as.keys()
        self.thresholds = _thresholds(info) if info else []
        self._expires = 0.0
        self._rates: dict[tuple[str, int, bool], Rates] = {}
        self._ceilings: dict[tuple[str, int, bool, str, bool], Ceiling] = {}
        standard = self._prices(time.time(), "", 0)
        self.prices_input = "input" in standard
        self.prices_output = "output" in standard
        self.prices_long_cache = "cache_write_1h" in standard

    def rates(self, input_tokens: int = 0, tier: str = "", us_only: bool = False) -> Rates:
        """The rates that apply now."""
        now = self._now()
        key = (tier if tier in self.tiers else "", bisect_left(self.thresholds, input_tokens), us_only)
        rates = self._rates.get(key)
        if rates is None:
            rates = self._rates[key] = self._work_out(now, *key)
        return rates

    def ceiling(self, input_tokens: int, tier: str, us_only: bool, cache_write: str, media: bool) -> Ceiling:
        """The dearest rates for a call of at most this size that starts now and asks for this tier."""
        now = self._now()
        band = bisect_left(self.thresholds, input_tokens)
        key = (tier if tier in self.tiers or not tier else ANY_TIER, band, us_only, cache_write, media)
        ceiling = self._ceilings.get(key)
        if ceiling is None:
            # A provider may serve any request at the standard tier, and reports "fast" as "priority".
            tiers = self.tiers if key[0] == ANY_TIER else {tier, "priority" if tier == "fast" else ""}
            options = [
                self._work_out(when, each, shorter, us_only).ceiling(cache_write, media)
                for when in (now, now + _CALL_SECONDS)
                for each in {"", *tiers}
                for shorter in range(band + 1)
            ]
            ceiling = self._ceilings[key] = Ceiling(*map(max, zip(*options, strict=True)))
        return ceiling

    def _now(self) -> float:
        now = time.time()
        if not self._expires - _PERIOD_SECONDS <= now < self._expires:
            self._expires = (now // _PERIOD_SECONDS + 1) * _PERIOD_SECONDS
            self._rates.clear()
            self._ceilings.clear()
        return now

    def _work_out(self, when: float, tier: str, band: int, us_only: bool) -> Rates:
        prices = self._prices(when, tier, self.thresholds[band - 1] + 1 if band else 0)
        token_share = self.share * _US_ONLY_MULTIPLE if us_only else self.share
        return Rates(
            {
                name: price * (self.share if name.startswith("per_") else token_share)
                for name, price in prices.items()
            }
        )

    def _prices(self, when: float, tier: str, input_tokens: int) -> dict[str, Decimal]:
        tier = self._listed_as.get(tier, tier)
        listed = listed_prices(self._info, when, tier, input_tokens) if self._info else {}
        prices = {**self._default_fees, **listed}
        if not self._given:
            return prices
        # A configured price replaces the standard one; tiers, long context and caching keep their proportion.
        standard = listed_prices(self._info, when) if self._info else {}
        for name, price in self._given.items():
            follows = "input" if name in _CACHE_CLASSES and name not in standard else name
            prices[name] = price * listed[follows] / standard[follows] if standard.get(follows) else price
        for name in _CACHE_CLASSES:
            if "input" not in self._given or name in self._given:
                continue
            if name in listed and standard.get("input"):
                prices[name] = listed[name] * self._given["input"] / standard["input"]
            elif self._claude and name in _CLAUDE_WRITE_MULTIPLES:
                prices[name] = prices["input"] * _CLAUDE_WRITE_MULTIPLES[name]
        return prices


def _thresholds(info: ModelInfo) -> list[int]:
    """The input sizes above which some price steps."""
    stepped = (price for price in all_prices(info) if isinstance(price, TieredPrices))
    return sorted({tier.start for price in stepped for tier in price.tiers})
