"""From the model that a request names to the priced routes that can serve it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from genai_prices.types import ModelInfo

from gateway.errors import GatewayError, quoted
from gateway.pricing.allowances import OTHER, Allowance, allowances_from
from gateway.pricing.cards import Card
from gateway.pricing.catalogue import Catalogue
from gateway.pricing.config import ModelsConfig, PriceConfig
from gateway.pricing.families import UNKNOWN, Family, family_of
from gateway.pricing.kinds import KINDS
from gateway.pricing.providers import Provider
from gateway.pricing.rates import TOOL_FEES

MODEL_CHARS_MAX = 256
# Callers choose model names, so what is remembered about them is bounded.
ROUTES_CACHED_MAX = 4_096
# OpenRouter's suffixes that choose a host or add a search, and leave the model as it is.
_ROUTING_SUFFIXES = (":online", ":nitro", ":floor", ":exacto")
_LIMITS = {"context_window", "max_output_tokens", "image_tokens", "reasoning"}


@dataclass(frozen=True, slots=True)
class _Pricing:
    """What the catalogue and the config say of one model."""

    info: ModelInfo | None
    given: dict[str, Any]
    family: Family
    source: str


class Route:
    """One model at one provider, with its prices and limits."""

    def __init__(self, router: "Router", provider: Provider, model: str, pricing: _Pricing) -> None:
        self._router = router
        self.provider = provider
        self.model = model
        self.name = f"{provider.name}/{model}"
        deployed = provider.config.deployments.get(model)
        self.names = (self.name, model, *((f"{provider.name}/{deployed}", deployed) if deployed else ()))
        self.source = pricing.source
        self._configured = pricing.source.startswith("config")
        self.family = family = _with_limits(pricing, model)
        habits, hidden = provider.habits, provider.config.hidden_prompt_tokens
        self.limit_field = habits.limit_field or family.limit_field
        self.hidden_prompt_tokens = (
            max(habits.hidden_prompt_tokens, family.hidden_prompt_tokens) if hidden is None else hidden
        )
        self.tool_prompt_tokens = max(habits.tool_prompt_tokens, family.tool_prompt_tokens)
        self.card = Card(
            pricing.info,
            {name: price for name, price in pricing.given.items() if name not in _LIMITS},
            default_fees={fee: self.allowance(feature).credits for _, fee, feature in TOOL_FEES},
            discount=provider.config.discount,
            claude=provider.kind == "anthropic" or "claude" in model.lower(),
        )

    def __repr__(self) -> str:
        return f"Route({self.name!r})"

    def url(self, path: str) -> str:
        return self.provider.url(path, self.model)

    def allowance(self, feature: str) -> Allowance:
        return self._router.allowances.get(feature, OTHER)

    def sibling(self, model: str) -> "Route":
        """Another model at the same provider, which a request names."""
        route = self._router.route(self.provider, model) if _is_a_name(model) else None
        if route is None:
            raise unpriced(self.provider.name, model)
        return route

    def served_as(self, model: str) -> "Route":
        """The route whose prices apply when the answer names `model`. A configured price always stands."""
        if model == self.model or self._configured or not _is_a_name(model):
            return self
        served = self._router.route(self.provider, model)
        return served if served and served.card.prices_output == self.card.prices_output else self

    def describe(self) -> dict[str, Any]:
        card, family = self.card, self.family
        return {
            "route": self.name,
            "provider": self.provider.name,
            "kind": self.provider.kind,
            "model": self.model,
            "source": self.source,
            "rates": dict(card.rates().shown(tool_fees=False)),
            "fees": {k: v for k, v in card.rates().shown(tool_fees=True).items() if k.startswith("per_")},
            "tiers": {
                tier: dict(card.rates(0, tier).shown(tool_fees=False))
                for tier in sorted(card.tiers - {"default"})
            },
            "long_context": {
                str(start): dict(card.rates(start + 1).shown(tool_fees=False)) for start in card.thresholds
            },
            "discount": str(self.provider.config.discount),
            "context_window": family.context_window,
            "max_output_tokens": family.max_output_tokens if card.prices_output else None,
            "image_tokens": family.image_tokens,
            "reasoning": family.reasoning,
            "open_ended": family.feature,
        }


class Router:
    """Built from one config and one catalogue, and never changed."""

    def __init__(self, config: ModelsConfig, catalogue: Catalogue, environ: Mapping[str, str]) -> None:
        self._catalogue = catalogue
        self.allowances = allowances_from(config.allowances)
        self.providers: Mapping[str, Provider] = {
            name: Provider(name, each, catalogue, environ) for name, each in config.providers.items()
        }
        self._providers = _by_lower_case("providers", self.providers)
        self._prices = _by_lower_case("prices", {key: (key, each) for key, each in config.prices.items()})
        self.route = lru_cache(ROUTES_CACHED_MAX)(self._route)
        self._resolved = lru_cache(ROUTES_CACHED_MAX)(self._resolve)
        self._priced = [self._configured(f'prices."{key}"', key, prefixed=True) for key in config.prices]
        self._priced += [
            self._configured(f"providers.{name}.deployments", f"{name}/{deployment}")
            for name, each in config.providers.items()
            for deployment in each.deployments
        ]
        self._listed = {
            name: tuple(self._configured(f"models.{name}.routes", target) for target in alias.routes)
            for name, alias in config.models.items()
        }
        self._aliases = _by_lower_case("models", self._listed)
        self._everything: dict[str, tuple[Route, ...]] | None = None

    def resolve(self, model: str) -> tuple[Route, ...]:
        if not _is_a_name(model):
            message = f"{quoted(model)} is not a model name of 1 to {MODEL_CHARS_MAX} printable characters."
            raise GatewayError("model_not_found", message, param="model")
        return self._resolved(model)

    def listed(self) -> Mapping[str, tuple[Route, ...]]:
        """Aliases, configured models, then each provider's models in the catalogue."""
        if self._everything is None:
            routes = list(self._priced)
            for provider in self.providers.values():
                known = () if provider.config.deployments else self._catalogue.models(provider.catalogue_id)
                for info in known:
                    pricing = _Pricing(info, {}, family_of(info.id), self._catalogue.source)
                    if info.is_match(info.id) and not info.deprecated:
                        routes.append(Route(self, provider, info.id, pricing))
            self._everything = dict(self._listed)
            for route in routes:
                if route.card.prices_input:
                    self._everything.setdefault(route.name, (route,))
        return self._everything

    def _resolve(self, model: str) -> tuple[Route, ...]:
        return self._aliases.get(model.strip().lower()) or (self._find(model.strip()),)

    def _find(self, name: str) -> Route:
        prefix, _, model = name.partition("/")
        named = self._providers.get(prefix.strip().lower()) if model else None
        if named:
            # A name with a provider's prefix never goes to another provider.
            if route := self.route(named, model.strip()):
                return route
            raise unpriced(named.name, model)
        for provider in self.providers.values():
            deployments = provider.config.deployments
            if deployments and name not in deployments and name not in deployments.values():
                continue
            route = self.route(provider, name)
            chosen = deployments or f"{provider.name}/{name}".lower() in self._prices
            if route and (chosen or not self._catalogue.is_borrowed(provider.catalogue_id, name)):
                return route
        for provider in self.providers.values():
            if self._catalogue.resembles(provider.catalogue_id, name):
                raise unpriced(provider.name, name)
        message = (
            f"No alias or price list of a configured provider ({', '.join(self.providers) or 'none'}) has "
            f"the model {quoted(name)}. GET /v1/models lists the models. To add it to the config:\n"
        )
        raise GatewayError("model_not_found", message + _price_lines("PROVIDER", name), param="model")

    def _configured(self, key: str, target: str, *, prefixed: bool = False) -> Route:
        prefix, _, model = target.partition("/")
        has_provider = bool(model) and prefix.strip().lower() in self._providers
        try:
            if has_provider or not prefixed:
                return self._find(target)
        except GatewayError as error:
            if has_provider or not model:
                raise ValueError(f"{key}: {error.message}") from None
        names = ", ".join(self.providers) or "none"
        raise ValueError(f"{key}: {quoted(target)} is not PROVIDER/MODEL for a configured provider ({names})")

    def _route(self, provider: Provider, model: str) -> Route | None:
        deployments = provider.config.deployments
        if model not in deployments:
            model = next((name for name, deployed in deployments.items() if deployed == model), model)
        if entry := self._prices.get(f"{provider.name}/{model}".lower()):
            model = entry[0].partition("/")[2].strip()
        pricing = self._pricing(provider.name, model, ())
        route = Route(self, provider, model, pricing) if pricing else None
        return route if route and route.card.prices_input else None

    def _pricing(self, provider_name: str, model: str, seen: tuple[str, ...]) -> _Pricing | None:
        provider = self._providers.get(provider_name.lower())
        key, entry = self._prices.get(f"{provider_name}/{model}".lower(), ("", None))
        deployed = provider.config.deployments.get(model, model) if provider else model
        if key in seen:
            raise ValueError(f'prices."{key}".like: it leads back to itself')
        if entry and entry.like:
            like_provider, _, like_model = entry.like.partition("/")
            base = self._pricing(like_provider.strip(), like_model.strip(), (*seen, key))
            if base is None:
                raise ValueError(f'prices."{key}".like: no price is known for {quoted(entry.like)}')
        elif deployed != model and f"{provider_name}/{deployed}".lower() in self._prices:
            base = self._pricing(provider_name, deployed, (*seen, key or model))
        else:
            base = self._catalogued(provider, provider_name.lower(), deployed)
        return _overlaid(base, entry, deployed) if entry else base

    def _catalogued(self, provider: Provider | None, name: str, model: str) -> _Pricing | None:
        """`like` may name a provider that isn't configured: a kind, or one of the catalogue's."""
        catalogue_id = provider.catalogue_id if provider else KINDS[name].catalogue if name in KINDS else name
        if catalogue_id == "openrouter":
            for suffix in _ROUTING_SUFFIXES:
                model = model.replace(suffix, "")
        info = self._catalogue.find(catalogue_id, model)
        if info is None:
            return None
        family = family_of(model)
        return _Pricing(info, {}, family_of(info.id) if family is UNKNOWN else family, self._catalogue.source)


