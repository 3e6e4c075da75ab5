"""Connections to providers, and which of their routes are worth trying."""

import asyncio
import hashlib
import time
import urllib.request
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

import aiohttp
from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict
from yarl import URL

from gateway import simulated
from gateway.errors import GatewayError
from gateway.pricing.routes import Route

CONNECT_SECONDS = 10
COUNT_SECONDS = 10
FREE_REQUEST_SECONDS = 120
# A slow client's stream is paused at twice this.
READ_BUFFER_BYTES = 32 * 1024
# Servers drop idle connections after as little as five seconds. A call sent on one as it drops can't be
# told from a call that was lost halfway, and is charged in full, so this side lets go first.
KEEP_ALIVE_SECONDS = 4
FREE_ANSWER_BYTES_MAX = 64 * 1024 * 1024
# After this many failures in a row a route is tried last, for a while.
FAILURES_TO_SKIP = 3
SKIP_SECONDS = 30
REMEMBERED_MAX = 4_096
# These never reached the provider.
NOT_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)

# Anything else stays behind: a client's organisation or project header would move the bill.
_FORWARDED = frozenset(
    {"anthropic-version", "anthropic-beta", "openai-beta", "session-id", "thread-id", "user-agent"}
    | {"traceparent", "tracestate", "x-request-id", "x-client-request-id", "x-correlation-id"}
)
_RETURNED = frozenset(
    {
        "content-type",
        "cache-control",
        "retry-after",
        "retry-after-ms",
        "x-should-retry",
        "openai-processing-ms",
    }
    | {"openai-model", "openai-version", "x-request-id", "request-id", "apim-request-id", "traceresponse"}
)
_ANTHROPIC_VERSION = "2023-06-01"
_ACCOUNT_FAULTS = (
    b"insufficient_quota",
    b"credit balance is too low",
    b"billing_hard_limit",
    b"API_KEY_INVALID",
    b"API key not valid",
    b"Incorrect API key",
    b"specified API usage limits",
)


def _only(names: frozenset[str], headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() in names and pair[1].isascii()])


def returned_headers(answer: aiohttp.ClientResponse) -> CIMultiDict[str]:
    return _only(_RETURNED, answer.headers)


def account_fault(route: Route, status: int, error: bytes) -> GatewayError | None:
    """If a provider's error is about the gateway's own credentials or credit, what is said in its place."""
    provider = route.provider
    # OpenRouter's 403 is about the prompt.
    denied = status in (401, 402) or (status == 403 and provider.kind != "openrouter")
    if not denied and not any(sign in error for sign in _ACCOUNT_FAULTS):
        return None
    message = (
        f"The provider {provider.name} refused the gateway's own credentials or credit. "
        "Your key and budget are not at fault: tell whoever runs the gateway."
    )
    return GatewayError("provider_account_error", message, headers={"x-should-retry": "false"})


def provider_fault(route: Route, answer: aiohttp.ClientResponse, body: bytes) -> GatewayError | None:
    """For an error status: the gateway's own error, where the provider's isn't fit to pass on."""
    provider, status = route.provider, answer.status
    if fault := account_fault(route, status, body):
        return fault
    if status < 400 or body.lstrip()[:1] == b"<":
        retry = {"Retry-After": answer.headers["Retry-After"]} if "Retry-After" in answer.headers else None
        message = (
            f"The provider {provider.name} answered with status {status} and something other than its "
            "API's JSON."
        )
        return GatewayError("provider_error", message, headers=retry)
    return None


def without_secret(route: Route, data: bytes) -> bytes:
    secret = route.provider.secret
    return data.replace(secret.encode(), b"[the provider's key]") if secret else data


def unreachable(route: Route, error: BaseException) -> GatewayError:
    message = (
        f"The provider {route.provider.name} could not be reached ({type(error).__name__}). "
        "Nothing was charged."
    )
    return GatewayError("provider_unreachable", message)


