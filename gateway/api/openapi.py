"""The OpenAPI document, made from the operations' own models."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

from aiohttp import web
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from gateway.api.dispatch import IDEMPOTENCY_KEY_CHARS_MAX
from gateway.api.operations import OPERATIONS, Operation
from gateway.api.shapes import AccountPath

_MODE: Literal["validation"] = "validation"

_KEYWORDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


class ErrorDetail(TypedDict):
    type: str
    code: str
    param: str | None
    message: str


class Error(TypedDict):
    error: ErrorDetail


def _json(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _with_standard_bounds(node: Any) -> Any:
    """Pydantic writes a bound that follows a validator under its own name, which no client reads."""
    if isinstance(node, list):
        return [_with_standard_bounds(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        _KEYWORDS.get(name, name) if isinstance(value, int | float) else name: _with_standard_bounds(value)
        for name, value in node.items()
    }


def _is_raw(answer: Any) -> bool:
    return isinstance(answer, type) and issubclass(answer, web.StreamResponse)


def _answers(operation: Operation, schemas: Mapping[Any, Any]) -> dict[str, Any]:
    if _is_raw(operation.answer) and operation.downloads:
        return dict(operation.downloads)
    return {**_json(schemas.get((operation.answer, _MODE), {}))["content"], **operation.downloads}


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    targets = {"path": TypeAdapter(AccountPath).json_schema(), "id": {"type": "string"}}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": targets[name]}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    query = operation.query.model_json_schema() if operation.query else {}
    for name, schema in query.get("properties", {}).items():
        parameters.append(
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
        )
    if operation.method == "POST" and operation.body:
        parameters.append(
            {
                "name": "Idempotency-Key",
                "in": "header",
                "schema": {"type": "string", "maxLength": IDEMPOTENCY_KEY_CHARS_MAX},
            }
        )
    return parameters


def document() -> dict[str, Any]:
    shapes: set[Any] = {
        Error,
        *(op.body for op in OPERATIONS if op.body),
        *(op.answer for op in OPERATIONS if not _is_raw(op.answer)),
    }
    schemas, components = TypeAdapter.json_schemas(
        [(shape, _MODE, TypeAdapter(shape)) for shape in shapes], ref_template="#/components/schemas/{model}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        described = {
            "operationId": operation.handler.__name__,
            "summary": operation.summary,
            "parameters": _parameters(operation),
            "responses": {
                "200": {"description": "Done.", "content": _answers(operation, schemas)},
                "default": {"description": "Refused.", **_json(schemas[Error, _MODE])},
            },
        }
        if operation.body:
            described["requestBody"] = _json(schemas[operation.body, _MODE])
        paths.setdefault(operation.path, {})[operation.method.lower()] = described | dict(operation.extra)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Farebox", "version": version("farebox")},
        "paths": _with_standard_bounds(paths),
        "components": {
            "schemas": _with_standard_bounds(components["$defs"]),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}],
    }
