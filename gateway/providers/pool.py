"""Opens connections to providers, and keeps the idle ones. aiohttp's connector does DNS, TLS and proxies."""

import asyncio
import ssl
import time
import urllib.request
from collections import defaultdict, deque

import aiohttp
from aiohttp.connector import Connection as Lease
from multidict import CIMultiDict
from yarl import URL

from gateway.providers.connection import Connection

CONNECT_SECONDS = 10
# Servers drop idle connections after as little as five seconds. A call sent on one as it drops fails,
# so this side lets go first.
KEEP_ALIVE_SECONDS = 4


class Address:
    """A URL and the way to it, worked out once."""

    __slots__ = ("headers", "proxy", "target", "trust", "url", "way")

    def __init__(self, url: str, trust: ssl.SSLContext | None, *, may_use_proxy: bool) -> None:
        self.url, self.trust, self.proxy = URL(url), trust, ""
        host = self.url.host_port_subcomponent or ""
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self.url.scheme) or proxies.get("all")
        if proxy and may_use_proxy and not urllib.request.proxy_bypass(host):
            self.proxy = proxy if "://" in proxy else f"http://{proxy}"
        # Addresses with the same way share connections.
        self.way = (self.url.scheme, host, trust, self.proxy)
        # Those that a request has unless it brings its own.
        self.headers = CIMultiDict(
            {"Host": host, "Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": "farebox"}
        )
        self.target = self.target_of(self.url)

    def target_of(self, url: URL) -> str:
        """What a request's first line names. Without TLS there is no tunnel, and a proxy reads it."""
        return str(url) if self.proxy and url.scheme == "http" else url.raw_path_qs


class Pool:
    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0)
        self._leases: dict[Connection, Lease] = {}
        # The oldest first.
        self._idle: defaultdict[object, deque[Connection]] = defaultdict(deque)
        self._sweep: asyncio.TimerHandle | None = None

    def take_idle(self, address: Address) -> Connection | None:
        idle = self._idle[address.way]
        while idle:
            connection = idle.pop()
            if time.monotonic() - connection.idle_since > KEEP_ALIVE_SECONDS:
                connection.transport.abort()
            elif not connection.transport.is_closing():
                return connection
        return None

    async def open(self, address: Address) -> Connection:
        """Raises aiohttp.ClientError, OSError, or ValueError for a proxy's address that is none."""
        request = aiohttp.ClientRequest(
            "POST",
            address.url,
            loop=asyncio.get_running_loop(),
            proxy=URL(address.proxy) if address.proxy else None,
            ssl=address.trust or True,
        )
        lease = await self._connector.connect(request, [], aiohttp.ClientTimeout(connect=CONNECT_SECONDS))
        if lease.transport is None or lease.transport.is_closing():
            lease.close()
            raise ConnectionResetError
        connection = Connection(lease.transport, self._forget)
        # The connector adds this only where the proxy itself reads the request.
        if login := request.headers.get("Proxy-Authorization"):
            connection.headers = f"Proxy-Authorization: {login}\r\n"
        self._leases[connection] = lease
        return connection

    def give_back(self, address: Address, connection: Connection) -> None:
        if connection.finish():
            connection.idle_since = time.monotonic()
            self._idle[address.way].append(connection)
            self._sweep = self._sweep or self._sweep_later()

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        for connection in list(self._leases):
            connection.transport.abort()
            self._forget(connection)
        await self._connector.close()

    def _forget(self, connection: Connection) -> None:
        if lease := self._leases.pop(connection, None):
            lease.close()

    def _sweep_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS / 4, self._close_stale)

    def _close_stale(self) -> None:
        stale_before = time.monotonic() - KEEP_ALIVE_SECONDS
        for way, idle in list(self._idle.items()):
            while idle and idle[0].idle_since < stale_before:
                idle.popleft().transport.close()
            if not idle:
                del self._idle[way]
        self._sweep = self._sweep_later() if self._idle else None
