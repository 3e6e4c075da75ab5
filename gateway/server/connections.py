"""Clients' connections outside a request: headers that are slow to come, or malformed, and unread answers."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import structlog
from aiohttp import web
from aiohttp.http_exceptions import ContentEncodingError

from gateway import metrics
from gateway.errors import GatewayError
from gateway.web import json_response, unknown_encoding

# Longer than a load balancer keeps an idle connection, so that it is the one to close.
KEEP_ALIVE_SECONDS = 650
# After refusing a body, the server discards what arrives for this long, so that the sender can read why.
LINGER_SECONDS = 2
# Past this many connections that owe their headers the oldest is closed, which leaves sockets for calls.
AWAITED_MAX = 10_000
# Past twice this, a body is received and decompressed only as its request reads it, in its tree's turns.
UNREAD_BYTES = 16 * 1024
HEADERS_MAX = 128
HEADER_BYTES_MAX = 8190

log = structlog.get_logger()


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, connections: "Connections") -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            lingering_time=LINGER_SECONDS,
            read_bufsize=UNREAD_BYTES,
            max_headers=HEADERS_MAX,
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )
        self.is_in_handler = self._is_discarding = False
        self._connections = connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.await_headers(self)

    def data_received(self, data: bytes) -> None:
        if self._is_discarding:
            return
        if data and not self.is_in_handler:
            self._connections.await_headers(self)
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._connections.awaited.pop(self, None)
        super().connection_lost(exc)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        self.is_in_handler = False
        if not request.content.is_eof() and "Content-Encoding" in request.headers:
            # aiohttp would decompress the rest of a refused body to discard it, serving nobody meanwhile.
            self._is_discarding = True
            resp.force_close()
        return await super().finish_response(request, resp, start_time)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        # The parser's own message quotes the line that it stopped at, which may hold a key.
        error = GatewayError(
            "invalid_request",
            f"The request is not valid HTTP/1.1, or has over {HEADERS_MAX} headers, "
            f"or a line of over {HEADER_BYTES_MAX:,} bytes.",
        )
        if isinstance(exc, ContentEncodingError):
            error = unknown_encoding()
        metrics.REFUSALS.labels(error.code).inc()
        log.info("refused", code=error.code, cause=type(exc).__name__)
        response = json_response(error.openai_body(), error.status)
        response.force_close()
        return response

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size() if self.transport else 0

    def drop(self) -> None:
        metrics.DROPPED_CONNECTIONS.inc()
        if self.transport:
            self.transport.abort()


class Connections:
    """aiohttp puts no time limit on either, short of the keep-alive's."""

    def __init__(self, app: web.Application, timeout_seconds: Callable[[], float]) -> None:
        # Since when each has owed a request's headers, oldest first.
        self.awaited: dict[_Connection, float] = {}
        # How much of a finished answer each had yet to read, and since when.
        self._unread: dict[_Connection, tuple[int, float]] = {}
        self._timeout_seconds = timeout_seconds
        self.runner = web.AppRunner(app, shutdown_timeout=1)

    async def set_up(self) -> None:
        await self.runner.setup()
        assert self.runner.server is not None
        make_request = self.runner.server.request_factory

        def begin(message: Any, payload: Any, connection: Any, *rest: Any) -> web.BaseRequest:
            self.awaited.pop(connection, None)
            connection.is_in_handler = True
            return make_request(message, payload, connection, *rest)

        self.runner.server.request_factory = begin

    def accept(self) -> asyncio.Protocol:
        assert self.runner.server is not None
        return _Connection(self.runner.server, self)

    def await_headers(self, connection: _Connection) -> None:
        self.awaited.setdefault(connection, time.monotonic())
        if len(self.awaited) > AWAITED_MAX:
            oldest = next(iter(self.awaited))
            del self.awaited[oldest]
            oldest.drop()

    def still_sending(self) -> list[_Connection]:
        """Those whose handler has finished, and whose answer has not all left this process."""
        server = self.runner.server
        return [
            connection
            for connection in (server.connections if server else ())
            if isinstance(connection, _Connection)
            and not connection.is_in_handler
            and connection.unsent_bytes
        ]

    async def drop_stalled(self) -> None:
        now, earlier, self._unread = time.monotonic(), self._unread, {}
        overdue = now - self._timeout_seconds()
        stalled = {connection for connection, since in self.awaited.items() if since < overdue}
        for connection in self.still_sending():
            size, since = earlier.get(connection, (0, now))
            if size != connection.unsent_bytes:
                size, since = connection.unsent_bytes, now
            self._unread[connection] = size, since
            if since < overdue:
                stalled.add(connection)
        for connection in stalled:
            connection.drop()
