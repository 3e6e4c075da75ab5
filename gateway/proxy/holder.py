"""Gets a call its hold, by the four steps of docs/calls.md. The ledger decides; the waiting is done here."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

from gateway import metrics
from gateway.admission import FairShare
from gateway.dialects import Plan
from gateway.dialects.conversation import Conversation, can_follow
from gateway.errors import GatewayError
from gateway.ledger import handoffs
from gateway.ledger.call_types import (
    Busy,
    Cheaper,
    Held,
    HoldRequest,
    KeyProof,
    NoticeAsk,
    OtherTaskHeader,
    OutputAsk,
    OverBudget,
    Recount,
    TakesNotices,
    TaskHeaders,
    Tight,
)
from gateway.ledger.calls import Calls
from gateway.ledger.ledger import Ledger
from gateway.ledger.quantities import Amounts
from gateway.names import new_id
from gateway.providers.route import Route
from gateway.proxy import footprint
from gateway.proxy.batches import background
from gateway.proxy.caller import Call, Callers, KnownKey
from gateway.proxy.cheaper import TryCheaper
from gateway.proxy.conversations import forecast
from gateway.proxy.notices import Notices
from gateway.proxy.queues import Place, Queues
from gateway.proxy.tightening import Step
from gateway.web import has_left

# Calls that fit go ahead of those that wait, until the first has waited this share of busy_wait_seconds.
OVERTAKING_SHARE = 1 / 3


class Holder:
    def __init__(
        self,
        ledger: Ledger,
        calls: Calls,
        callers: Callers,
        tightening: Sequence[Step],
        recounting: Sequence[Step],
        threads: Executor,
        is_stopping: Callable[[], bool],
    ) -> None:
        self.ledger = ledger
        self.calls = calls
        self.callers = callers
        self.tightening = tightening
        # Those of its steps that ask no provider and change no request.
        self.recounting = recounting
        self.threads = threads
        self.is_stopping = is_stopping
        self.queues = Queues()
        self.waiting = FairShare(ledger.settings.max_waiting_calls, "waiting calls", "max_waiting_calls")

    async def hold(self, call: Call, plan: Plan, *, is_fallback: bool) -> Held:
        """A fallback that doesn't fit calls no human: the first route may work again in a moment."""
        footprint.count_parsed(call, plan)
        known, call.conversation, call.notices = self.callers.known(call.proof), None, None
        task = await self.callers.task_headers(call, known.task_header)
        pending = _PendingHold(self, call, plan, known, task, is_fallback)
        try:
            while True:
                match await self.calls.hold(call.proof.tag, await pending.request()):
                    case Held() as hold:  # Step 1, the grant; or step 3, all that is left.
                        pending.note_account(hold)
                        if hold.is_near_cap:
                            await pending.complete_request(hold)
                        footprint.shed(call, plan, is_held=True)
                        return hold
                    case Tight() as tight:  # Before any other step.
                        await pending.tighten(tight)
                    case Recount():
                        await pending.recount()
                    case Busy() as busy:  # Step 2.
                        await pending.wait_for_calls(busy)
                    case OverBudget() as refusal:  # Step 4.
                        await pending.refuse_or_park(refusal)
                    case TakesNotices() as account:
                        await pending.prepare_notices(account)
                    case Cheaper(model):  # In place of step 4.
                        raise TryCheaper(model)
                    case OtherTaskHeader(header):
                        known.task_header = header
                        pending.task = await self.callers.task_headers(call, header)
        except GatewayError as error:
            if error.code == "invalid_api_key":
                self.callers.forget(call.proof)
            if error.status >= 500:
                call.next_id = None  # The store may have placed a hold under it.
            raise
        finally:
            pending.leave_queue()


