"""One held call on one route: forwarding it, and metering what the provider sends."""

import asyncio
import math
import time

from multidict import CIMultiDict

from gateway.amounts import describe
from gateway.dialects import Outcome, Plan, sse
from gateway.errors import GatewayError
from gateway.ledger.call_types import Held
from gateway.ledger.ledger import BYTES_SLICE
from gateway.providers.faults import account_fault, provider_fault, unreachable
from gateway.providers.network import Broken, Incoming, Network, NotSent
from gateway.proxy.affinity import Seals
from gateway.proxy.caller import Call
from gateway.proxy.ending import NOT_SENT, Ending, Reply, timed
from gateway.proxy.headers import outgoing, returned_headers
from gateway.proxy.relay import Relay
from gateway.settings import Settings
from gateway.web import has_left

# A provider that has sent its stream's last event gets this long to close.
AFTER_END_SECONDS = 1


class Attempt:
    # Gathered only where the next turn could go to another provider.
    seals: Seals | None = None
    status = 0
    provider_seconds = 0.0
    # Why the gateway stopped the call, or answers in the provider's place.
    error: GatewayError | None = None
    _sent = _abandoned = _aborted = _is_overdue = _has_stalled = _is_stream = False
    _received_bytes = 0
    _cut_by: str | None = None
    _body = b""

    def __init__(
        self,
        call: Call,
        plan: Plan,
        hold: Held,
        settings: Settings,
        relay: Relay | None,
        timeout_seconds: float | None = None,
    ) -> None:
        """A probe has no relay, since nobody reads its answer."""
        self.call = call
        self.hold = hold
        self.plan = plan
        self._relay = relay
        self._settings = settings
        longest = timeout_seconds or settings.provider_timeout_seconds
        self._timeout_seconds = min(longest, plan.route.provider.config.timeout_seconds or longest)
        self.started = self._heard_at = time.monotonic()
        self._deadline = asyncio.Timeout(None)
        self.headers: CIMultiDict[str] = CIMultiDict()

    async def forward(self, network: Network) -> None:
        """Sends the call and relays all of the answer but its end, which waits for the settlement."""
        hold, route = self.hold, self.plan.route
        dialect = self.plan.provider_dialect
        request = outgoing(
            self.call.request,
            dialect,
            route,
            dialect.path,
            self.plan.body(hold.grants.output_tokens),
            is_translated=self.plan.is_translated,
        )
        if form := self.call.form:
            request.streamed = form.with_field("model", route.model)
        self._meter = self.plan.meter(hold.grants.output_tokens, keep_text=bool(hold.wraps_up))
        try:
            if credentials := route.provider.transport.credentials:
                # The provider's clock starts after this wait, which costs nothing however it ends.
                await credentials.get()
                self.started = self._heard_at = time.monotonic()
            # A slice of time is cut to the millisecond. The far longer time-outs are swept for.
            if 0 < hold.grants.time_ms < int(self._settings.provider_timeout_seconds * 1000):
                self._deadline = asyncio.timeout(hold.grants.time_ms / 1000)
            async with self._deadline:
                self._sent = True
                try:
                    answer = await route.provider.transport.send(network, request)
                finally:
                    self._sent = not request.is_connecting
                del request
                self.status, self.headers = answer.status, returned_headers(answer.headers)
                stream_type = self._meter.stream_type(self.headers.get("Content-Type", ""))
                if stream_type and self.status == 200:
                    self.headers["Content-Type"] = stream_type
                    async with answer:
                        await self._relay_stream(answer)
                else:
                    await self._read_whole(answer)
        except NotSent as error:
            self._sent, self.error = False, unreachable(route, error)
        except TimeoutError as error:
            if not self._sent:
                self.error = unreachable(route, NotSent(type(error).__name__))
            elif self._deadline.expired() and not self._is_overdue:
                self._outran("time", describe("compute_ms", hold.grants.time_ms))
            else:
                self._abandon("provider_timeout", f"The provider {route.provider.name} took too long.")
        except Broken:
            pass  # The connection broke. The meter knows how far the answer got.
        except BaseException:
            self._abandoned = self._sent
            raise
        finally:
            self.provider_seconds = time.monotonic() - self.started

    def cut_if_overdue(self, now: float) -> None:
        if not self._sent:
            return
        heard_at = max(self._heard_at, self._relay.waited_until) if self._relay else self._heard_at
        too_long = now - self.started > self._timeout_seconds
        if (
            too_long or now - heard_at > self._settings.provider_silence_seconds
        ) and not self._deadline.expired():
            self._is_overdue = True
            self._deadline.reschedule(0)

    def stalls(self, silent_since: float) -> bool:
        """True once: when the provider has been silent since then, and the client has given up."""
        if self._heard_at > silent_since or self._has_stalled or not (self._relay and self._sent):
            return False
        self._has_stalled = has_left(self.call.request)
        return self._has_stalled

    def _abandon(self, code: str, message: str) -> None:
        self._abandoned, self.error = True, GatewayError(code, message)

    def _outran(self, grant: str, amount: str) -> None:
        self._cut_by = grant
        message = f"The call was cut when it had used the {amount} that {self.hold.account} could give it."
        self._abandon("budget_slice_exceeded", message)

    def _takes(self, chunk: bytes) -> bool:
        self._received_bytes += len(chunk)
        self._heard_at = time.monotonic()
        if self._received_bytes <= (self.hold.grants.answer_bytes or BYTES_SLICE["wanted"]):
            return True
        if 0 < self.hold.grants.answer_bytes < BYTES_SLICE["wanted"]:
            self._outran("bytes", describe("bandwidth_bytes", self.hold.grants.answer_bytes))
        else:
            self._abandon("provider_error", f"The answer was cut at {BYTES_SLICE['wanted']:,} bytes.")
        return False

    async def _read_whole(self, answer: Incoming) -> None:
        chunks: list[bytes] = []
        may_be_stream = self.plan.request.stream and self.status == 200
        try:
            async with answer:
                while chunk := await answer.read():
                    if not self._takes(chunk):
                        return
                    chunks.append(chunk)
                    if may_be_stream and len(start := b"".join(chunks)) >= sse.START_BYTES:
                        may_be_stream = False
                        # Some servers label their streams as plain text.
                        if sse.starts_stream(start):
                            self.headers["Content-Type"] = "text/event-stream"
                            await self._relay_stream(answer, start)
                            return
        except Broken:
            if answer.status < 300:
                raise
        self._body = b"".join(chunks)
        self._meter.read_body(answer.status, self._body)
        if answer.status >= 300:
            self.error = provider_fault(self.plan.route, answer.status, answer.headers, self._body)

    async def _relay_stream(self, answer: Incoming, chunk: bytes = b"") -> None:
        """`chunk` is what has been read of it already."""
        meter, relay, self._is_stream = self._meter, self._relay, True
        if relay:
            await relay.begin_stream(self.headers)
        while True:
            if chunk and (events := meter.feed(chunk)) and relay:
                if self.seals:
                    self.seals.read(events)
                await relay.write(events)
            if meter.fault:
                self.error = meter.fault
                return
            if chunk and relay and relay.client_left and self.plan.route.provider.on_disconnect == "abort":
                self._aborted = True
                return
            chunk = await (answer.read_within(AFTER_END_SECONDS) if meter.ended else answer.read())
            if not chunk:
                meter.read_end()
            if not chunk or not self._takes(chunk):
                return

    def end(self) -> Ending:
        """Once the provider's side is over."""
        return Ending(
            self._outcome() if self._sent else NOT_SENT,
            self._abandoned,
            self._cut_by,
            math.ceil(self.provider_seconds * 1000),
            self.call.body_bytes,
            self._received_bytes,
            self.headers.get("x-request-id") or self.headers.get("request-id"),
            self._aborted,
        )

    def _outcome(self) -> Outcome:
        meter = self._meter
        if self._is_stream:
            self._body = meter.finish()
        if self.seals:
            self.seals.read(self._body)
        outcome = meter.outcome(aborted=self._aborted)
        if outcome.reported and meter.is_bare_error:
            is_quick = self.provider_seconds <= self._settings.quick_failure_seconds
            return timed(outcome, self.status, is_quick=is_quick)
        return outcome

    @property
    def route_failed(self) -> bool:
        """Whether another route might do better. The client has seen nothing yet."""
        if self._is_stream:
            return False
        if self._abandoned:
            return self._is_overdue and self.plan.route.provider.config.timeout_seconds is not None
        refused_us = self.error is not None and self.error.code == "provider_account_error"
        return self.status in (0, 408, 429) or self.status >= 500 or refused_us

    def reply(self, ending: Ending) -> Reply:
        """What is left to pass on, in the provider's API."""
        outcome, route, error = ending.outcome, self.plan.route, self.error
        if not outcome.failed:
            return Reply(self.status, self.headers, self._body, None if self._is_stream else error)
        body = route.provider.transport.without_secrets(self._body)
        if error is None and not outcome.reported:
            message = (
                f"The provider {route.provider.name} broke off, "
                "or sent something other than its API's answer."
            )
            error = GatewayError("provider_error", message)
        elif self._is_stream and outcome.reported:
            faults = (account_fault(route, self.status, sse.fields(event)[1]) for event in sse.events(body))
            error = next(filter(None, faults), None)
            body = b"" if error else body
        return Reply(self.status, self.headers, body, error)
