"""What every HTTP surface shares: credentials, the faults of a body's encoding, and JSON answers."""

import re
from collections.abc import Mapping

import orjson
from aiohttp import web

from gateway.errors import GatewayError
from gateway.names import SECRET_PREFIX

# aiohttp undoes these.
ENCODINGS = ("gzip", "deflate", "zstd")
# Passes over everything else, whole pairs too, without going back.
_LONE_SURROGATE = re.compile(
    rb"(?:[^\\]++|\\[^u]|\\u(?!d[89a-f])|\\ud[89ab]..\\ud[c-f])*+(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
# The search holds up the event loop, so a larger body keeps the parser's own message.
_SEARCHED_BYTES_MAX = 4 * 1024 * 1024
# W3C Trace Context. A later version may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-|$)"
)


def credential(request: web.BaseRequest) -> str:
    headers, first = request.headers, ""
    scheme, _, bearer = headers.get("Authorization", "").partition(" ")
    # Anthropic's clients send both headers when a provider's key is also in their environment.
    for offered in (
        bearer if scheme.lower() == "bearer" else "",
        headers.get("x-api-key"),
        headers.get("api-key"),
    ):
        secret = offered.strip() if offered else ""
        if secret.startswith(SECRET_PREFIX):
            return secret
        first = first or secret
    if not first:
        raise GatewayError(
            "invalid_api_key", "No key was sent. Send a Farebox key as `Authorization: Bearer sk-fb-…`."
        )
    return first


def trace_id(request: web.BaseRequest) -> str | None:
    header = request.headers.get("traceparent")
    found = header and _TRACEPARENT.match(header)
    return found[1] if found else None


def unknown_encoding() -> GatewayError:
    message = (
        f"The body's Content-Encoding can't be read. Send it plain, or as one of {', '.join(ENCODINGS)}."
    )
    return GatewayError("invalid_request", message, param="Content-Encoding")


def lone_surrogate(body: bytes) -> GatewayError | None:
    """For JSON that could not be parsed: the refusal, if this is why. Parsers blame something else."""
    found = _LONE_SURROGATE.match(body, 0, _SEARCHED_BYTES_MAX)
    if found is None or found.end() + len(found[1]) > _SEARCHED_BYTES_MAX:
        return None
    message = (
        f"The body has a lone surrogate, {found[1].decode()}, at byte {found.start(1):,}: half of a "
        "character, as when text is cut inside an emoji. Remove it, or send the whole character."
    )
    return GatewayError("invalid_request", message)


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(
        body=orjson.dumps(body), status=status, headers=headers, content_type="application/json"
    )


def has_left(request: web.BaseRequest) -> bool:
    return request.transport is None or request.transport.is_closing()