class Upstream:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            read_bufsize=READ_BUFFER_BYTES,
        )
        self._targets: dict[tuple[Route, str], tuple[URL, dict[str, Any]]] = {}
        self._failures: dict[str, tuple[int, float]] = {}
        # A refused agent often sends the same request again.
        self._counts: LRUCache[bytes, bytes] = LRUCache(REMEMBERED_MAX)

    async def close(self) -> None:
        await self._session.close()

    def forget_routes(self) -> None:
        for remembered in (self._targets, self._failures):
            remembered.clear()

    def _target(self, route: Route, path: str) -> tuple[URL, dict[str, Any]]:
        url = URL(route.url(path))
        options: dict[str, Any] = {"allow_redirects": False}
        # Read once here: aiohttp's trust_env would do it, in a thread, for every call.
        proxies = urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if (
            proxy
            and not urllib.request.proxy_bypass(url.host_port_subcomponent or "")
            and route.provider.name != simulated.NAME
        ):
            options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        if route.provider.trust:
            options["ssl"] = route.provider.trust
        if len(self._targets) >= REMEMBERED_MAX:
            self._targets.clear()
        self._targets[route, path] = url, options
        return url, options

    def send(
        self,
        route: Route,
        path: str,
        body: bytes | None,
        client: web.Request,
        method: str = "POST",
        query: Mapping[str, str] | None = None,
    ) -> Awaitable[aiohttp.ClientResponse]:
        url, options = self._targets.get((route, path)) or self._target(route, path)
        headers = _only(_FORWARDED, client.headers)
        headers.update(route.provider.headers)
        headers["Content-Type"] = "application/json"
        if path.startswith("/messages"):
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
            query = {"beta": "true"} if client.query.get("beta") == "true" else None
        return self._session.request(
            method, url.extend_query(query) if query else url, data=body, headers=headers, **options
        )

    async def fetch(
        self,
        route: Route,
        path: str,
        body: bytes | None,
        client: web.Request,
        method: str = "POST",
        query: Mapping[str, str] | None = None,
    ) -> web.Response:
        """A request that costs nothing, with its whole answer."""
        data = bytearray()
        try:
            async with (
                asyncio.timeout(FREE_REQUEST_SECONDS),
                await self.send(route, path, body, client, method, query) as answer,
            ):
                async for chunk in answer.content.iter_any():
                    data += chunk
                    if len(data) > FREE_ANSWER_BYTES_MAX:
                        raise GatewayError(
                            "provider_error",
                            f"The provider's answer is over {FREE_ANSWER_BYTES_MAX:,} bytes.",
                        )
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(route, error) from None
        if answer.status >= 300 and (fault := provider_fault(route, answer, bytes(data))):
            raise fault
        shown = without_secret(route, bytes(data)) if answer.status >= 300 else bytes(data)
        return web.Response(body=shown, status=answer.status, headers=returned_headers(answer))

    async def count(self, route: Route, path: str, body: bytes, client: web.Request) -> bytes | None:
        """The provider's count of a prompt, or None if it gives none in time."""
        name = hashlib.sha256(route.name.encode() + body).digest()
        if name not in self._counts:
            try:
                async with asyncio.timeout(COUNT_SECONDS):
                    answer = await self.fetch(route, path, body, client)
            except (GatewayError, TimeoutError):
                return None
            if answer.status != 200 or not isinstance(answer.body, bytes) or len(answer.body) > 1_000:
                return None
            self._counts[name] = answer.body
        return self._counts[name]

    def in_order(self, routes: Sequence[Route]) -> Sequence[Route]:
        """The routes of an alias, with those that keep failing last."""
        now = time.monotonic()

        def is_skipped(route: Route) -> bool:
            failures, last = self._failures.get(route.name, (0, 0.0))
            return failures >= FAILURES_TO_SKIP and now - last < SKIP_SECONDS

        return sorted(routes, key=is_skipped)

    def note_result(self, route: Route, *, failed: bool) -> None:
        failures, _ = self._failures.pop(route.name, (0, 0.0))
        if failed:
            self._failures[route.name] = failures + 1, time.monotonic()
