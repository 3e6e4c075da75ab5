"""The one HTTP client that every transport sends with. Its libraries' types and errors stop here."""

import asyncio
import errno
import functools
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from types import TracebackType
from typing import Self

import aiohttp
from msgspec import Struct
from multidict import CIMultiDict

from gateway.providers.connection import UNREAD_BYTES_MAX, Answer
from gateway.providers.connection import StreamedBody as StreamedBody
from gateway.providers.pool import Address as Address
from gateway.providers.pool import Pool

# A peer resets a connection when it closes with data unread. A later reset may be a proxy's time-out.
RESET_SECONDS = 1
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class NotSent(Exception):
    """The request never reached the provider. The message names the kind of failure."""


class NoCredential(NotSent):
    """The gateway has none to sign the request with. The message says what to check."""


class Broken(Exception):
    """The connection failed after the provider may have read the request."""


class Garbled(Exception):
    """An answer can't be reframed any further. The argument is what could be, of the last chunk."""


class Outgoing(Struct):
    """A request in the provider's API, before its transport has addressed and signed it."""

    path: str
    model: str
    body: bytes | None
    headers: CIMultiDict[str]
    query: Mapping[str, str] | None = None
    method: str = "POST"
    # Sent in place of `body`.
    streamed: StreamedBody | None = None
    # Stays true if the wait for a connection is cancelled, in which case nothing was sent.
    is_connecting: bool = False


class Incoming:
    """An answer whose headers have come. Read it inside `async with`, which turns a failure into Broken."""

    __slots__ = ("_answer", "_release", "headers", "read", "status")

    def __init__(self, answer: Answer, release: Callable[[], None]) -> None:
        self._answer, self._release = answer, release
        self.status = answer.status
        self.headers: Mapping[str, str] = answer.headers
        # The next bytes, as many as have come; empty at the end.
        self.read: Callable[[], Awaitable[bytes]] = answer.read
        if answer.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
            self.read = functools.partial(anext, _inflated(answer), b"")

    async def read_within(self, seconds: float) -> bytes:
        """As `read`, but empty if nothing comes in time."""
        if self._answer.is_complete:
            return await self.read()
        try:
            async with asyncio.timeout(seconds):
                return await self.read()
        except TimeoutError:
            return b""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._release()
        if isinstance(error, OSError | zlib.error):
            raise Broken(type(error).__name__) from error


async def _inflated(answer: Answer) -> AsyncIterator[bytes]:
    """In pieces, since a few bytes can stand for very many."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    while packed := await answer.read():
        piece = b""
        while packed or len(piece) == UNREAD_BYTES_MAX:
            if inflater.eof:
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            if piece := inflater.decompress(packed, UNREAD_BYTES_MAX):
                yield piece
            if packed := inflater.unused_data or inflater.unconsumed_tail:
                await asyncio.sleep(0)


class Reframed(Incoming):
    """An answer in another framing. `feed` converts each chunk, and is given an empty one at the end."""

    __slots__ = ("_feed", "_is_garbled", "_read_framed")

    def __init__(self, answer: Incoming, feed: Callable[[bytes], bytes], headers: Mapping[str, str]) -> None:
        super().__init__(answer._answer, answer._release)
        self.headers = merged = CIMultiDict(answer.headers)
        merged.update(headers)
        self.read, self._read_framed, self._feed, self._is_garbled = self._read, answer.read, feed, False

    async def _read(self) -> bytes:
        while not self._is_garbled:
            chunk = await self._read_framed()
            try:
                converted = self._feed(chunk)
            except Garbled as error:
                converted, self._is_garbled = error.args[0], True
            if converted or not (chunk or self._is_garbled):
                return converted
        raise Broken("Garbled")


def _head(address: Address, request: Outgoing) -> str:
    """The request's first line and its headers."""
    headers = address.headers.copy()
    headers.update(request.headers)
    if request.streamed:
        headers["Content-Type"] = request.streamed.content_type
        headers["Content-Length"] = str(request.streamed.size)
    elif request.body is not None or request.method != "GET":
        headers["Content-Length"] = str(len(request.body or b""))
    target = address.target_of(address.url.extend_query(request.query)) if request.query else address.target
    lines = [f"{request.method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    whole = "".join(lines)
    if "\r" in whole or "\n" in whole or "\0" in whole:
        raise NotSent("a header has a control character")
    return "\r\n".join(lines)


def _was_unread(error: OSError, seconds: float) -> bool:
    """For a connection that failed before any answer."""
    return error.errno == errno.EPIPE or (error.errno == errno.ECONNRESET and seconds < RESET_SECONDS)


class Network:
    def __init__(self) -> None:
        self._pool = Pool()

    async def close(self) -> None:
        await self._pool.close()

    async def send(self, address: Address, request: Outgoing) -> Incoming:
        """It is sent once: never again after a failure, nor on to where a redirect points."""
        pool, head, started = self._pool, _head(address, request), time.monotonic()
        request.is_connecting = True
        try:
            connection = pool.take_idle(address) or await pool.open(address)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NotSent(type(error).__name__) from error
        request.is_connecting = False
        release = functools.partial(pool.give_back, address, connection)
        try:
            answer = await connection.ask(
                f"{head}\r\n{connection.headers}\r\n".encode(errors="surrogateescape"),
                request.streamed or request.body or b"",
            )
        except BaseException as error:
            has_answered = connection.has_answered
            release()
            if not isinstance(error, OSError):
                raise
            if not has_answered and _was_unread(error, time.monotonic() - started):
                raise NotSent("it closed the connection with the request unread") from error
            raise Broken(type(error).__name__) from error
        return Incoming(answer, release)
