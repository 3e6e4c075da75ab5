"""One open HTTP/1.1 connection to a provider, and the answer that is arriving on it. llhttp does the parsing.

Every failure is an OSError.
"""

import asyncio
import errno
import fcntl
import sys
import termios
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import httptools
from multidict import CIMultiDict

# A slow client's stream is paused at this.
UNREAD_BYTES_MAX = 64 * 1024
# Of headers, trailers or framing in a row.
OVERHEAD_BYTES_MAX = 256 * 1024
# A larger body is not copied to join its headers.
_JOINED_BYTES_MAX = 16 * 1024
# More than TLS sends to close a connection, and less than any request.
_CLOSING_BYTES = 64


class StreamedBody(Protocol):
    """A body that is too large to keep in memory."""

    content_type: str

    @property
    def size(self) -> int: ...

    def chunks(self) -> AsyncIterator[bytes]: ...


class Answer:
    """The answer to one request. The `on_` methods are the parser's."""

    # 0 until all the headers have come.
    status = 0
    has_begun = is_complete = keeps_alive = False
    error: OSError | None = None
    _unread_bytes = _overhead_bytes = 0
    _waiter: asyncio.Future[None] | None = None
    # The parser looks for these too, and is slow to find that one is missing.
    on_url = on_status = on_chunk_header = on_chunk_complete = None

    def __init__(self, transport: asyncio.Transport) -> None:
        self.headers: CIMultiDict[str] = CIMultiDict()
        self._transport = transport
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second answer")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.add(name.decode("latin-1"), value.decode(errors="surrogateescape").rstrip())

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()

    def feed(self, data: bytes) -> None:
        self.has_begun, before = True, len(self._chunks)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.fail(ConnectionError("The answer is not HTTP"))
        if len(self._chunks) > before:
            self._unread_bytes, self._overhead_bytes = self._unread_bytes + len(data), 0
            if self._unread_bytes >= UNREAD_BYTES_MAX:
                self._transport.pause_reading()
        else:
            self._overhead_bytes += len(data)
            if self._overhead_bytes > OVERHEAD_BYTES_MAX:
                return self.fail(ConnectionError("The answer's headers are too long"))
        return self.wake()

    def feed_end(self) -> None:
        """The peer has closed in good order, which is how an answer of no stated length ends."""
        is_chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        if self.status and not (self.error or is_chunked or "Content-Length" in self.headers):
            self.is_complete = True
        self.fail(ConnectionError("The provider closed the connection"))

    def fail(self, error: OSError) -> None:
        """What has come can still be read."""
        self.error, self.keeps_alive = self.error or error, False
        self._transport.abort()
        self.wake()

    def detach(self) -> None:
        """The parser and a raised error refer back to this, and would keep it until the next collection."""
        del self._parser
        self.error = ConnectionError("The answer was given up")

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def change(self) -> asyncio.Future[None]:
        """Done when anything happens on the connection."""
        if self.error:
            raise self.error
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    @property
    def is_paused(self) -> bool:
        return self._unread_bytes >= UNREAD_BYTES_MAX

    async def read(self) -> bytes:
        """The next bytes, as many as have come; empty at the end."""
        while not self._chunks:
            if self.is_complete:
                return b""
            await self.change()
        data = b"".join(self._chunks)
        self._chunks.clear()
        if self._unread_bytes >= UNREAD_BYTES_MAX and not self.error:
            self._transport.resume_reading()
        self._unread_bytes = 0
        return data


class Connection(asyncio.Protocol):
    """It reports a broken pipe when the peer closes before it has received the whole request."""

    idle_since = 0.0
    # Lines that every request on it has.
    headers = ""
    _answer: Answer | None = None
    _is_writing_paused = _is_unreceived = False
    _bytes_to_upload = 0

    def __init__(self, transport: asyncio.Transport, on_close: Callable[["Connection"], None]) -> None:
        self.transport, self._on_close = transport, on_close
        transport.set_protocol(self)

    async def ask(self, head: bytes, body: bytes | StreamedBody) -> Answer:
        """Returns once the answer's headers have come. However it ends, `finish` must follow."""
        answer = self._answer = Answer(self.transport)
        if not isinstance(body, bytes):
            self.transport.write(head)
            await self._upload(body, answer)
        elif len(body) <= _JOINED_BYTES_MAX:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))
        while not answer.status:
            await answer.change()
        return answer

    async def _upload(self, body: StreamedBody, answer: Answer) -> None:
        def is_over() -> bool:
            return answer.status >= 300 or answer.is_complete or self.transport.is_closing()

        self._bytes_to_upload = body.size
        async for chunk in body.chunks():
            while self._is_writing_paused and not is_over():
                await answer.change()
            if is_over():
                return
            self.transport.write(chunk)
            self._bytes_to_upload -= len(chunk)

    @property
    def has_answered(self) -> bool:
        return self._answer is not None and self._answer.has_begun

    def finish(self) -> bool:
        """Returns whether it can take another request. If not, it is closed."""
        answer, self._answer = self._answer, None
        if answer:
            answer.detach()
            is_all_sent = not (self._bytes_to_upload or self.transport.get_write_buffer_size())
            if answer.keeps_alive and is_all_sent and not answer.is_paused:
                return True
        self.transport.abort()
        return False

    def data_received(self, data: bytes) -> None:
        if self._answer is None:
            self.transport.abort()
        elif not self._answer.error:
            self._answer.feed(data)

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        if self._answer:
            self._answer.wake()

    def eof_received(self) -> None:
        # A peer that has read the request acknowledges it as it closes. One that had closed already doesn't.
        if socket := self.transport.get_extra_info("socket"):
            try:
                unacknowledged = fcntl.ioctl(socket.fileno(), termios.TIOCOUTQ, bytes(4))
                self._is_unreceived = int.from_bytes(unacknowledged, sys.byteorder) > _CLOSING_BYTES
            except (OSError, ValueError):
                pass  # Only Linux tells. Elsewhere the call stays in doubt.
        if self._is_writing_paused:
            # The transport would wait to write the rest.
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close(self)
        if not (answer := self._answer):
            return
        if not answer.status and (self._is_unreceived or self._is_writing_paused or self._bytes_to_upload):
            answer.fail(BrokenPipeError(errno.EPIPE, "The request was not received"))
        elif exc:
            answer.fail(exc if isinstance(exc, OSError) else ConnectionError(type(exc).__name__))
        else:
            answer.feed_end()
