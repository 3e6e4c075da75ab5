"""What every wire API has in common. A new API is a subclass of Dialect and one of Meter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import orjson
from msgspec import Struct

from gateway.dialects.documents import choose_parser
from gateway.dialects.fields import RULES
from gateway.dialects.meter import Meter
from gateway.dialects.needs import NOT_TOOLS, Needs
from gateway.dialects.request import Json, Request, dump, invalid, load, refuse_other_case, typed, whole
from gateway.dialects.spend_tags import SpendTags
from gateway.errors import GatewayError
from gateway.providers.network import Outgoing
from gateway.providers.route import Route, Unpriced, unmetered

_READ_FIELDS = frozenset(
    {"stream", "messages", "input", "prompt", "system", "suffix", "previous_response_id", "max_tool_calls"}
    | {"speed", "inference_geo", "compaction", "resumption"}
)


class Context(Struct, frozen=True):
    """What bears on a request's cost from outside its body."""

    headers: Mapping[str, str] = MappingProxyType({})
    # What the stored call that it continues has kept: its size, and its hosted tools with their limits.
    known_tokens: int | None = None
    known_features: Mapping[str, int | None] = MappingProxyType({})


class Dialect(ABC):
    path: str
    # The name by which a provider's `apis` lists it.
    api: str
    meter_class: type[Meter]
    count_path: str | None = None
    # The fields that the counting route takes.
    counted_fields: frozenset[str] = frozenset()
    # Where a client may put its output limit.
    limit_fields: tuple[str, ...] = ()
    # Fields that the dialect writes for each route, beside the model and the limit.
    own_fields: tuple[str, ...] = ()
    # The field that lists a conversation's items, to which each turn adds.
    items_field: str | None = None
    generates = True
    # Whether a stored conversation keeps the request's own `tools`, as well as those in its messages.
    stores_tools = False
    # Fields that the dialect reads itself, in place of their general rule.
    read_fields: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.rewritten = frozenset({"model", "provider", *self.limit_fields, *self.own_fields})
        own = (*self.limit_fields, *self.read_fields)
        self._rules = {field: rule for field, rule in RULES.items() if field not in own}
        self._fields = self.rewritten | _READ_FIELDS | RULES.keys()

    def parse(self, body: bytes, model: str | None = None, tags: SpendTags | None = None) -> Request:
        """`model` is one that the address names, in place of the body's."""
        data = load(body)
        if model:
            data["model"] = model
        if tags:
            tags.take_from(data)
        refuse_other_case(data, self._fields)
        self.check(data)
        return Request(data, self.rewritten)

    def serves(self, route: Route) -> bool:
        return self.api in route.apis

    def needs_of(self, request: Request, route: Route, context: Context) -> Needs:
        if not route.card.prices_input or (self.generates and not route.card.prices_output):
            raise Unpriced(route.provider, route.model)
        if route.card.uncharged_units:
            raise unmetered(route)
        data, needs = request.data, Needs(route)
        for field in self.limit_fields:
            limit = whole(data, field)
            if limit == 0 and (self.api == "chat" or not route.provider.traits.literal):
                raise invalid(field, "must be at least 1: some servers read 0 as no limit")
            if limit is not None and (needs.client_limit is None or limit < needs.client_limit):
                needs.client_limit = limit
        if "provider" in data:
            needs.fields["provider"] = data["provider"]
        if route.provider.kind == "anthropic":
            # Anthropic caches only when asked, and only its own API can opt out of a workspace's region.
            needs.cache_write = "input"
            geo = data.get("inference_geo")
            needs.ask_region(geo if self.api == "messages" or geo == "us" else None)
        self.read_needs(needs, request, context)
        kept = needs.features if self.stores_tools else needs.features.copy()
        for field, value in data.items():
            if field in self._rules and value is not None:
                self._rules[field](needs, data, field)
        if needs.files and route.provider.traits.resells:
            choose_parser(needs, data)
        if (known_features := context.known_features) or needs.features:
            own = NOT_TOOLS | {route.family.feature}
            needs.kept_features = {
                **known_features,
                **{name: uses for name, uses in kept.items() if name not in own},
            }
            needs.features = {**known_features, **needs.features}
            self.limit_uses(needs, data)
        return needs

    def complete(self, request: Outgoing, client_query: Mapping[str, str]) -> None:  # noqa: B027
        """Add the headers and the query that this API needs."""

    def count_body(self, request: Request, route: Route) -> bytes:
        return dump(request.data | {"model": route.model})

    def error_body(self, error: GatewayError) -> dict[str, Any]:
        return error.openai_body()

    def error_event(self, error: GatewayError) -> bytes:
        return b"data: %s\n\n" % orjson.dumps(self.error_body(error))

    @abstractmethod
    def check(self, data: Json) -> None:
        """Refuse a request whose prompt is missing or of the wrong type."""

    @abstractmethod
    def read_needs(self, needs: Needs, request: Request, context: Context) -> None:
        """Fill in what this API's own fields ask for."""

    def limit_uses(self, needs: Needs, data: Json) -> None:  # noqa: B027
        """Apply a limit that the request sets on all its hosted tools, and note which can be limited."""

    def with_uses(self, data: Json, limits: Mapping[str, int]) -> Json:
        """The fields that give those features these limits."""
        return {}


def ask_for_usage(needs: Needs, request: Request) -> None:
    """Chat and completions streams report usage only when asked."""
    options = typed(request.data, "stream_options", dict)
    if request.stream and needs.route.provider.traits.stream_usage:
        options = options or {}
        refuse_other_case(options, ("include_usage",))
        needs.drops_usage_chunk = not typed(options, "include_usage", bool)
        options = options | {"include_usage": True}
    if options is not None:
        needs.fields["stream_options"] = options