class _PendingHold:
    """One call's way to its hold on one route. Each step returns when it is worth asking again, or raises."""

    _place: Place | None = None
    _queued: contextlib.ExitStack | None = None
    _busy_until = 0.0
    _steps_tried = 0
    _was_refused = _is_recounted = False

    def __init__(
        self, holder: Holder, call: Call, plan: Plan, known: KnownKey, task: TaskHeaders, is_fallback: bool
    ) -> None:
        self.task = task
        self._holder, self._call, self._plan, self._known = holder, call, plan, known
        self._is_fallback = is_fallback or call.switched_from is not None
        self._notice: NoticeAsk | None = "unknown"
        self._id = call.next_id or new_id("call", call.proof.tag)
        self._settings = holder.ledger.settings

    async def request(self) -> HoldRequest:
        call, route, bound, settings = self._call, self._plan.route, self._plan.bound, self._settings
        task, needs = self.task, bound.needs
        request = HoldRequest(
            id=self._id,
            handoff_id=new_id("handoff", call.proof.tag),
            proof=KeyProof(call.proof.id, call.proof.hash),
            provider=route.provider.name,
            model=route.model,
            models=[route.names_as(call.model), *map(Route.names_as, needs.other_models)],
            features=bound.open_ended,
            base=Amounts(bound.base_nanos, bound.base_tokens, calls=1, bandwidth_bytes=call.body_bytes),
            steps=Amounts(bound.step_nanos, bound.step_tokens, compute_ms=1, bandwidth_bytes=1),
            output=OutputAsk(bound.wanted, bound.minimum, bound.maximum, settings.output_grant_floor),
            lease_ms=int(settings.hold_lease_seconds * 1000),
            client_limit=needs.client_limit is not None,
            can_tighten=self._steps_tried < len(self._holder.tightening),
            is_fallback=self._is_fallback,
        )
        request.task, request.task_header, request.task_budget = task.task, task.task_header, task.task_budget
        request.task_kind, request.run_id, request.wrap_up = task.task_kind, task.run_id, task.wrap_up
        request.user, request.tags = call.user, call.tags
        if call.is_turn:
            request.notice, request.may_switch = self._notice, call.may_switch
        request.tool_repeats, request.fingerprint = call.tool_repeats, call.fingerprint
        if not request.can_tighten:
            request.forecast = forecast(self._plan, call.conversation)
        if self._is_recounted:
            request.recounted = forecast(self._plan, call.conversation)
        if route.is_unpriced:
            request.unpriced = route.name
        if needs.is_background:
            request.batch = background.batch_id(self._id)
        if call.continues is not None:
            request.continues, request.continues_since = call.continues, call.continues_since
        if self._holder.queues.by_account and not self._place:
            request.queued = await self._queues_ahead()
        return request

    async def _queues_ahead(self) -> dict[str, str]:
        known, holder = self._known, self._holder
        known.account = known.account or (await holder.callers.authenticate(self._call.proof)).account
        seconds = self._settings.busy_wait_seconds * OVERTAKING_SHARE
        return holder.queues.ahead_of(f"{known.account}/{self.task.task or ''}", seconds)

    def note_account(self, hold: Held) -> None:
        account = hold.account.removesuffix(f"/{self.task.task}") if self.task.task else hold.account
        self._holder.callers.remember(self._call.proof, self._known, account)

    async def prepare_notices(self, account: TakesNotices) -> None:
        call, holder = self._call, self._holder
        await footprint.restore(call, self._plan)
        call.notices, call.conversation, self._steps_tried = Notices(self._plan), None, 0
        lines = await call.notices.recall(holder.calls, call.proof.tag, account.account, holder.threads)
        async with footprint.turn(call):
            self._notice = call.notices.prepare(lines, is_on=account.is_on)
        footprint.count_parsed(call, self._plan)

    async def complete_request(self, hold: Held) -> None:
        """Near a cap: adds the notice, and takes the digests by which the next turn will know this one."""
        call, plan = self._call, self._plan
        try:
            async with footprint.turn(call):
                if hold.notice and call.notices:
                    call.notices.tell(hold.notice)
                    call.conversation = None
                if not call.conversation and can_follow(plan):
                    call.conversation = Conversation(plan, call.request.headers)
        except BaseException:
            self._holder.calls.release(hold)
            raise

    async def tighten(self, tight: Tight) -> None:
        bound, steps = self._plan.bound, self._holder.tightening
        before = bound.base_tokens
        await footprint.line_up(self._call)
        await footprint.restore(self._call, self._plan)
        while bound.base_tokens == before and self._steps_tried < len(steps):
            await steps[self._steps_tried](self._call, self._plan, tight)
            self._steps_tried += 1

    async def recount(self) -> None:
        bound, self._is_recounted = self._plan.bound, True
        if self._steps_tried:
            return  # It has been tightened for an enforced cap.
        before = bound.base_tokens
        await footprint.restore(self._call, self._plan)
        for step in self._holder.recounting:
            if bound.base_tokens == before:
                await step(self._call, self._plan, Tight(could_fit=True))

    async def wait_for_calls(self, busy: Busy) -> None:
        if not self._place or self._place.account != busy.account:
            self.leave_queue()
            self._queued = queued = contextlib.ExitStack()
            queued.enter_context(self._waiting("busy"))
            self._place = queued.enter_context(self._holder.queues.join(busy.account, busy.cap))
            self._busy_until = self._busy_until or time.monotonic() + self._settings.busy_wait_seconds
        if time.monotonic() >= self._busy_until:
            raise busy.error
        footprint.shed(self._call, self._plan)
        await self._place.wait(self._busy_until - time.monotonic())
        if has_left(self._call.request):
            raise busy.error

    def leave_queue(self) -> None:
        if self._queued:
            self._queued.close()
            self._queued = self._place = None

    async def refuse_or_park(self, refusal: OverBudget) -> None:
        call, is_first, self._was_refused = self._call, not self._was_refused, True
        if self.task.wrap_up and is_first:
            return  # The reserve opens once there is a handoff to report to, and now there is.
        seconds = self._settings.handoff_wait_seconds - call.waited_seconds
        if self.task.wrap_up or not refusal.may_wait or seconds <= 0:
            raise refusal.error
        self.leave_queue()
        self._busy_until, self._steps_tried = 0.0, 0
        footprint.shed(call, self._plan)

        def give_up() -> bool:
            return self._holder.is_stopping() or has_left(call.request)

        try:
            with self._waiting("handoff"):
                is_decided = await handoffs.is_decided_within(
                    self._holder.ledger, refusal.handoff_id, seconds, give_up
                )
        except GatewayError as error:
            # With no room to wait, or no store to ask, the budget's own answer is the useful one.
            raise refusal.error from error
        if not is_decided or has_left(call.request):
            raise refusal.error

    @contextlib.contextmanager
    def _waiting(self, cause: str) -> Iterator[None]:
        call, waiting = self._call, self._holder.waiting
        waiting.take(call.proof)
        started = time.monotonic()
        try:
            yield
        finally:
            waiting.give_back(call.proof)
            call.waited_seconds += time.monotonic() - started
            metrics.WAIT_SECONDS.labels(cause).observe(time.monotonic() - started)
