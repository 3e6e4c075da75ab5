"""The genai-prices catalogue: the bundled list, or one that `farebox prices update` saved."""

import re
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import orjson
from genai_prices import types
from genai_prices.units import UnitRegistry
from genai_prices.update_prices import DEFAULT_UPDATE_URL

CATALOGUE_URL: str = DEFAULT_UPDATE_URL
# The list is about 2 MB today.
CATALOGUE_BYTES_MAX = 64 * 1024 * 1024


class Catalogue:
    def __init__(self, providers: Sequence[types.Provider], source: str) -> None:
        self.source = source
        self._providers = list(providers)
        self._by_id = {provider.id: provider for provider in providers}

    def has_provider(self, provider_id: str) -> bool:
        return provider_id in self._by_id

    def provider_at(self, url: str) -> str | None:
        return next((each.id for each in self._providers if re.match(each.api_pattern, url)), None)

    def find(self, provider_id: str | None, model: str) -> types.ModelInfo | None:
        provider = self._by_id.get(provider_id or "")
        return provider.find_model(model, all_providers=self._providers) if provider else None

    def is_borrowed(self, provider_id: str | None, model: str) -> bool:
        """Clouds' lists borrow other makers' models. A bare name reaches only those of OpenAI."""
        provider = self._by_id.get(provider_id or "")
        if provider is None or not provider.fallback_model_providers:
            return False
        lenders = [each for each in self._providers if each.id == "openai"]
        return provider.find_model(model, all_providers=lenders) is None

    def models(self, provider_id: str | None) -> Sequence[types.ModelInfo]:
        provider = self._by_id.get(provider_id or "")
        return provider.models if provider else ()

    def resembles(self, provider_id: str | None, model: str) -> bool:
        """Whether the name is of the sort that this provider gives its models."""
        provider = self._by_id.get(provider_id or "")
        return bool(provider and provider.model_match and provider.model_match.is_match(model.lower()))


def load_catalogue(path: Path | None) -> Catalogue:
    if path is None or not path.exists():
        # Imported here: it is large, and a saved list replaces it.
        from genai_prices.data import providers

        return Catalogue(providers, "bundled catalogue")
    try:
        return Catalogue(_read(path.read_bytes()), "updated catalogue")
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}. Run `farebox prices update`, or delete the file.") from error


def check_catalogue(data: bytes) -> int:
    """The number of models in a downloaded list. ValueError if it isn't fit to replace the old one."""
    return sum(len(provider.models) for provider in _read(data))


def _read(data: bytes) -> list[types.Provider]:
    if len(data) > CATALOGUE_BYTES_MAX:
        raise ValueError(f"the price list is over {CATALOGUE_BYTES_MAX:,} bytes")
    try:
        listed = orjson.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"the price list is not JSON: {error}") from error
    try:
        registry = None
        if isinstance(listed, dict):
            registry, listed = UnitRegistry(listed["units"]), listed["providers"]
        # The library reads a list only as part of its own download, so this is its private reader.
        # It warns of usage extractors, which aren't used here.
        with warnings.catch_warnings(action="ignore"):
            providers = types._providers_from_raw(listed, registry)
        for provider in providers:
            _check(provider)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        AssertionError,
        RuntimeError,
        re.error,
    ) as error:
        fault = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise ValueError(f"the price list is not a valid genai-prices list ({fault})") from error
    if not any(provider.models for provider in providers):
        raise ValueError("the price list has no models")
    return providers


def _check(provider: types.Provider) -> None:
    re.compile(provider.api_pattern)
    for model in provider.models:
        model.is_match("")  # compiles its patterns
        if model.prices == [] or not all(price.is_finite() and price >= 0 for price in _figures(model)):
            raise ValueError(f"{provider.id}/{model.id} has a missing or negative price")


def all_prices(model: types.ModelInfo) -> Iterator[Decimal | types.TieredPrices]:
    """Every price of a model, in any period and at any tier."""
    periods = [each.prices for each in model.prices] if isinstance(model.prices, list) else [model.prices]
    for prices in (*periods, *(variant.prices for variant in model.price_variants or ())):
        yield from (price for price in vars(prices).values() if price is not None)


def _figures(model: types.ModelInfo) -> Iterator[Decimal]:
    for price in all_prices(model):
        if isinstance(price, types.TieredPrices):
            yield from (price.base, *(tier.price for tier in price.tiers))
        else:
            yield price
