"""The client for code with an event loop. Each method follows a plan that the sync client shares."""

from collections.abc import Mapping
from typing import Any, Self

import httpx2

from gateway.client._plans import follow_async
from gateway.client._wire import RETRIES, TIMEOUT_SECONDS, Wire, timeouts


class AsyncFarebox:
    """One key's connection to a gateway.

    `url` defaults to FAREBOX_URL, and `key` to FAREBOX_API_KEY or else FAREBOX_ADMIN_TOKEN.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
    ) -> None:
        self._wire = Wire.configured(url, key, retries)
        self._http = httpx2.AsyncClient(timeout=timeouts(timeout))

    @property
    def url(self) -> str:
        return self._wire.url

    async def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Calls any route and returns its JSON, or raises `FareboxError`."""
        return await follow_async(
            self._http, self._wire.request(method, path, json=json, params=params, headers=headers)
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
