"""One model call from top to bottom, once it is let in: route, bound, hold, forward, relay, settle."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web

from gateway.admission import Admission
from gateway.dialects import Context, Plan, Request
from gateway.errors import GatewayError, quoted
from gateway.ledger.calls import Calls
from gateway.ledger.ledger import Ledger
from gateway.providers.health import Health
from gateway.providers.network import Network
from gateway.providers.route import Route
from gateway.providers.router import Router
from gateway.proxy import affinity, cheaper, footprint, hindsight, stored, translating, unpriced
from gateway.proxy.attempt import Attempt
from gateway.proxy.batches import background
from gateway.proxy.batches.poller import Poller
from gateway.proxy.call_log import CallLog
from gateway.proxy.caller import Call, Callers
from gateway.proxy.conversations import Conversations
from gateway.proxy.ending import Ending
from gateway.proxy.entrance import Entrance
from gateway.proxy.holder import Holder
from gateway.proxy.outages import Outages
from gateway.proxy.tightening import Tightener
from gateway.proxy.tries import Tries
from gateway.proxy.uploads import Uploads
from gateway.proxy.weights import WeightedChoice
from gateway.web import trace_id

if TYPE_CHECKING:
    from gateway.proxy.spans import Spans

# Refusals that are about one route, so that the next is tried.
_PASSED_OVER = ("provider_unavailable", "model_not_allowed", "untranslatable")


class Proxy:
    # Set by the worker, where there is a collector.
    spans: "Spans | None" = None

    def __init__(
        self, ledger: Ledger, router: Router, admission: Admission, is_stopping: Callable[[], bool]
    ) -> None:
        self.ledger = ledger
        self.router = router
        self.calls = Calls(ledger)
        self._attempts: set[Attempt] = set()
        self._call_log = CallLog()
        self.callers = Callers(ledger)
        self.network = Network()
        self.health = Health()
        self.poller = Poller(ledger, self.network, lambda: self.router)
        self.tightener = Tightener(self.network)
        recall = Conversations(self.calls, self.tightener).recall
        tightening, recounting = (recall, *self.tightener.steps), (recall, self.tightener.count)
        self.holder = Holder(
            ledger, self.calls, self.callers, tightening, recounting, self.tightener.threads, is_stopping
        )
        self.outages = Outages(ledger, self.health, self.callers, self.holder, self._attempts, self._run)
        self.entrance = Entrance(admission, self.callers)
        self.uploads = Uploads(admission)

    async def cut_overdue(self) -> None:
        """One sweep for all calls, which costs less than two timers for each."""
        now = time.monotonic()
        for attempt in self._attempts:
            attempt.cut_if_overdue(now)

    async def cut_off(self, _: web.Application) -> None:
        """Ends and settles the calls that outlive the grace period. aiohttp loses those whose client left."""
        tasks = self.entrance.serving | self.outages.probes
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def serve(self, call: Call, parsed: Request) -> web.StreamResponse:
        previous = await self.previous_response(call, parsed)
        try:
            return await self._serve_model(call, parsed, previous)
        except cheaper.TryCheaper as near_cap:
            model = near_cap.model
        # Outside the handler, whose traceback would keep the first plan in memory.
        return await cheaper.serve(call, model, partial(self._serve_model, call, parsed, previous))

    async def _serve_model(
        self, call: Call, parsed: Request, previous: stored.StoredResponse | None
    ) -> web.StreamResponse:
        """On each route of `call.model` in turn, until one answers."""
        routes = await self.routes(call)
        choice = None
        if len(routes) > 1 and (weights := self.router.weights_of(call.model)):
            choice = WeightedChoice(self.ledger, call, parsed, weights)
            routes = self.health.in_order(await choice.in_order(routes))
        if may_change_provider := len(routes) > 1 and affinity.spans_providers(routes):
            seals = affinity.Seals(parsed.unchanged_json).digests
            routes = await affinity.in_order(self.ledger, call.proof.tag, seals, routes)
            routes = translating.in_order(call.dialect, parsed, routes)
        settings, attempt, refusal = self.ledger.settings, None, None
        tries = Tries(call, routes)
        while tries.ahead:
            route = tries.ahead.popleft()
            is_fallback = attempt is not None or (
                refusal is not None and refusal.code == "provider_unavailable"
            )
            try:
                plan = await self._plan(call, parsed, route, previous)
                if self.health.troubles:
                    api = plan.provider_dialect.api
                    await self.outages.admit(call, route, api, has_fallback=bool(tries.ahead))
                hold = await self.holder.hold(call, plan, is_fallback=is_fallback)
            except GatewayError as error:
                # If a fallback can't be had, the client hears of the failure that called for it.
                if not is_fallback:
                    if self.spans:
                        self.spans.record_refusal(call, route, error)
                    if error.code not in _PASSED_OVER:
                        raise
                    refusal = error
                continue
            relay = translating.relay_for(call, plan, hold, settings.client_timeout_seconds)
            attempt = Attempt(call, plan, hold, settings, relay)
            keeps_provider = may_change_provider and not plan.is_translated
            if keeps_provider or (call.notices and call.notices.needs_signatures):
                attempt.seals = affinity.Seals()
            ending, remaining = await self._run(attempt, tries)
            if ending.outcome.failed or self.health.troubles:
                await self.outages.note(attempt, ending)
            if len(routes) > 1:
                self.health.note_result(route, failed=attempt.route_failed)
            if tries.pause_seconds:
                await tries.pause()
        if attempt is None:
            assert refusal is not None
            raise refusal
        if choice and not ending.outcome.failed:
            await choice.remember(attempt.plan.route)
        if keeps_provider and attempt.seals and attempt.seals.digests:
            await affinity.remember(self.ledger, call.proof.tag, attempt.seals.digests, attempt.plan.route)
        return await relay.finish(attempt.reply(ending), ending, remaining)

    async def _run(self, attempt: Attempt, tries: Tries | None = None) -> tuple[Ending, int | None]:
        """Forwards a held call, and settles it whatever happens."""
        self._attempts.add(attempt)
        try:
            await attempt.forward(self.network)
        finally:
            self._attempts.discard(attempt)
            self.calls.stop_renewing(attempt.hold)
            ending = attempt.end()
            remaining = await self._settle(attempt, ending, tries)
        return ending, remaining

    async def previous_response(self, call: Call, parsed: Request) -> stored.StoredResponse | None:
        """Also refuses a call that names a file, a conversation or a container of another account."""
        call.workspaces = stored.workspaces_in(parsed)
        if ids := stored.files_in(parsed) | call.workspaces:
            call.stored_at = await stored.check(self.ledger, await self.callers.authenticate(call.proof), ids)
        if not parsed.previous_response_id:
            return None
        if previous := await stored.recall(self.ledger, parsed.previous_response_id):
            call.continues, call.continues_since = previous.account, previous.seq
            call.stored_at = previous.route.partition("/")[0]
        return previous

    async def routes(self, call: Call) -> Sequence[Route]:
        """The routes that can serve the call, in the order to try them."""
        try:
            named = self.router.resolve(call.model)
        except GatewayError as error:
            await self._refuse(call, error)
            named = self.router.resolve_even_unpriced(call.model)
        routes = [route for route in named if translating.can_serve(call.dialect, route)]
        if not routes:
            message = (
                f"The provider of {quoted(call.model)} has no /v1{call.dialect.path}, "
                "nor an API that it can be translated to."
            )
            await self._refuse(call, GatewayError("model_not_found", message, param="model"))
        if call.stored_at:
            routes = [route for route in routes if route.provider.name == call.stored_at] or routes
        return self.health.in_order(routes) if len(routes) > 1 else routes

    async def _plan(
        self, call: Call, parsed: Request, route: Route, previous: stored.StoredResponse | None
    ) -> Plan:
        headers = call.request.headers
        context = Context(headers, previous.tokens, previous.features) if previous else Context(headers)
        try:
            async with footprint.turn(call):
                return translating.plan_for(call.dialect, parsed, route, context)
        except GatewayError as error:
            await self._refuse(call, error)
            if route.is_unpriced:
                raise
        return await self._plan(call, parsed, self.router.unpriced(route.provider, route.model), previous)

    async def _refuse(self, call: Call, error: GatewayError) -> None:
        """Raises the error, unless it is for want of a price that the call can do without.

        Before the hold the key is still unchecked, and a stranger learns only that it is no good.
        """
        actor = await self.callers.authenticate(call.proof)
        if error.code != "unpriced_model" or not await unpriced.goes(self.ledger, actor, call.model):
            raise error from None

    async def _settle(self, attempt: Attempt, ending: Ending, tries: Tries | None) -> int | None:
        """Returns the credits left on the path."""
        call, hold, plan = attempt.call, attempt.hold, attempt.plan
        settlement = ending.settlement(hold)
        entry, response_id = settlement.entry, ending.outcome.response_id
        if tries:
            tries.note(attempt, entry)
        if call.conversation or call.notices or hold.least_output is not None:
            hindsight.add_to(settlement, attempt, ending, self.tightener.counter)
        batch = await background.follow(self.ledger, plan, hold, response_id, entry)
        entry.trace_id = trace_id(call.request)
        if self.spans:
            entry.trace_id = self.spans.record(attempt, ending, entry, is_charged=not batch) or entry.trace_id
        remaining = hold.remaining if batch else await self.calls.settle(hold, settlement)
        if self.holder.queues.by_account:
            self.holder.queues.wake(hold.account)
        if call.workspaces and not ending.outcome.failed:
            await stored.claim(self.ledger, call.workspaces, hold, plan.route.name)
        if response_id and (plan.needs.is_stored or batch):
            size = plan.needs.kept_tokens(entry.charged.tokens) if entry.basis == "usage" else None
            response = stored.StoredResponse(
                hold.account, plan.route.name, size, dict(plan.needs.kept_features), batch, hold.seq
            )
            await stored.remember(self.ledger, response_id, response)
        call.provider_seconds += attempt.provider_seconds
        if not batch:
            call.charged_nanos += entry.charged.credits
            self._call_log.add(attempt, entry)
        return remaining
