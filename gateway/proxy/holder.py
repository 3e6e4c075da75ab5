"""Gets a call its hold: asks the ledger, and counts the prompt, queues or waits for a person when told to."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from gateway import metrics
from gateway.dialects import Dialect, Plan
from gateway.errors import GatewayError
from gateway.ledger import accounts, handoffs
from gateway.ledger.calls import CallHold, Calls
from gateway.ledger.ledger import Ledger
from gateway.ledger.refusals import Reply, bad_key, error_for
from gateway.names import Proof, new_id
from gateway.pricing.routes import Route
from gateway.pricing.tokens import TokenCounter
from gateway.proxy.admission import FairShare
from gateway.proxy.caller import Callers, task_fields
from gateway.proxy.queues import Place, Queues
from gateway.proxy.upstream import Upstream
from gateway.web import has_left

# Counting releases the interpreter's lock for most of its time, but more threads would only crowd the loop.
COUNTING_THREADS = 2
# Calls that fit go ahead of those that wait, until the first has waited this share of busy_wait_seconds.
OVERTAKING_SHARE = 1 / 3


@dataclass(slots=True)
class Call:
    """One request from a client, which may be tried on several routes."""

    request: web.Request
    dialect: Dialect
    proof: Proof
    # As the client wrote it: perhaps an alias.
    model: str = ""
    body_bytes: int = 0
    # The account that owns the response which this call continues.
    continues: str | None = None
    arrived: float = 0.0
    waited_seconds: float = 0.0
    provider_seconds: float = 0.0
    charged_nanos: int = 0


def spellings(route: Route, alias: str = "") -> list[str]:
    """The names by which an account's `models` list can allow a route."""
    return [name.lower() for name in (*route.names, alias) if name]


