"""A simulated provider for agents: it calls their tools, in Chat Completions, Responses and Messages."""

import json
import math
from dataclasses import dataclass

from aiohttp import web
from genai_prices import Usage, calc_price

from tests.support.provider import DONE, SSE, Provider, completion, event, usage

ANSWER = "The test depends on the clock."
OUTPUT_TOKENS = 100
# The tools that it knows, with harmless arguments: those of the recipes, of Codex and of Claude Code.
TOOLS = {
    "run_tests": {},
    "exec_command": {"cmd": "echo 1 failed: test_login"},
    "Bash": {"command": "echo 1 failed: test_login"},
}


@dataclass
class Turn:
    """One answer: a call of `tool`, or without one the final text."""

    number: int
    model: str
    tool: str | None
    inputs: int

    @property
    def arguments(self):
        return json.dumps(TOOLS[self.tool])


class AgentProvider(Provider):
    """Calls a tool `tool_calls` times, then answers. Its bill is at genai-prices' own calculation."""

    tool_calls = 2

    def __init__(self):
        super().__init__()
        # Anthropic's threads: by each message's id, the tools and the tokens so far.
        self._threads = {}

    def config(self):
        return self.config_as("openai") + self.config_as("anthropic")

    async def honest(self, request, seen):
        body, inputs = seen.body, len(seen.raw) // 4
        if request.path.endswith(("/count_tokens", "/input_tokens")):
            return web.json_response({"input_tokens": inputs})
        maker, limit_field, write = _APIS[request.path]
        if body.get(limit_field, 0) < OUTPUT_TOKENS:
            return web.json_response({"error": {"message": f"{limit_field} is missing or low"}}, status=400)
        offered = [tool.get("function", tool).get("name") for tool in body.get("tools", ())]
        if previous := body.get("thread", {}).get("previous_message_id"):
            offered, stored = self._threads[previous]
            inputs += stored
        tool = next((name for name in offered if name in TOOLS), None) if self.tool_calls else None
        self.tool_calls -= bool(tool)
        self.calls += 1
        self._threads[f"msg_{self.calls}"] = offered, inputs + OUTPUT_TOKENS
        price = calc_price(
            Usage(input_tokens=inputs, output_tokens=OUTPUT_TOKENS), body["model"], provider_id=maker
        )
        self.bill_nanos += math.ceil(price.total_price * 10**9)
        whole, stream = write(Turn(self.calls, body["model"], tool, inputs))
        if body.get("stream"):
            return web.Response(body=stream, headers=SSE)
        return web.json_response(whole)


def _events(*events):
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **fields})}\n\n"
        for number, (kind, fields) in enumerate(events)
    ).encode()


def _chat(turn):
    message, finish = {"role": "assistant", "content": ANSWER}, "stop"
    if turn.tool:
        function = {"name": turn.tool, "arguments": turn.arguments}
        call = {"index": 0, "id": f"call_{turn.number}", "type": "function", "function": function}
        message, finish = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    choice, used = {"index": 0, "finish_reason": finish}, usage(turn.inputs, OUTPUT_TOKENS)
    chunks = (
        event(model=turn.model, choices=[choice | {"delta": message}]),
        event(model=turn.model, choices=[], usage=used),
        DONE,
    )
    return completion(model=turn.model, choices=[choice | {"message": message}], usage=used), b"".join(chunks)


def _responses(turn):
    item = {"id": f"item_{turn.number}", "status": "completed"}
    place = {"item_id": item["id"], "output_index": 0}
    if turn.tool:
        call = {"call_id": f"call_{turn.number}", "name": turn.tool, "arguments": turn.arguments}
        item |= {"type": "function_call", **call}
        empty = {"arguments": ""}
        piece = ("response.function_call_arguments.delta", place | {"delta": turn.arguments})
    else:
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [text]}
        empty = {"content": []}
        piece = ("response.output_text.delta", place | {"content_index": 0, "delta": ANSWER})
    used = {
        "input_tokens": turn.inputs,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": turn.inputs + OUTPUT_TOKENS,
    }
    begun = {"id": f"resp_{turn.number}", "object": "response", "created_at": 1, "model": turn.model}
    whole = begun | {"status": "completed", "service_tier": "default", "output": [item], "usage": used}
    return whole, _events(
        ("response.created", {"response": begun | {"status": "in_progress", "output": []}}),
        ("response.output_item.added", {"output_index": 0, "item": item | empty}),
        piece,
        ("response.output_item.done", {"output_index": 0, "item": item}),
        ("response.completed", {"response": whole}),
    )


def _messages(turn):
    block, empty = {"type": "text", "text": ANSWER}, {"text": ""}
    piece, ending = {"type": "text_delta", "text": ANSWER}, {"stop_reason": "end_turn"}
    if turn.tool:
        block = {
            "type": "tool_use",
            "id": f"toolu_{turn.number}",
            "name": turn.tool,
            "input": TOOLS[turn.tool],
        }
        empty, ending = {"input": {}}, {"stop_reason": "tool_use"}
        piece = {"type": "input_json_delta", "partial_json": turn.arguments}
    used = {"input_tokens": turn.inputs, "output_tokens": OUTPUT_TOKENS}
    begun = {"id": f"msg_{turn.number}", "type": "message", "role": "assistant", "model": turn.model}
    return begun | ending | {"content": [block], "usage": used}, _events(
        ("message_start", {"message": begun | {"content": [], "usage": used | {"output_tokens": 1}}}),
        ("content_block_start", {"index": 0, "content_block": block | empty}),
        ("content_block_delta", {"index": 0, "delta": piece}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        ("message_stop", {}),
    )


_APIS = {
    "/v1/chat/completions": ("openai", "max_completion_tokens", _chat),
    "/v1/responses": ("openai", "max_output_tokens", _responses),
    "/v1/messages": ("anthropic", "max_tokens", _messages),
}
