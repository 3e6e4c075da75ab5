"""Start-up while the store is away: waits for it, and meanwhile tells every request so."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from gateway.errors import GatewayError
from gateway.server.connections import Connections
from gateway.server.worker import BACKLOG
from gateway.settings import Settings
from gateway.store.checks import StoreAway
from gateway.store.store import Store
from gateway.web import json_response

RETRY_SECONDS = 0.5

log = structlog.get_logger()


async def _answer(request: web.Request) -> web.Response:
    if request.path == "/healthz":
        response = json_response({"status": "ok"})
    elif request.path == "/readyz":
        response = json_response({"status": "ledger_unavailable"}, 503)
    else:
        message = "The gateway is waiting for its store, so nothing was sent or changed. Try again shortly."
        error = GatewayError("ledger_unavailable", message, headers={"Retry-After": "1"})
        body = error.anthropic_body() if request.path.startswith("/v1/messages") else error.openai_body()
        response = json_response(body, error.status, error.headers)
    # The client's next request may be for a worker.
    response.force_close()
    return response


@contextlib.asynccontextmanager
async def _answering(listener: socket.socket, settings: Settings) -> AsyncIterator[Connections]:
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", _answer)
    connections = Connections(app, lambda: settings.client_timeout_seconds)
    await connections.set_up()
    # A copy of the socket, since the workers need it after this server has closed.
    server = await asyncio.get_running_loop().create_server(
        connections.accept, sock=listener.dup(), backlog=BACKLOG
    )
    try:
        yield connections
    finally:
        server.close()
        await connections.runner.cleanup()


async def _why_away(store: Store) -> str | None:
    try:
        await store.open()
    except StoreAway as error:
        return str(error)
    return None


async def wait_for(store: Store, listener: socket.socket, settings: Settings) -> None:
    """Opens the store, however long it takes to come. One that is wrongly set up raises StoreUnusable."""
    if not (cause := await _why_away(store)):
        return
    logged = None
    async with _answering(listener, settings) as connections:
        while cause:
            if cause != logged:
                log.error("store_unavailable", cause=cause, action="waiting for it")
            await asyncio.sleep(RETRY_SECONDS)
            await connections.drop_stalled()
            logged, cause = cause, await _why_away(store)
