"""One worker: serves on a socket until told to stop, then finishes the calls in flight."""

import asyncio
import gc
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web

from gateway import simulated
from gateway.app import Gateway
from gateway.books.archive import ARCHIVE_SECONDS, Archiver
from gateway.ledger.housekeeping import Housekeeper
from gateway.ledger.ledger import Ledger
from gateway.notify import Notifier, check_webhooks
from gateway.routing import build_router
from gateway.server.background import Background
from gateway.server.launch import Launch
from gateway.settings import ConfigError, Settings
from gateway.store.store import Store

HOUSEKEEPING_SECONDS = 0.25
# Two renewals in a row can fail before a lease lapses.
RENEWALS_PER_LEASE = 4
LAST_SETTLEMENTS_SECONDS = 10
# Longer than a load balancer keeps an idle connection, so that it is the one to close.
KEEP_ALIVE_SECONDS = 650
# After refusing a body, the server discards what arrives for this long, so that the sender can read the
# answer.
LINGER_SECONDS = 2
BACKLOG = 4096

log = structlog.get_logger()


def open_store(settings: Settings) -> Store:
    assert settings.redis_url is not None
    return Store(settings.redis_url.get_secret_value(), settings.redis_prefix, settings.redis_min_replicas)


class Worker:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._stop = asyncio.Event()
        self._hurry = False

    def stop(self) -> None:
        """The second request to stop doesn't wait for the calls in flight."""
        self._hurry = self._stop.is_set()
        self._stop.set()

    async def run(self, listener: socket.socket, on_ready: Callable[[], Awaitable[None]]) -> None:
        settings, loop = self._launch.settings, asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self.stop)
        store, background = open_store(settings), Background()
        provider, simulated_url = await simulated.start()
        gateway = Gateway(Ledger(store, settings), build_router(settings, simulated_url))
        notifier = Notifier(gateway.ledger)
        runner = web.AppRunner(
            gateway.app,
            access_log=None,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            lingering_time=LINGER_SECONDS,
            shutdown_timeout=1,
        )
        try:
            await store.open()
            loop.add_signal_handler(signal.SIGHUP, self._reload, gateway, simulated_url)
            self._start_background(gateway, notifier, background)
            await runner.setup()
            assert runner.server is not None
            server = await loop.create_server(runner.server, sock=listener, backlog=BACKLOG)
            # What exists now lives for good, so the collector need not keep looking at it.
            gc.freeze()
            await on_ready()
            if settings.tiktoken:
                threading.Thread(
                    target=gateway.proxy.holder.counter.load, name="vocabulary", daemon=True
                ).start()
            await self._stop.wait()
            await self._drain(gateway, server)
        finally:
            await runner.cleanup()
            if unsettled := await gateway.proxy.calls.finish(LAST_SETTLEMENTS_SECONDS):
                log.error(
                    "stopped_with_unsettled_calls",
                    calls=unsettled,
                    effect="their whole holds will be charged",
                )
            await background.stop()
            await notifier.close()
            await gateway.proxy.upstream.close()
            await provider.cleanup()
            await store.close()

    def _start_background(self, gateway: Gateway, notifier: Notifier, background: Background) -> None:
        ledger = gateway.ledger
        housekeeper = Housekeeper(ledger, on_events=notifier.wake)
        archiver = Archiver(ledger, has_private_store=self._launch.has_private_store)
        background.every(lambda: ARCHIVE_SECONDS, "archive", archiver.round)
        background.every(lambda: HOUSEKEEPING_SECONDS, "housekeeping", housekeeper.round)
        background.every(
            lambda: ledger.settings.hold_lease_seconds / RENEWALS_PER_LEASE,
            "leases",
            gateway.proxy.calls.renew_leases,
        )
        background.every(lambda: 1, "gauges", gateway.publish_gauges)

    def _reload(self, gateway: Gateway, simulated_url: str) -> None:
        try:
            settings = self._launch.reload()
            router = build_router(settings, simulated_url)
            check_webhooks(settings)
        except ConfigError as error:
            log.error("reload_failed", cause=str(error), effect="the old config stays in force")
            return
        gateway.ledger.configure(settings)
        gateway.proxy.router = router
        gateway.proxy.upstream.forget_routes()
        log.info("reloaded")

    async def _drain(self, gateway: Gateway, server: asyncio.AbstractServer) -> None:
        settings = gateway.ledger.settings
        log.info("stopping", requests_in_flight=gateway.requests_in_flight)
        # /readyz fails from now on, and load balancers get a while to notice before the port closes.
        gateway.is_stopping = True
        await self._wait_while(lambda: True, settings.shutdown_delay_seconds)
        server.close()
        # A connection accepted just now has yet to send its request.
        await asyncio.sleep(0.1)
        await self._wait_while(lambda: gateway.requests_in_flight > 0, settings.shutdown_grace_seconds)

    async def _wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline and not self._hurry:
            await asyncio.sleep(0.02)
