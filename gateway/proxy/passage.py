"""One held call on one route: forwarding it, relaying the answer, and what the way it ended costs."""

import asyncio
import math
import time
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from gateway.amounts import describe, format_credits
from gateway.dialects import Outcome, Plan
from gateway.errors import GatewayError
from gateway.ledger.calls import NOTHING, CallHold
from gateway.ledger.ledger import BYTES_SLICE
from gateway.names import new_id
from gateway.proxy.holder import Call
from gateway.proxy.upstream import (
    NOT_SENT,
    Upstream,
    account_fault,
    provider_fault,
    returned_headers,
    unreachable,
    without_secret,
)
from gateway.settings import Settings

# Below this much unsent data a write can't block, and needs no timer.
WRITE_BUFFER_BYTES = 64 * 1024
# A provider that has sent its stream's last event gets this long to close.
AFTER_END_SECONDS = 1
REQUEST_ID_CHARS_MAX = 200
_NOT_SENT = Outcome("released", None, True, False, False, None, "")


async def _last_words(content: aiohttp.StreamReader) -> bytes:
    if content.is_eof():
        return content.read_nowait()
    try:
        return await asyncio.wait_for(content.readany(), AFTER_END_SECONDS)
    except TimeoutError:
        return b""


class Passage:
    def __init__(self, call: Call, plan: Plan, hold: CallHold, settings: Settings) -> None:
        self.hold = hold
        self.plan = plan
        self.outcome = _NOT_SENT
        self.charged: tuple[int, ...] = NOTHING
        self.basis = "released"
        self.status = 0
        self.provider_seconds = 0.0
        # Why the gateway stopped the call, or answers in the provider's place.
        self.error: GatewayError | None = None
        self._call = call
        self._settings = settings
        self._sent = self._abandoned = self._aborted = self._client_left = False
        self._received_bytes = 0
        self._started = self._heard_at = time.monotonic()
        # A slice of time is cut to the millisecond. The far longer time-outs are swept for.
        is_sliced = 0 < hold.time_slice_ms < int(settings.provider_timeout_seconds * 1000)
        self._deadline = asyncio.timeout(hold.time_slice_ms / 1000 if is_sliced else None)
        self._is_overdue = False
        self._cut_by: str | None = None
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._body = b""
        self._stream: web.StreamResponse | None = None

    async def forward(self, upstream: Upstream) -> None:
        """Sends the call and relays all of the answer but its end, which waits for the settlement."""
        hold, route = self.hold, self.plan.route
        body = self.plan.body(hold.output_limit)
        self._meter = self.plan.meter(hold.output_limit, keep_text=hold.wraps_up)
        try:
            async with self._deadline:
                self._sent = True
                answer = await upstream.send(route, self._call.dialect.path, body, self._call.request)
                del body
                async with answer:
                    self.status, self._headers = answer.status, returned_headers(answer)
                    is_stream = self._headers.get("Content-Type", "").lower().startswith("text/event-stream")
                    await (self._relay_stream if is_stream and self.status == 200 else self._read_whole)(
                        answer
                    )
        except NOT_SENT as error:
            self._sent, self.error = False, unreachable(route, error)
        except TimeoutError:
            if self._deadline.expired() and not self._is_overdue:
                self._outran("time", describe("compute_ms", hold.time_slice_ms))
            else:
                self._abandon("provider_timeout", f"The provider {route.provider.name} took too long.")
        except (aiohttp.ClientError, OSError):
            pass  # The connection broke. The meter knows how far the answer got.
        except BaseException:
            self._abandoned = True
            raise
        finally:
            self.provider_seconds = time.monotonic() - self._started

    def cut_if_overdue(self, now: float) -> None:
        settings = self._settings
        too_long = now - self._started > settings.provider_timeout_seconds
        if (
            too_long or now - self._heard_at > settings.provider_silence_seconds
        ) and not self._deadline.expired():
            self._is_overdue = True
            self._deadline.reschedule(0)

    def _abandon(self, code: str, message: str) -> None:
        self._abandoned, self.error = True, GatewayError(code, message)

    def _outran(self, grant: str, amount: str) -> None:
        self._cut_by = grant
        message = f"The call was cut when it had used the {amount} that {self.hold.account} could give it."
        self._abandon("budget_slice_exceeded", message)

    def _takes(self, chunk: bytes) -> bool:
        self._received_bytes += len(chunk)
        self._heard_at = time.monotonic()
        if self._received_bytes <= (self.hold.answer_bytes or BYTES_SLICE["wanted"]):
            return True
        if 0 < self.hold.answer_bytes < BYTES_SLICE["wanted"]:
            self._outran("bytes", describe("bandwidth_bytes", self.hold.answer_bytes))
        else:
            self._abandon("provider_error", f"The answer was cut at {BYTES_SLICE['wanted']:,} bytes.")
        return False

    async def _read_whole(self, answer: aiohttp.ClientResponse) -> None:
        chunks = []
        try:
            while chunk := await answer.content.readany():
                if not self._takes(chunk):
                    return
                chunks.append(chunk)
        except aiohttp.ClientPayloadError:
            if answer.status < 300:
                raise
        self._body = b"".join(chunks)
        self._meter.read_body(answer.status, self._body)
        if answer.status >= 300:
            self.error = provider_fault(self.plan.route, answer, self._body)

    async def _relay_stream(self, answer: aiohttp.ClientResponse) -> None:
        meter, content = self._meter, answer.content
        self._stream = web.StreamResponse(headers=self._answer_headers(self.hold.remaining_nanos))
        # Tells nginx, if it is in front, not to gather the events.
        self._stream.headers["X-Accel-Buffering"] = "no"
        try:
            await self._stream.prepare(self._call.request)
        except ConnectionError:
            self._client_left = True
        while (chunk := await (_last_words(content) if meter.ended else content.readany())) and self._takes(
            chunk
        ):
            if relayed := meter.feed(chunk):
                await self._write(relayed)
            if meter.fault:
                self.error = meter.fault
                return
            if self._client_left and self.plan.route.provider.on_disconnect == "abort":
                self._aborted = True
                return

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        """Waits for a slow client, which slows the provider's stream, and drops one that has stalled."""
        transport = self._call.request.transport
        if self._client_left or transport is None or self._stream is None:
            self._client_left = True
            return
        write = self._stream.write_eof if last else self._stream.write
        try:
            if transport.get_write_buffer_size() + len(data) < WRITE_BUFFER_BYTES // 2:
                await write(data)
            else:
                # While the client keeps the gateway waiting, the provider isn't silent.
                self._heard_at = time.monotonic() + self._settings.client_timeout_seconds
                async with asyncio.timeout(self._settings.client_timeout_seconds):
                    await write(data)
        except (ConnectionError, TimeoutError):
            self._client_left = True
            transport.abort()

    def settlement(self) -> dict[str, Any]:
        """Decides the charge, once the provider's side is over. Returns the request for settle_call.lua."""
        hold = self.hold
        if self._stream is not None:
            self._body = self._meter.finish()
        outcome = self.outcome = self._meter.outcome(aborted=self._aborted) if self._sent else _NOT_SENT
        # A provider may work on after the gateway has stopped listening.
        basis = self.basis = "hold" if self._abandoned and outcome.basis != "usage" else outcome.basis
        entry: dict[str, Any] = {"basis": basis}
        if basis != "released":
            nanos, tokens = hold.held[:2]
            if (charge := outcome.charge) and basis != "hold":
                entry |= {"model": charge.model, "usage": charge.usage, "rates": charge.rates}
                capped = basis == "estimate"
                nanos, tokens = (
                    (min(nanos, charge.nanos), min(tokens, charge.tokens))
                    if capped
                    else (charge.nanos, charge.tokens)
                )
            elapsed_ms = math.ceil(self.provider_seconds * 1000)
            self.charged = (
                nanos,
                tokens,
                1,
                min(elapsed_ms, hold.time_slice_ms or elapsed_ms),
                self._call.body_bytes + min(self._received_bytes, hold.answer_bytes or self._received_bytes),
                0,
            )
        entry["charged"] = self.charged
        if request_id := self._headers.get("x-request-id") or self._headers.get("request-id"):
            entry["request_id"] = request_id[:REQUEST_ID_CHARS_MAX]
        request: dict[str, Any] = {"entry": entry}
        if cut_by := self._cut_by or (outcome.truncated and "output"):
            request |= {"cut_by": cut_by, "handoff_id": new_id("handoff", hold.tag)}
        if hold.wraps_up and outcome.text:
            request["note"] = outcome.text
        return request

    @property
    def route_failed(self) -> bool:
        """Whether another route might do better. The client has seen nothing yet."""
        if self._stream is not None or self._abandoned:
            return False
        refused_us = self.error is not None and self.error.code == "provider_account_error"
        return self.status in (0, 408, 429) or self.status >= 500 or refused_us

    def _answer_headers(self, remaining_nanos: int | None) -> CIMultiDict[str]:
        headers = self._headers.copy()
        headers["x-farebox-call-id"] = self.hold.id
        if remaining_nanos is not None:
            headers["x-farebox-remaining"] = format_credits(remaining_nanos)
        limit = self.plan.limit_sent(self.hold.output_limit)
        if limit and limit != self.plan.client_limit:
            headers["x-farebox-output-limit"] = str(limit)
        return headers

    async def answer(self, remaining_nanos: int | None) -> web.StreamResponse:
        """The end of the client's answer."""
        outcome, route, error = self.outcome, self.plan.route, self.error
        body = without_secret(route, self._body) if outcome.failed else self._body
        if error is None and outcome.failed and not outcome.reported:
            message = (
                f"The provider {route.provider.name} broke off, "
                "or sent something other than its API's answer."
            )
            error = self.error = GatewayError("provider_error", message)
        if self._stream is not None:
            if error and outcome.failed and not outcome.reported:
                body += self._call.dialect.error_event(error)
            elif outcome.reported and (fault := account_fault(route, self.status, body)):
                body = self._call.dialect.error_event(fault)
            await self._write(body, last=True)
            return self._stream
        headers = self._answer_headers(remaining_nanos)
        headers["x-farebox-cost"] = format_credits(self._call.charged_nanos)
        if self.basis == "hold":
            headers["x-should-retry"] = "false"
        if error:
            error.headers = {
                name: value for name, value in headers.items() if name.startswith("x-")
            } | error.headers
            raise error
        return web.Response(body=body, status=self.status, headers=headers)
