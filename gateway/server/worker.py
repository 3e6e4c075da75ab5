"""One worker: serves on a socket until told to stop, then finishes the calls in flight."""

import asyncio
import contextlib
import gc
import socket
import threading
import time
from collections.abc import Awaitable, Callable

import structlog

from gateway import metrics
from gateway.app import Gateway
from gateway.books.archive import ARCHIVE_SECONDS, Archiver
from gateway.books.following import FOLLOW_SECONDS, Follower
from gateway.ledger.housekeeping import Housekeeper
from gateway.ledger.ledger import Ledger
from gateway.notify import Notifier
from gateway.pricing.tokens import ENCODINGS
from gateway.providers import simulated
from gateway.proxy.outages import ROUND_SECONDS
from gateway.server.background import Background
from gateway.server.connections import Connections
from gateway.server.launch import Launch, log_failed_reload
from gateway.server.models import build_router, is_simulated
from gateway.settings import ConfigError, Settings
from gateway.store.servers import StoreUnavailable, StoreUnusable
from gateway.store.store import Store

HOUSEKEEPING_SECONDS = 0.25
# Two renewals in a row can fail before a lease lapses.
RENEWALS_PER_LEASE = 4
LAST_SETTLEMENTS_SECONDS = 10
STORE_MEMORY_SECONDS = 5
# A connection that was just accepted, or just answered, may be about to send a request.
QUIET_SECONDS = 0.25
BACKLOG = 4096
# At Python's default, the collector walks the calls in flight several times in each one's life.
# The middle generation is kept small, since nobody is served while it is walked.
GC_THRESHOLDS = (20_000, 0, 50)
# glibc keeps twice the largest block yet freed. With less, each large call gets its pages from the kernel.
HEAP_BLOCK_BYTES = 8 * 1024 * 1024

log = structlog.get_logger()


def open_store(settings: Settings) -> Store:
    assert settings.redis_url is not None
    return Store(settings.redis_url.get_secret_value(), settings.redis_prefix, settings.redis_min_replicas)


