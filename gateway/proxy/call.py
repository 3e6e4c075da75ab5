"""One model call from top to bottom: authenticate, parse, route, bound, hold, forward, relay, settle."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog
from aiohttp import web

from gateway import metrics
from gateway.amounts import format_credits
from gateway.dialects import Dialect, Plan, Request
from gateway.errors import GatewayError, quoted
from gateway.ledger.calls import Calls
from gateway.ledger.ledger import SCRIPTS, Ledger
from gateway.pricing.routes import Route, Router
from gateway.proxy import stored
from gateway.proxy.admission import FairShare
from gateway.proxy.caller import Callers
from gateway.proxy.holder import Call, Holder
from gateway.proxy.passage import Passage
from gateway.proxy.upstream import Upstream
from gateway.web import has_left, read_body

# A body up to this size is read before its key is checked, which the hold's script does at no extra cost.
SMALL_BODY_BYTES = 64 * 1024

log = structlog.get_logger()


class Proxy:
    def __init__(self, ledger: Ledger, router: Router, is_stopping: Callable[[], bool]) -> None:
        settings = ledger.settings
        self.ledger = ledger
        self.router = router
        self.calls = Calls(ledger)
        self._passages: set[Passage] = set()
        self._serving: set[asyncio.Task[Any]] = set()
        self.callers = Callers(ledger)
        self.upstream = Upstream()
        self.holder = Holder(ledger, self.calls, self.callers, self.upstream, is_stopping)
        self.in_flight = FairShare(settings.max_calls_in_flight, "calls in flight", "max_calls_in_flight")
        self.buffered = FairShare(settings.max_buffered_bytes, "buffered request bytes", "max_buffered_bytes")

    async def cut_overdue(self) -> None:
        """One sweep for all calls, which costs less than two timers for each."""
        now = time.monotonic()
        for passage in self._passages:
            passage.cut_if_overdue(now)

    async def cut_off(self, _: web.Application) -> None:
        """Ends and settles the calls that outlive the grace period. aiohttp loses those whose client left."""
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def admit(
        self,
        dialect: Dialect,
        serve: Callable[[Call, Request], Awaitable[web.StreamResponse]],
        request: web.Request,
    ) -> web.StreamResponse:
        """Reads and parses a request within the process's bounds, and has it served."""
        settings, proof = self.ledger.settings, self.callers.proof(request)
        call, buffered_bytes = Call(request, dialect, proof), 0

        def buffer(size: int) -> None:
            nonlocal buffered_bytes
            self.buffered.take(proof, size)
            buffered_bytes += size

        length = request.content_length
        is_small = (
            length is not None and length <= SMALL_BODY_BYTES and "Content-Encoding" not in request.headers
        )
        if not is_small and self.callers.known(proof).trusted_until < time.monotonic():
            await self.callers.authenticate(proof)
        try:
            body = await read_body(
                request,
                settings.max_body_bytes,
                settings.client_timeout_seconds,
                None if is_small else buffer,
            )
            call.body_bytes, call.arrived = len(body), time.monotonic()
            try:
                parsed = dialect.parse(body)
            except GatewayError as error:
                raise await self._refusal(call, error) from None
            del body
            call.model, task = parsed.model.strip(), asyncio.current_task()
            assert task is not None
            self.in_flight.take(proof)
            self._serving.add(task)
            try:
                return await serve(call, parsed)
            finally:
                self._serving.discard(task)
                self.in_flight.give_back(proof)
        finally:
            if buffered_bytes:
                self.buffered.give_back(proof, buffered_bytes)

    async def serve(self, call: Call, parsed: Request) -> web.StreamResponse:
        previous = await self.previous_response(call, parsed)
        routes = await self.routes(call, previous)
        passage, remaining, refusal = None, None, None
        for route in routes:
            try:
                plan = await self._plan(call, parsed, route, previous)
                hold = await self.holder.hold(call, plan, is_fallback=passage is not None)
            except GatewayError as error:
                # If a fallback can't be had, the client hears of the failure that called for it.
                if passage is None and error.code != "model_not_allowed":
                    raise
                refusal = error
                continue
            passage = Passage(call, plan, hold, self.ledger.settings)
            self._passages.add(passage)
            try:
                await passage.forward(self.upstream)
            finally:
                self._passages.discard(passage)
                remaining = await self._settle(call, passage)
            if len(routes) > 1:
                self.upstream.note_result(route, failed=passage.route_failed)
            if not passage.route_failed or has_left(call.request):
                break
        if passage is None:
            assert refusal is not None
            raise refusal
        return await passage.answer(remaining)

    async def previous_response(self, call: Call, parsed: Request) -> stored.StoredResponse | None:
        if not parsed.previous_response_id:
            return None
        previous = await stored.recall(self.ledger, parsed.previous_response_id)
        call.continues = previous.account if previous else None
        return previous

    async def routes(self, call: Call, previous: stored.StoredResponse | None = None) -> Sequence[Route]:
        """The routes that can serve the call, in the order to try them."""
        try:
            named = self.router.resolve(call.model)
        except GatewayError as error:
            raise await self._refusal(call, error) from None
        routes = [route for route in named if call.dialect.serves(route)]
        if not routes:
            message = (
                f"The provider of {quoted(call.model)} has no /v1{call.dialect.path}, "
                "and Farebox does not translate between APIs."
            )
            raise await self._refusal(call, GatewayError("model_not_found", message, param="model"))
        if previous:
            # Only the provider that stored a response can continue it.
            routes = [
                route for route in routes if previous.route.startswith(route.provider.name + "/")
            ] or routes
        return self.upstream.in_order(routes) if len(routes) > 1 else routes

    async def _plan(
        self, call: Call, parsed: Request, route: Route, previous: stored.StoredResponse | None
    ) -> Plan:
        try:
            return call.dialect.plan(
                parsed,
                route,
                known_tokens=previous.tokens if previous else None,
                known_features=previous.features if previous else {},
                headers=call.request.headers,
            )
        except GatewayError as error:
            raise await self._refusal(call, error) from None

    async def _refusal(self, call: Call, error: GatewayError) -> GatewayError:
        """Before the hold the key is still unchecked, and a stranger learns only that it is no good."""
        actor = await self.callers.authenticate(call.proof)
        if error.code == "unpriced_model" and self.ledger.settings.webhooks:
            await self.ledger.run(
                SCRIPTS["report_unpriced"], call.proof.tag, account=actor.account, model=call.model
            )
        return error

    async def _settle(self, call: Call, passage: Passage) -> int | None:
        hold, route = passage.hold, passage.plan.route
        remaining = await self.calls.settle(hold, passage.settlement)
        if self.holder.queues.by_account:
            self.holder.queues.wake(hold.account)
        outcome, (nanos, tokens) = passage.outcome, passage.charged[:2]
        if outcome.response_id and passage.plan.is_stored:
            size = passage.plan.kept_tokens(tokens) if passage.basis == "usage" else None
            response = stored.StoredResponse(hold.account, route.name, size, passage.plan.kept_features)
            await stored.remember(self.ledger, outcome.response_id, response)

        now = time.monotonic()
        call.charged_nanos += nanos
        call.provider_seconds += passage.provider_seconds
        metrics.count_call(
            route.provider.name, route.model, passage.basis, nanos, tokens, passage.provider_seconds
        )
        metrics.OVERHEAD_SECONDS.observe(now - call.arrived - call.waited_seconds - call.provider_seconds)
        if nanos > hold.held[0] or tokens > hold.held[1]:
            metrics.OVERRUNS.inc()
        log.info(
            "call",
            id=hold.id,
            account=hold.account,
            key=hold.key,
            route=route.name,
            status=passage.status,
            basis=passage.basis,
            credits=format_credits(nanos),
            tokens=tokens,
            ms=round((now - call.arrived) * 1000),
            error=passage.error and passage.error.code,
        )
        return remaining
