"""What a participant's model is asked, and whether its answer is valid. Nothing here does I/O."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from gateway.client._participants import Action, State
from gateway.client._wire import encode

# Every action costs a write to the ledger, and no plan is that long between two thoughts.
ACTIONS_MAX = 100
# The model pays to read its fault in the next step.
FAULT_CHARS_MAX = 500

_INSTRUCTIONS = """\
You work towards a goal in steps, each paid from your budget. Only your state is kept between steps.
Answer with one JSON object and nothing else:
{{"state": {{FIELD: NEW_VALUE}}, "actions": [{{"name": NAME, "arguments": {{}}}}]}}
Give only the fields that change; each is replaced whole. Actions run in order; you see their results next.
The state's schema: {schema}
The actions: {actions}"""


class InvalidAnswer(Exception):
    pass


class Request(BaseModel):
    """An action that the model asked for."""

    model_config = ConfigDict(extra="forbid")
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")
    state: dict[str, Any] | None = None
    actions: list[Request] | None = Field(None, max_length=ACTIONS_MAX)


class _Untitled(GenerateJsonSchema):
    """A title only repeats its field's name, at a price."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Untitled)
    return {name: value for name, value in schema.items() if name != "title"}


def instructions(state: type[BaseModel], actions: Mapping[str, Action]) -> str:
    """The same at every step, so that a provider can cache it."""
    described = {
        name: {"description": action.description, "arguments": _schema(action.arguments)}
        for name, action in actions.items()
    }
    return _INSTRUCTIONS.format(schema=encode(_schema(state)), actions=encode(described))


def dump(state: BaseModel) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(state.model_dump_json(by_alias=True, round_trip=True))
    return fields


def load(model: type[State], fields: Mapping[str, Any]) -> State:
    return model.model_validate_json(encode(fields))


def fault_of(error: ValidationError, within: str = "") -> str:
    faults = (
        f"{'.'.join(filter(None, (within, *map(str, fault['loc'])))) or 'the answer'}: {fault['msg']}"
        for fault in error.errors(include_url=False, include_input=False)
    )
    return "; ".join(faults)


def _text_of(completion: Any) -> str:
    try:
        choice = completion["choices"][0]
        text, was_cut = choice["message"]["content"], choice.get("finish_reason") == "length"
    except (LookupError, TypeError):
        text, was_cut = None, False
    if was_cut:
        raise InvalidAnswer("the answer was cut off at its output limit")
    if not isinstance(text, str):
        raise InvalidAnswer("the answer has no text")
    text = text.strip()
    # Models put JSON in a Markdown fence even when told not to.
    return text.partition("\n")[2].removesuffix("```") if text.startswith("```") else text


def _next_state(model: type[BaseModel], old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    frozen = {field.alias or name for name, field in model.model_fields.items() if field.frozen}
    for name, value in changes.items():
        if name not in old and model.model_config.get("extra") != "allow":
            raise InvalidAnswer(f"state: there is no field {name!r}")
        if (name in frozen or model.model_config.get("frozen")) and value != old.get(name):
            raise InvalidAnswer(f"state.{name}: it can't be changed")
    try:
        new = dump(load(model, {**old, **changes}))
        # What is stored must load again, which a NaN, written as null, would not.
        load(model, new)
    except ValidationError as error:
        raise InvalidAnswer(fault_of(error, "state")) from None
    return new


def read_answer(
    completion: Any, model: type[BaseModel], state: Mapping[str, Any], actions: Mapping[str, Action]
) -> tuple[dict[str, Any], list[Request]]:
    """The next state and the actions to take, or `InvalidAnswer` if any part of the answer is wrong."""
    try:
        answer = _Answer.model_validate_json(_text_of(completion))
    except ValidationError as error:
        raise InvalidAnswer(fault_of(error)) from None
    requests = answer.actions or []
    for request in requests:
        request.name = request.name.strip().lower().replace("-", "_")
        if request.name not in actions:
            raise InvalidAnswer(f"actions: there is no action {request.name!r}")
        if request.name == "finish" and request is not requests[-1]:
            raise InvalidAnswer("actions: finish must come last")
        try:
            load(actions[request.name].arguments, request.model_dump(mode="json")["arguments"])
        except ValidationError as error:
            raise InvalidAnswer(fault_of(error, request.name)) from None
    return _next_state(model, state, answer.state or {}), requests