def unpriced(provider: str, model: str) -> GatewayError:
    message = (
        f"{quoted(f'{provider}/{model}')} has no price, so its cost can't be held. "
        f"Run `farebox prices update`, or add this to the config:\n{_price_lines(provider, model)}"
    )
    return GatewayError("unpriced_model", message, param="model")


def _price_lines(provider: str, model: str) -> str:
    return (
        f"[prices.{json.dumps(f'{provider}/{model[:MODEL_CHARS_MAX]}')}]\n"
        'input = "…"   # credits per million tokens; or, for both: like = "provider/model"\n'
        'output = "…"'
    )


def _is_a_name(model: str) -> bool:
    return 0 < len(model) <= MODEL_CHARS_MAX and model.isprintable()


def _by_lower_case(section: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, entry in entries.items():
        key = "/".join(part.strip() for part in name.lower().split("/", 1))
        if key in found:
            raise ValueError(f"{section}: {quoted(name)} is given twice, in different letter case")
        found[key] = entry
    return found


def _overlaid(base: _Pricing | None, entry: PriceConfig, model: str) -> _Pricing:
    given = entry.model_dump(exclude_none=True, exclude={"like"})
    source = f"config, like {entry.like}" if entry.like else "config"
    family = family_of(model)
    if base is None:
        return _Pricing(None, given, family, source)
    if not entry.like and not given.keys() - _LIMITS:
        source = base.source
    return _Pricing(base.info, base.given | given, base.family if family is UNKNOWN else family, source)


def _with_limits(pricing: _Pricing, model: str) -> Family:
    """The family's limits under the catalogue's context window and the config's figures."""
    family, given = pricing.family, pricing.given
    if pricing.info and pricing.info.context_window:
        family = replace(family, context_window=pricing.info.context_window)
    if ":online" in model.lower():
        family = replace(family, feature="web_search")
    if "@preset/" in model.lower():
        family = replace(family, feature="preset")
    if "max_output_tokens" in given:
        family = replace(family, maximum_known=True)
    if "image_tokens" in given:
        family = replace(family, low_detail_tokens=None)
    return replace(family, **{name: given[name] for name in _LIMITS & given.keys()})
