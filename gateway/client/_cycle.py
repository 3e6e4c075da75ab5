"""The participant's cycle: ask the model, store its answer, take its actions, and go round again.

The new state and the actions to take are stored in one write. Each action is marked before it starts and
recorded after it ends, so a later runner knows which are done, which are not, and which one is in doubt.
"""

import functools
import hashlib
import time
from typing import Any, Generic, get_args

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from gateway.client._answers import (
    FAULT_CHARS_MAX,
    InvalidAnswer,
    Request,
    dump,
    fault_of,
    instructions,
    load,
    read_answer,
)
from gateway.client._errors import BudgetExceeded, FareboxError, Handoff, budget_exceeded_in
from gateway.client._participants import Participant, Run, State, Status, Traded
from gateway.client._plans import Invoke, Plan
from gateway.client._records import Finished, Stored, Superseded, storable
from gateway.client._wire import Wire, encode, segment

STEPS = 50
INVALID_IN_A_ROW = 3
# The gateway knows an Idempotency-Key for a day. The hour to spare is for clocks that differ.
REPLAY_SECONDS_MAX = 23 * 3600
# What the model is shown of the market, since it pays for every line.
LEVELS_SHOWN = 3
ROWS_SHOWN = 20

_IN_DOUBT = "It was interrupted, and may or may not have happened."
# The exchange's answers to what the model asked for. Any other refusal is the runner's problem.
_FOR_THE_MODEL = {
    "invalid_request",
    "insufficient_balance",
    "forbidden",
    "not_found",
    "conflict",
    "quota_exceeded",
    "request_too_large",
}


def run(wire: Wire, participant: Participant[State], max_steps: int, max_invalid: int) -> Plan[Run[State]]:
    me = yield from wire.request("GET", "/api/me")
    if me["path"] is None:
        message = "A participant runs on its account's key. Make one with: farebox keys create ACCOUNT"
        raise FareboxError(0, "invalid_api_key", message)
    stored = Stored(wire, me["path"], me["key_id"], dump(participant.state))
    yield from stored.read()
    cycle = _Cycle(wire, participant, stored)
    try:
        return cycle.ending((yield from cycle.go_round(max_steps, max_invalid)))
    except Superseded:
        return cycle.ending("superseded")
    except BudgetExceeded as refusal:
        return cycle.ending("handoff", refusal.handoff)


