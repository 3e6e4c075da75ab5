"""Reading a request's JSON, and its fields by type.

What is forwarded is written from what was read, so a provider can't read a field given twice differently.
"""

from codecs import BOM_UTF8
from collections.abc import Collection
from typing import Any

import msgspec
import orjson
import stringzilla

from gateway.errors import GatewayError, quoted
from gateway.json_limits import DEPTH_MAX, FIELDS_MAX

Json = dict[str, Any]


# msgspec reads integers of any size exactly, where orjson would round those above 64 bits.
_decode = msgspec.json.Decoder().decode


class Request:
    """`data` is never changed. `unchanged_json` has the fields that every route forwards as they are."""

    __slots__ = (
        "_data",
        "_rewritten",
        "is_parsed",
        "model",
        "previous_response_id",
        "stream",
        "unchanged_json",
    )

    def __init__(self, data: Json, rewritten: Collection[str]) -> None:
        model = data.get("model")
        if type(model) is not str or not model:
            raise invalid("model", "must be a string that names a model")
        self._data, self._rewritten, self.is_parsed = data, rewritten, True
        self.model: str = model
        self.stream: bool = typed(data, "stream", bool) or False
        # Anthropic's threads continue a stored answer as OpenAI's responses do.
        thread = typed(data, "thread", dict) or {}
        self.previous_response_id: str | None = (
            typed(thread, "previous_message_id", str) or typed(data, "previous_response_id", str) or None
        )
        if thread and data.get("previous_response_id"):
            raise invalid("thread", "can't be given with previous_response_id")
        self.unchanged_json = dump({key: value for key, value in data.items() if key not in rewritten})

    @property
    def data(self) -> Json:
        if not self.is_parsed:
            self._data, self.is_parsed = self._data | _decode(self.unchanged_json), True
        return self._data

    def may_have(self, start: str) -> bool:
        """Whether a name or a string that starts so may stand at any depth of `unchanged_json`."""
        return bool(stringzilla.contains(self.unchanged_json, b'"' + start.encode()))

    def drop_parsed(self) -> list[object]:
        """Frees what `unchanged_json` has, until `data` is next read. Returns the values that it keeps."""
        self._data = {key: value for key, value in self._data.items() if key in self._rewritten}
        self.is_parsed = False
        return [self._data, self.previous_response_id]


def load(body: bytes) -> Json:
    try:
        data = _decode(body.removeprefix(BOM_UTF8))
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        fault = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise GatewayError("invalid_request", f"The body is not valid JSON: {fault}.") from None
    if type(data) is not dict:
        raise GatewayError("invalid_request", "The body must be a JSON object.")
    if len(data) > FIELDS_MAX:
        raise GatewayError("invalid_request", f"The body has over {FIELDS_MAX:,} fields.")
    return data


def dump(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # Either too deep, or an integer above 64 bits.
        level: list[Any] = [[value]]
        for _ in range(DEPTH_MAX + 1):
            level = [
                child
                for parent in level
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) in (dict, list)
            ]
        if level:
            raise too_deep() from None
        return msgspec.json.encode(value)


def too_deep(limit: int = DEPTH_MAX) -> GatewayError:
    return GatewayError("invalid_request", f"The body is nested more than {limit} levels deep.")


def invalid(field: str, fault: str) -> GatewayError:
    return GatewayError("invalid_request", f"{quoted(field)} {fault}.", param=field[:80])


_TYPE_NAMES = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}


def typed(data: Json, field: str, kind: type) -> Any:
    """The field's value, or None if it is absent or null."""
    value = data.get(field)
    if value is not None and type(value) is not kind:
        raise invalid(field, f"must be {_TYPE_NAMES[kind]}")
    return value


def whole(data: Json, field: str, least: int = 0, most: int | None = None) -> int | None:
    value = data.get(field)
    if value is None:
        return None
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise invalid(field, f"must be a whole number {span}")
    return value


def refuse_other_case(data: Json, fields: Collection[str]) -> None:
    """Servers written in Go read `Max_Tokens` as `max_tokens`, so it could undo what was bounded."""
    for key in data:
        if key not in fields and key.casefold() in fields:
            raise invalid(key, f'must be written "{key.casefold()}"')