class Holder:
    def __init__(
        self,
        ledger: Ledger,
        calls: Calls,
        callers: Callers,
        upstream: Upstream,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._ledger = ledger
        self._calls = calls
        self._callers = callers
        self._upstream = upstream
        self._is_stopping = is_stopping
        self._threads = ThreadPoolExecutor(COUNTING_THREADS, "count")
        self.counter = TokenCounter()
        self.queues = Queues()
        self.waiting = FairShare(ledger.settings.max_waiting_calls, "waiting calls", "max_waiting_calls")

    async def hold(self, call: Call, plan: Plan, *, is_fallback: bool) -> CallHold:
        """A fallback that doesn't fit calls no human: the first route may work again in a moment."""
        proof, settings = call.proof, self._ledger.settings
        known = self._callers.known(proof)
        fields = await self._task_fields(call, known.task_header)
        call_id, can_tighten = new_id("call", proof.tag), plan.can_ask or plan.can_count(self.counter)
        may_park, may_retry_wrap_up = "wrap_up" not in fields, "wrap_up" in fields
        place: Place | None = None
        deadline = 0.0
        with contextlib.ExitStack() as queued:
            while True:
                request = self._request(call, plan, call_id, fields, can_tighten)
                request["is_fallback"] = is_fallback
                if not place and self.queues.by_account:
                    known.account = known.account or (await self._callers.authenticate(proof)).account
                    path = f"{known.account}/{fields.get('task', '')}"
                    request["queued"] = self.queues.ahead_of(
                        path, settings.busy_wait_seconds * OVERTAKING_SHARE
                    )
                reply = await self._calls.hold(proof.tag, request)
                if isinstance(reply, CallHold):
                    task = fields.get("task")
                    self._callers.remember(
                        proof, known, reply.account[: -len(task) - 1] if task else reply.account
                    )
                    return reply
                refused = reply["refused"]
                if refused == "tighten":
                    await self._tighten(call, plan)
                    can_tighten = False
                elif refused == "task_header":
                    known.task_header = reply.get("header")
                    fields = await self._task_fields(call, known.task_header)
                elif refused == "busy":
                    if not place or place.account != reply["blocked_by"]["account"]:
                        queued.close()
                        queued.enter_context(self._waiting(call, "busy"))
                        place = queued.enter_context(
                            self.queues.join(reply["blocked_by"]["account"], reply["blocked_by"]["cap"])
                        )
                        deadline = deadline or time.monotonic() + settings.busy_wait_seconds
                    if time.monotonic() >= deadline:
                        raise self._error(call, reply)
                    await place.wait(deadline - time.monotonic())
                    if has_left(call.request):
                        raise self._error(call, reply)
                elif refused == "over_budget" and may_retry_wrap_up:
                    # The reserve opens once there is a handoff to report to, and now there is.
                    may_retry_wrap_up = False
                elif refused == "over_budget" and may_park and reply.get("on_cap") == "wait":
                    queued.close()
                    place, deadline = None, 0.0
                    may_park = await self._park(call, reply)
                else:
                    raise self._error(call, reply)

    def _request(
        self, call: Call, plan: Plan, call_id: str, fields: dict[str, Any], can_tighten: bool
    ) -> dict[str, Any]:
        settings, route, proof = self._ledger.settings, plan.route, call.proof
        return {
            "id": call_id,
            "handoff_id": new_id("handoff", proof.tag),
            "proof": {"id": proof.id, "hash": proof.hash},
            "provider": route.provider.name,
            "model": route.model,
            "models": [spellings(route, call.model), *map(spellings, plan.other_models)],
            "features": plan.open_ended,
            "base": (plan.base_nanos, plan.base_tokens, 1, 0, call.body_bytes),
            "steps": (plan.step_nanos, plan.step_tokens, 0, 1, 1),
            "output": {
                "wanted": plan.wanted,
                "minimum": plan.minimum,
                "maximum": plan.maximum,
                "floor": settings.output_grant_floor,
            },
            "client_limit": plan.client_limit is not None,
            "can_tighten": can_tighten,
            "lease_ms": int(settings.hold_lease_seconds * 1000),
            "continues": call.continues,
            **fields,
        }

    async def _task_fields(self, call: Call, task_header: str | None) -> dict[str, Any]:
        try:
            return task_fields(call.request, task_header)
        except GatewayError:
            # The fault may only be that this process has the account's task header wrong.
            actor = await self._callers.authenticate(call.proof)
            current = accounts.settings_of(await accounts.read(self._ledger, actor, None))["task_header"]
            return task_fields(call.request, current)

    def _error(self, call: Call, reply: Reply) -> GatewayError:
        if reply["refused"] in ("no_tree", "bad_key"):
            self._callers.forget(call.proof)
            return bad_key(reply.get("status", "unknown"))
        return error_for(reply, self._ledger.base_url)

    async def _tighten(self, call: Call, plan: Plan) -> None:
        tokens = None
        if plan.can_count(self.counter):
            tokens = await asyncio.get_running_loop().run_in_executor(self._threads, plan.count, self.counter)
        elif call.dialect.count_path:
            answer = await self._upstream.count(
                plan.route, call.dialect.count_path, plan.count_request(), call.request
            )
            tokens = plan.read_count(answer) if answer else None
        if tokens is not None:
            plan.tighten(tokens)

    async def _park(self, call: Call, refusal: Reply) -> bool:
        """Waits for the handoff's decision. Returns whether there is time to wait for another."""
        if refusal["handoff"]["status"] != "open":
            raise self._error(call, refusal)

        def give_up() -> bool:
            return self._is_stopping() or has_left(call.request)

        seconds = self._ledger.settings.handoff_wait_seconds - call.waited_seconds
        try:
            with self._waiting(call, "handoff"):
                decided = await handoffs.wait(self._ledger, None, refusal["handoff"]["id"], seconds, give_up)
        except GatewayError as error:
            # With no room to wait, or no store to ask, the budget's own answer is the useful one.
            raise self._error(call, refusal) from error
        if decided["handoff"]["status"] == "open" or has_left(call.request):
            raise self._error(call, refusal)
        return call.waited_seconds < self._ledger.settings.handoff_wait_seconds

    @contextlib.contextmanager
    def _waiting(self, call: Call, cause: str) -> Iterator[None]:
        self.waiting.take(call.proof)
        started = time.monotonic()
        try:
            yield
        finally:
            self.waiting.give_back(call.proof)
            call.waited_seconds += time.monotonic() - started
            metrics.WAIT_SECONDS.labels(cause).observe(time.monotonic() - started)
