"""A call on a route whose provider speaks another API than the client: its plan, and its relay.

Between the two, the call is an ordinary one in the provider's API, which is how it is held and charged.
"""

from collections.abc import Sequence

import structlog
from aiohttp import web
from multidict import CIMultiDict

from gateway.dialects import DIALECTS, Context, Dialect, Plan, Request
from gateway.dialects.request import Json
from gateway.errors import GatewayError
from gateway.ledger.call_types import Held
from gateway.providers.route import Route
from gateway.proxy.caller import Call
from gateway.proxy.ending import Ending, Reply
from gateway.proxy.relay import Relay
from gateway.translation import Stream, Target, Translation, for_same_api, sealed_by

_CHAT, _RESPONSES, _MESSAGES = _TRANSLATED = tuple(
    DIALECTS[path] for path in ("/chat/completions", "/responses", "/messages")
)
# A maker's own API carries its models' reasoning. Other servers are most complete in Chat Completions.
_ORDER_BY_MAKER = {"openai": (_RESPONSES, _CHAT, _MESSAGES), "anthropic": (_MESSAGES, _CHAT, _RESPONSES)}

log = structlog.get_logger()


def can_serve(dialect: Dialect, route: Route) -> bool:
    return dialect.serves(route) or bool(_other_dialects(dialect, route))


def _other_dialects(dialect: Dialect, route: Route) -> list[Dialect]:
    order = _ORDER_BY_MAKER.get(route.family.maker, _TRANSLATED) if dialect in _TRANSLATED else ()
    return [other for other in order if other.serves(route)]


def in_order(dialect: Dialect, request: Request, routes: Sequence[Route]) -> Sequence[Route]:
    """First the provider that made the conversation's latest reasoning, if that is in an envelope.

    Then, for a response that the client may continue by its id, the routes that can store it.
    """
    seal = sealed_by(dialect.api, request.data)
    is_stored = dialect is _RESPONSES and request.data.get("store") is not False
    return sorted(
        routes, key=lambda route: (route.provider.name != seal, is_stored and not dialect.serves(route))
    )


def plan_for(dialect: Dialect, request: Request, route: Route, context: Context) -> Plan:
    if dialect.serves(route):
        return Plan(dialect, passed_through(dialect, request, route), route, context)
    return TranslatedPlan(Translated(dialect, request, route))


def passed_through(dialect: Dialect, request: Request, route: Route) -> Request:
    """Without the envelopes of any earlier turns that were translated, which no provider could read."""
    data = for_same_api(dialect.api, request.data, route.provider.name)
    return request if data is None else Request(data, dialect.rewritten)


def _target(route: Route) -> Target:
    family = route.family
    most = family.max_output_tokens if family.maximum_known else None
    return Target(route.provider.name, route.model, most, family.reasoning)


class Translated:
    """A request in the first of the provider's APIs that can carry it."""

    def __init__(self, client: Dialect, request: Request, route: Route, *, counting: bool = False) -> None:
        self.client, self.route = client, route
        self.dialect, self.translation = self._translate(request, counting)
        self.request = Request(self.translation.request, self.dialect.rewritten)
        self.headers = {"x-farebox-translated": f"{client.api}>{self.dialect.api}"}
        if self.translation.dropped:
            self.headers["x-farebox-dropped"] = ", ".join(self.translation.dropped)

    def _translate(self, request: Request, counting: bool) -> tuple[Dialect, Translation]:
        refusals, target = [], _target(self.route)
        for dialect in _other_dialects(self.client, self.route):
            try:
                return dialect, Translation(
                    self.client.api, dialect.api, request.data, target, counting=counting
                )
            except GatewayError as error:
                if error.code != "untranslatable":
                    raise
                refusals.append(error)
        raise refusals[0]

    def returned(self, provider_headers: CIMultiDict[str]) -> CIMultiDict[str]:
        """With the provider's id for the request where each maker's SDK looks for it."""
        headers = provider_headers.copy()
        if request_id := headers.get("x-request-id") or headers.get("request-id"):
            headers["x-request-id"] = headers["request-id"] = request_id
        headers.update(self.headers)
        return headers

    def response(self, status: int, headers: CIMultiDict[str], provider_body: bytes) -> web.Response:
        headers["Content-Type"] = "application/json"
        return web.Response(
            body=self.translation.answer(status, provider_body), status=status, headers=headers
        )


class TranslatedPlan(Plan):
    def __init__(self, translated: Translated) -> None:
        super().__init__(translated.dialect, translated.request, translated.route, Context())
        self.client_dialect = translated.client
        self.translated = translated

    def _read(self, spare_tokens: int = 0) -> None:
        super()._read(spare_tokens)
        # The translation needs the usage, and shows it as the client asked.
        self.needs.drops_usage_chunk = False

    def fill(self, data: Json) -> None:
        super().fill(data)
        self.translated.request = self.request

    def drop_parsed(self) -> list[object]:
        return [*super().drop_parsed(), self.translated.translation.drop_request()]


def relay_for(call: Call, plan: Plan, hold: Held, client_timeout_seconds: float) -> Relay:
    if isinstance(plan, TranslatedPlan):
        return _TranslatingRelay(call, plan, hold, client_timeout_seconds)
    return Relay(call, plan, hold, client_timeout_seconds)


class _TranslatingRelay(Relay):
    """After an event that it can't translate, the provider's stream is still read, for its usage."""

    _plan: TranslatedPlan
    _events: Stream

    async def begin_stream(self, provider_headers: CIMultiDict[str]) -> None:
        self._events = self._plan.translated.translation.stream()
        await super().begin_stream(provider_headers)

    async def write(self, events: bytes) -> None:
        await self._send(self._events.feed(events))

    def _last_events(self, reply: Reply, ending: Ending) -> bytes:
        events = self._events
        written = events.feed(reply.body)
        if events.failed and not ending.outcome.failed:
            # The call's own line shows a success.
            log.warning("answer_untranslatable", id=self._hold.id, route=self._plan.route.name)
        if reply.error:
            return written + events.error_event(reply.error)
        return written + events.finish(is_complete=not ending.outcome.failed)

    def _whole(self, reply: Reply, headers: CIMultiDict[str]) -> web.Response:
        return self._plan.translated.response(reply.status, headers, reply.body)

    def _headers(self, provider_headers: CIMultiDict[str], remaining_nanos: int | None) -> CIMultiDict[str]:
        return super()._headers(self._plan.translated.returned(provider_headers), remaining_nanos)