class Worker:
    def __init__(self, launch: Launch, listener: socket.socket) -> None:
        self._launch = launch
        self._listener = listener
        self._gateway: Gateway | None = None
        self._simulated_url = ""
        self._draining = asyncio.Event()
        self._delays = True
        self._stop_requests = 0

    def drain(self, *, delay: bool = True) -> None:
        self._delays &= delay
        self._draining.set()

    def stop(self) -> None:
        """The second request to stop doesn't wait for the calls in flight."""
        self._stop_requests += 1
        self.drain()

    def reload(self) -> None:
        if launch := self._launch.reloaded():
            self.apply(launch)

    def apply(self, launch: Launch) -> None:
        if gateway := self._gateway:
            try:
                gateway.proxy.router = build_router(launch.settings, self._simulated_url)
            except ConfigError as error:
                log_failed_reload(error)
                return
            gateway.ledger.configure(launch.settings)
            gateway.proxy.health.forget()
        self._launch = launch
        log.info("reloaded")

    async def run(self, on_ready: Callable[[], Awaitable[None]]) -> None:
        # What is set up here is taken down in the reverse order.
        async with contextlib.AsyncExitStack() as stack:
            store = open_store(self._launch.settings)
            stack.push_async_callback(store.close)
            if not await self._reach(store):
                return
            settings = self._launch.settings
            if is_simulated(settings):
                provider, self._simulated_url = await simulated.start()
                stack.push_async_callback(provider.cleanup)
            ledger = Ledger(store, settings)
            gateway = self._gateway = Gateway(ledger, build_router(settings, self._simulated_url))
            if settings.otlp_endpoint:
                from gateway.proxy.spans import Spans

                gateway.proxy.spans = Spans(str(settings.otlp_endpoint))
                stack.push_async_callback(gateway.proxy.spans.close)
            stack.push_async_callback(gateway.proxy.network.close)
            stack.push_async_callback(gateway.proxy.poller.close)
            notifier, background = Notifier(ledger), Background()
            stack.push_async_callback(notifier.close)
            stack.push_async_callback(background.stop)
            stack.push_async_callback(_settle_the_last, gateway)
            connections = Connections(gateway.app, lambda: ledger.settings.client_timeout_seconds)
            await connections.set_up()
            stack.push_async_callback(connections.runner.cleanup)
            self._start_background(gateway, notifier, connections, background)
            server = await asyncio.get_running_loop().create_server(
                connections.accept, sock=self._listener, backlog=BACKLOG
            )
            # What exists now lives for good, so the collector need not keep looking at it.
            gc.freeze()
            gc.set_threshold(*GC_THRESHOLDS)
            bytes(HEAP_BLOCK_BYTES)
            await on_ready()
            if settings.tiktoken:
                threading.Thread(target=_load_vocabulary, args=[gateway], daemon=True).start()
            await self._draining.wait()
            await self._drain(gateway, connections, server)

    async def _reach(self, store: Store) -> bool:
        """Start-up has checked the store. A worker that replaces another may still find it away."""
        while not self._draining.is_set():
            try:
                await store.open(check=False)
                return True
            except StoreUnusable as error:
                log.error("store_unavailable", cause=str(error))
                await asyncio.sleep(1)
        return False

    def _start_background(
        self, gateway: Gateway, notifier: Notifier, connections: Connections, background: Background
    ) -> None:
        ledger = gateway.ledger
        follower = Follower(ledger)
        housekeeper = Housekeeper(ledger, notifier.wake, gateway.proxy.poller.wake, follower.wake)
        archiver = Archiver(ledger, has_private_store=self._launch.has_private_store)
        background.every(lambda: ARCHIVE_SECONDS, "archive", archiver.round)
        background.every(lambda: HOUSEKEEPING_SECONDS, "housekeeping", housekeeper.round)
        background.every(lambda: FOLLOW_SECONDS, "activity", follower.round)
        background.every(
            lambda: ledger.settings.hold_lease_seconds / RENEWALS_PER_LEASE,
            "leases",
            gateway.proxy.calls.renew_leases,
        )
        background.every(lambda: HOUSEKEEPING_SECONDS, "time_outs", gateway.proxy.cut_overdue)
        background.every(lambda: ROUND_SECONDS, "route_health", gateway.proxy.outages.round)
        background.every(lambda: 1, "gauges", gateway.publish_gauges)
        background.every(lambda: STORE_MEMORY_SECONDS, "store_memory", lambda: _measure(ledger.store))
        background.every(lambda: 1, "connections", connections.drop_stalled)

    async def _drain(
        self, gateway: Gateway, connections: Connections, server: asyncio.AbstractServer
    ) -> None:
        settings = gateway.ledger.settings
        log.info("stopping", requests_in_flight=gateway.requests_in_flight)
        # /readyz fails from now on, and load balancers get a while to notice before the port closes.
        gateway.is_stopping = True
        await self._wait_while(lambda: self._delays, settings.shutdown_delay_seconds)
        server.close()
        busy_at = time.monotonic()

        def is_in_use() -> bool:
            nonlocal busy_at
            if gateway.requests_in_flight or connections.still_sending():
                busy_at = time.monotonic()
            return time.monotonic() < busy_at + QUIET_SECONDS

        await self._wait_while(is_in_use, settings.shutdown_grace_seconds)

    async def _wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline and self._stop_requests < 2:
            await asyncio.sleep(0.02)


def _load_vocabulary(gateway: Gateway) -> None:
    counter = gateway.proxy.tightener.counter
    counter.load()
    if missing := [name for name in ENCODINGS if not counter.has(name)]:
        log.warning("vocabulary_missing", names=missing, effect="prompts are bounded by their bytes")
    else:
        log.info("vocabulary_loaded")


async def _measure(store: Store) -> None:
    with contextlib.suppress(StoreUnavailable):  # Housekeeping reports an outage.
        metrics.set_store_memory(await store.memory())


async def _settle_the_last(gateway: Gateway) -> None:
    if unsettled := await gateway.proxy.calls.finish(LAST_SETTLEMENTS_SECONDS):
        log.error("stopped_with_unsettled_calls", calls=unsettled, effect="their whole holds will be charged")