class _Cycle(Generic[State]):
    def __init__(self, wire: Wire, participant: Participant[State], stored: Stored) -> None:
        self._wire, self._participant, self._stored = wire, participant, stored
        self._actions = participant._actions
        self._instructions = instructions(type(participant.state), self._actions)
        self._goal_hash = hashlib.sha256(participant.goal.encode()).hexdigest()[:16]
        self._steps = 0
        self._invalid: list[str] = []

    def go_round(self, max_steps: int, max_invalid: int) -> Plan[Status]:
        self._state()  # A stored state that no longer fits its model is refused before any action.
        in_a_row = 0
        while True:
            while self._stored.record.pending:
                yield from self._act()
            if self._finished():
                return "finished"
            if in_a_row and in_a_row >= max_invalid:
                return "invalid_answers"
            if self._steps >= max_steps:
                return "step_limit"
            try:
                yield from self._think(self._invalid[-1] if in_a_row else None)
                in_a_row = 0
            except InvalidAnswer as fault:
                self._invalid.append(str(fault)[:FAULT_CHARS_MAX])
                in_a_row += 1

    def ending(self, status: Status, handoff: Handoff | None = None) -> Run[State]:
        finished = self._finished()
        summary = finished.summary if finished else None
        return Run(status, self._state(), self._steps, tuple(self._invalid), summary, handoff)

    def _finished(self) -> Finished | None:
        finished = self._stored.record.finished
        return finished if finished and finished.goal_hash == self._goal_hash else None

    def _state(self) -> State:
        model = type(self._participant.state)
        try:
            return load(model, self._stored.record.state)
        except ValidationError as error:
            message = f"The stored state doesn't fit {model.__name__} ({fault_of(error, 'state')})."
            raise FareboxError(0, "invalid_state", message) from None

    def _think(self, fault: str | None) -> Plan[None]:
        participant, record, state = self._participant, self._stored.record, dump(self._state())
        situation = {"goal": participant.goal, "state": state, "last_results": record.results}
        situation |= yield from self._means()
        if fault:
            situation["your_last_answer_was_invalid"] = fault
        messages = [
            {"role": "system", "content": self._instructions},
            {"role": "user", "content": encode(situation)},
        ]
        body = {**participant.options, "model": participant.model, "messages": messages}
        completion = yield from self._wire.request("POST", "/v1/chat/completions", json=body)
        self._steps += 1
        state, requests = read_answer(completion, type(participant.state), state, self._actions)
        yield from self._stored.write(
            step=record.step + 1, state=state, pending=requests, results=[], finished=None
        )

    def _means(self) -> Plan[dict[str, Any]]:
        """What the participant has, and what things cost, so that it can weigh thinking against buying."""
        me = yield from self._wire.request("GET", "/api/me")
        means: dict[str, Any] = {
            "account": me["path"],
            "credits_available": me["remaining"],
            "caps_available": {name: cap["available"] for name, cap in me["caps"].items()},
            "balances": {name: balance["available"] for name, balance in me["balances"].items()},
        }
        if not self._participant.trade:
            return means
        means["market"] = {}
        for resource in [name for name in get_args(Traded) if name in me["balances"]]:
            book = yield from self._wire.request("GET", "/api/book", params={"resource": resource})
            sides = {side: book[side][:LEVELS_SHOWN] for side in ("bids", "asks")}
            means["market"][resource] = {"lot_size": book["lot_size"], **sides}
        if means["market"]:
            means["open_orders"] = yield from self._rows(
                "/api/orders", ("side", "resource", "lots", "filled_lots", "price"), status="open"
            )
        means["results_on_offer"] = yield from self._rows("/api/results", ("id", "account", "title", "price"))
        return means

    def _rows(self, route: str, fields: tuple[str, ...], **query: str) -> Plan[list[dict[str, Any]]]:
        page = yield from self._wire.request("GET", route, params={"limit": ROWS_SHOWN, **query})
        return [{name: row[name] for name in fields} for row in page["data"]]

    def _act(self) -> Plan[None]:
        """Takes the first pending action."""
        stored, request = self._stored, self._stored.record.pending[0]
        if request.name not in self._actions:
            message = f"The stored run has yet to take the action {request.name}. Register it again."
            raise FareboxError(0, "invalid_state", message)
        if request.name == "finish":
            summary = str(request.arguments.get("summary", ""))
            yield from stored.write(pending=[], finished=Finished(goal_hash=self._goal_hash, summary=summary))
            return
        if stored.record.started and not self._is_safe_to_repeat(request):
            yield from self._record({"error": _IN_DOUBT})
            return
        was_in_doubt = stored.record.started
        if not was_in_doubt:
            yield from stored.write(started=1)
        try:
            outcome = yield from self._perform(request)
        except Exception as error:
            if (refusal := budget_exceeded_in(error)) is None:
                raise
            if not was_in_doubt:
                yield from stored.write(started=0)
            raise refusal from error
        yield from self._record(storable(outcome))

    def _is_safe_to_repeat(self, request: Request) -> bool:
        action, record = self._actions[request.name], self._stored.record
        if action.handler:
            return action.idempotent
        # An Idempotency-Key counts only for the key that sent it. A second purchase costs nothing anyway.
        is_replayed = (
            record.written_by == self._stored.key_id and time.time() - record.written_at < REPLAY_SECONDS_MAX
        )
        return is_replayed or request.name == "buy_result"

    def _perform(self, request: Request) -> Plan[dict[str, Any]]:
        action, record = self._actions[request.name], self._stored.record
        key = f"{record.id}-{record.step}-{len(record.pending)}"
        arguments = load(action.arguments, request.arguments)
        if action.handler:
            result = yield Invoke(functools.partial(action.handler, arguments, key))
            return {"result": to_jsonable_python(result, serialize_unknown=True, inf_nan_mode="null")}
        body = arguments.model_dump()
        if request.name == "buy_result":
            route, shown = f"/api/results/{segment(body.pop('id'))}/buy", "id title paid content"
        elif request.name == "offer_result":
            route, shown = "/api/results", "id title price"
        else:
            route, shown = "/api/orders", "status lots filled_lots filled_credits"
            body["side"] = request.name
        try:
            answer = yield from self._wire.request("POST", route, json=body, headers={"Idempotency-Key": key})
        except FareboxError as error:
            if error.code not in _FOR_THE_MODEL:
                raise
            return {"error": error.message}
        return {"result": {name: answer.get(name) for name in shown.split()}}

    def _record(self, outcome: dict[str, Any]) -> Plan[None]:
        record = self._stored.record
        name, done = record.pending[0].name, {"pending": record.pending[1:], "started": 0}
        try:
            yield from self._stored.write(**done, results=[*record.results, {"name": name, **outcome}])
        except FareboxError as error:
            if error.code not in ("budget_exceeded", "quota_exceeded", "request_too_large"):
                raise
            # There is no room for the result. This entry is shorter than the one that it replaces.
            yield from self._stored.write(**done, results=[*record.results, {"name": name, "no_room": 1}])
            raise
