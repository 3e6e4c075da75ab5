"""The one way in for a request's body, which counts against `max_buffered_bytes` while it is in memory."""

import asyncio
import contextlib
import io
import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import IO, Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from gateway import json_limits
from gateway.admission.shares import FairShare, Sender
from gateway.admission.turns import Turns
from gateway.errors import GatewayError
from gateway.settings import Settings
from gateway.web import ENCODINGS, unknown_encoding

# A plain body up to this size may be read before its sender is known, so it counts only once it is whole.
SMALL_BODY_BYTES = 64 * 1024
# A body that comes to less than this in memory is parsed in a fraction of a millisecond, without a turn.
LIGHT_BYTES = 512 * 1024
# About what it takes to receive a byte, which the event loop does outside any request's turn.
_RECEIVING_SECONDS = 1e-9
_NO_TURN = contextlib.nullcontext()
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\Z)")


class Admission:
    """One for each worker."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self.settings = settings
        self.turns = Turns()
        self.buffered = FairShare(
            settings().max_buffered_bytes, "buffered request bytes", "max_buffered_bytes"
        )

    def room(self, request: web.BaseRequest, sender: Sender) -> "Room":
        return Room(self, request, sender)


class Room:
    """One request's part of the worker's memory and time, which it has until its block ends."""

    __slots__ = (
        "_admission",
        "_paced_bytes",
        "_request",
        "_seconds_left",
        "_sender",
        "is_heavy",
        "is_small",
        "parsed_bytes",
        "received_bytes",
        "taken",
    )

    def __init__(self, admission: Admission, request: web.BaseRequest, sender: Sender) -> None:
        self._admission, self._request, self._sender = admission, request, sender
        length, is_plain = request.content_length, "Content-Encoding" not in request.headers
        self.is_small = length is not None and length <= SMALL_BODY_BYTES and is_plain
        self.taken, self.is_heavy = 0, not is_plain or (length or 0) > LIGHT_BYTES
        # Of waiting for the client. Waiting for a turn is not its fault.
        self._seconds_left = math.inf
        # What the body comes to while it is parsed.
        self.parsed_bytes = 0
        # After decompression.
        self.received_bytes = self._paced_bytes = 0

    async def __aenter__(self) -> Self:
        await self.line_up()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.resize(0)
        if isinstance(error, GatewayError):
            # Its frames often refer back to it, and would keep the body until the next collection.
            error.__traceback__ = error.__cause__ = error.__context__ = None

    def take(self, size: int) -> None:
        """For whatever else the request keeps in memory."""
        buffered = self._admission.buffered
        if self.taken + size > buffered.most:
            message = (
                f"The request needs over {buffered.most:,} bytes of memory, "
                "which is all that max_buffered_bytes allows one."
            )
            raise GatewayError("request_too_large", message)
        buffered.take(self._sender, size, self.taken)
        self.taken += size

    def resize(self, size: int) -> None:
        if size > self.taken:
            self.take(size - self.taken)
        elif size < self.taken:
            self._admission.buffered.give_back(self._sender, self.taken - size)
            self.taken = size

    def line_up(self) -> Awaitable[None]:
        """Behind the tree's other requests that are about to start."""
        return self._admission.turns.start(self._sender.tag)

    def turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Around each step, free of awaits, that takes time in proportion to the body."""
        return self._admission.turns.take(self._sender.tag) if self.is_heavy else _NO_TURN

    async def fit_parsed(self, body: bytes, elements_max: int = json_limits.ELEMENTS_MAX) -> None:
        """Before JSON is parsed: refuses it if it is past a limit, and takes room for what it will become."""
        if (elements := json_limits.glance(body, elements_max)) is not None:
            is_wide = json_limits.may_be_wide(body)
        else:
            steps = json_limits.examine(body, elements_max)
            while elements is None:
                async with self.turn():
                    try:
                        next(steps)
                    except StopIteration as end:
                        elements, is_wide = end.value
        self.parsed_bytes = json_limits.weight(len(body), elements, is_wide=is_wide)
        self.resize(self.parsed_bytes)
        self.is_heavy |= self.taken > LIGHT_BYTES

    async def read(self, limit: int) -> bytes:
        """The whole body, which has `client_timeout_seconds` to arrive."""
        content = self._request.content
        if self.is_small and content.is_eof() and content.total_bytes <= limit and not content.exception():
            # It came with its headers, as most do.
            self.received_bytes = content.total_bytes
            return content.read_nowait()
        self._seconds_left = self._admission.settings().client_timeout_seconds
        if not self.is_heavy:
            # It is taken as fast as it comes, so its connection need not pause between the pieces.
            content.set_read_chunk_size(min(self._request.content_length or 0, limit))
        # It grows in place and gives its bytes without a copy, so no step takes longer for a larger body.
        pieces = io.BytesIO()
        while chunk := await self.next_chunk(limit):
            if not self.is_small:
                self.take(len(chunk))
            async with self.turn():
                pieces.write(chunk)
        body, encoding = pieces.getvalue(), self._request.headers.get("Content-Encoding")
        # Some clients name their character set there, and send plain JSON.
        if encoding and encoding.lower() not in (*ENCODINGS, "identity") and not _JSON_START.match(body):
            raise unknown_encoding()
        return body

    async def spool(self, file: IO[bytes], limit: int) -> None:
        """Writes the body to a file. It takes no room, and may take any time as long as it keeps arriving."""
        while chunk := await self.next_chunk(limit):
            await asyncio.to_thread(file.write, chunk)

    async def next_chunk(self, limit: int) -> bytes:
        """Empty at the end of the body, of which `limit` is the greatest size. `take` what is kept of it."""
        content, seconds = self._request.content, self._admission.settings().client_timeout_seconds
        if (self._request.content_length or 0) > limit:
            raise _too_large(limit)
        try:
            if content.at_eof() and not content.exception():
                return b""
            if self.is_heavy:
                # Taking a chunk has the next one decompressed, or received.
                unseen, self._paced_bytes = content.total_bytes - self._paced_bytes, content.total_bytes
                async with self._admission.turns.take(self._sender.tag, unseen * _RECEIVING_SECONDS):
                    chunk = content.read_nowait()
            else:
                chunk = content.read_nowait()
            if not chunk and not content.at_eof():
                started = time.monotonic()
                async with asyncio.timeout(min(seconds, self._seconds_left)):
                    chunk = await content.readany()
                self._seconds_left -= time.monotonic() - started
        except TimeoutError:
            message = f"The request's body did not arrive within {seconds:g} s."
            raise GatewayError("request_timeout", message) from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            message = "The request's body was cut short or wrongly encoded."
            raise GatewayError("invalid_request", message) from None
        self.received_bytes += len(chunk)
        self.is_heavy |= self.received_bytes > LIGHT_BYTES
        if self.received_bytes > limit:
            raise _too_large(limit)
        return chunk


def _too_large(limit: int) -> GatewayError:
    return GatewayError("request_too_large", f"The request's body is over the limit of {limit:,} bytes.")
