"""The client for code without an event loop. Each method follows a plan that the async client shares."""

from collections.abc import Mapping
from typing import Any, Self

import httpx2

from gateway.client._plans import follow
from gateway.client._wire import RETRIES, TIMEOUT_SECONDS, Wire, timeouts


class Farebox:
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
        self._http = httpx2.Client(timeout=timeouts(timeout))

    @property
    def url(self) -> str:
        return self._wire.url

    def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Calls any route and returns its JSON, or raises `FareboxError`."""
        return follow(self._http, self._wire.request(method, path, json=json, params=params, headers=headers))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
