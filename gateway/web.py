"""What every HTTP surface shares: credentials, bounded bodies and JSON answers."""

import asyncio
from collections.abc import Callable, Mapping

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError

from gateway.errors import GatewayError
from gateway.names import SECRET_PREFIX


def credential(request: web.BaseRequest) -> str:
    headers = request.headers
    scheme, _, bearer = headers.get("Authorization", "").partition(" ")
    offered = [
        bearer if scheme.lower() == "bearer" else "",
        headers.get("x-api-key", ""),
        headers.get("api-key", ""),
    ]
    given = [secret.strip() for secret in offered if secret and not secret.isspace()]
    if not given:
        raise GatewayError(
            "invalid_api_key", "No key was sent. Send a Farebox key as `Authorization: Bearer sk-fb-…`."
        )
    # Anthropic's clients send both headers when a provider's key is also in their environment.
    return next((secret for secret in given if secret.startswith(SECRET_PREFIX)), given[0])


def _too_large(limit: int) -> GatewayError:
    return GatewayError("request_too_large", f"The request's body is over the limit of {limit:,} bytes.")


async def read_body(
    request: web.BaseRequest, limit: int, seconds: float, on_chunk: Callable[[int], None] | None = None
) -> bytes:
    """The body, decompressed, if it is within `limit` and arrives within `seconds`."""
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    content, chunks, size = request.content, [], 0
    deadline = asyncio.get_running_loop().time() + seconds
    try:
        while not content.at_eof():
            chunk = content.read_nowait()
            if not chunk:
                async with asyncio.timeout_at(deadline):
                    chunk = await content.readany()
            size += len(chunk)
            if size > limit:
                raise _too_large(limit)
            if on_chunk:
                on_chunk(len(chunk))
            chunks.append(chunk)
    except TimeoutError:
        raise GatewayError(
            "request_timeout", f"The request's body did not arrive within {seconds:g} s."
        ) from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise GatewayError(
            "invalid_request", "The request's body was cut short or wrongly encoded."
        ) from None
    return b"".join(chunks)


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(
        body=orjson.dumps(body), status=status, headers=headers, content_type="application/json"
    )


def has_left(request: web.BaseRequest) -> bool:
    return request.transport is None or request.transport.is_closing()
