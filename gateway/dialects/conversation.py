"""A conversation is as large as it was, plus what is new.

A request is known by digests of its settings and of its items so far, so no text is kept. Whatever changes a
digest only loses the match, and the call keeps its safe bound.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gateway.dialects.bound import MARGIN_TOKENS, with_margin
from gateway.dialects.content import Prompt
from gateway.dialects.counting import count_values
from gateway.dialects.needs import Needs
from gateway.dialects.plan import Plan
from gateway.dialects.request import Json, dump
from gateway.dialects.usage import objects, section
from gateway.pricing.tokens import TokenCounter

# A turn adds two items for each tool call, and agents make dozens at once.
NEW_ITEMS_MAX = 256
# A provider that reports fewer tokens than this allows has cut the prompt, or left out what it had cached.
_TOKEN_BYTES_MAX = 16
_CACHE_SECONDS = 300
_LONG_CACHE_SECONDS = 3_600
# Any field that isn't known to stay out of the prompt is taken to be part of it.
_OUTSIDE_THE_PROMPT = frozenset(
    {"stream", "metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "store"}
    | {"cache_control", "temperature", "top_p", "seed"}
)
_HEADERS_IN_THE_PROMPT = ("anthropic-beta", "anthropic-version", "openai-beta")
# Claude Code adds this one when it compacts a conversation. It concerns only the bill.
_BETAS_OUTSIDE_THE_PROMPT = ("fallback-credit-",)
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
# Claude Code starts its system prompt with this line, and may stamp each request differently.
STAMP = "x-anthropic-billing-header"
_REASONING_PARTS = ("thinking", "redacted_thinking")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


class Turn(Struct, array_like=True):
    """What the provider reported of an earlier request. It is stored, so fields are only ever added."""

    digest: str
    input_tokens: int
    output_tokens: int
    cost_nanos: int
    # The prefix that was read from the cache or written to it, and the Unix time until which it stays.
    cached_tokens: int
    cached_until: int


def can_follow(plan: Plan) -> bool:
    """Whether the provider's count of this request still holds when the request is repeated."""
    needs = plan.needs
    is_steady = not (needs.changeable or needs.hides_history or needs.other_models)
    # Ollama cuts a long prompt to fit, and some versions count only what they hadn't cached.
    return (
        is_steady and plan.provider_dialect.items_field is not None and plan.route.provider.kind != "ollama"
    )


class Conversation:
    """One request on one route. Making it takes time in proportion to the request's size."""

    # The latest earlier request that this one adds to, once it has been looked for.
    earlier: Turn | None = None
    # The tokens that the new items are likely to count.
    likely_new_tokens = 0

    def __init__(self, plan: Plan, headers: Mapping[str, str]) -> None:
        self._plan = plan
        dialect, data = plan.provider_dialect, plan.request.data
        listed = data.get(dialect.items_field or "")
        self._items: list[Any] = listed if type(listed) is list else []
        settings = {
            name: value
            for name, value in sorted(data.items())
            if value is not self._items and name not in dialect.rewritten and name not in _OUTSIDE_THE_PROMPT
        }
        self._stamp_bytes = 0
        if (system := objects(settings, "system")) and str(system[0].get("text")).startswith(STAMP):
            self._stamp_bytes, settings["system"] = len(dump(system[0])), settings["system"][1:]
        for name in settings.keys() & {"system", "tools"}:
            settings[name] = unmarked(settings[name], False)
        sent = _options(headers)
        running = hashlib.sha256(repr((plan.route.name, dialect.path, sent)).encode() + dump(settings))
        # Whether it has more than instructions and a first message.
        self.is_under_way = len(self._items) > 2
        # The digest of each of the longest prefixes, with its number of items. The whole comes last.
        self.prefixes = {running.hexdigest()[:32]: 0}
        first, has_shorthand = len(self._items) - NEW_ITEMS_MAX, dialect.api == "messages"
        for length, item in enumerate(self._items, 1):
            running.update(dump(unmarked(item, has_shorthand)) + b",")
            if length >= first:
                self.prefixes[running.hexdigest()[:32]] = length

    def follow(self, earlier: Turn, counter: TokenCounter) -> int | None:
        """The prompt's bound, given a turn whose digest is one of `prefixes`. Blocks."""
        plan, length = self._plan, self.prefixes[earlier.digest]
        new, added = self._items[length:], Needs(plan.route)
        Prompt(added, plan.request.data).walk(new, plan.provider_dialect.items_field or "")
        tokens = len(dump(new)) - added.opaque_bytes
        self.earlier, self.likely_new_tokens = earlier, tokens // 4 + added.added_tokens
        returning = _uncounted_reasoning(self._items[:length], plan.request.data)
        if added.reference or returning is None:
            return None
        encoding = plan.route.family.encoding
        if (
            encoding
            and counter.has(encoding)
            and (counted := count_values(counter, encoding, new, added.opaque))
        ):
            tokens = min(tokens, with_margin(counted))
        tokens += added.added_tokens + (plan.route.tool_prompt_tokens if added.has_tools else 0)
        # A linked image may have changed since it was counted.
        return (
            earlier.input_tokens
            + tokens
            + returning
            + plan.needs.linked_tokens
            + self._stamp_bytes
            + MARGIN_TOKENS
        )

    def drop_parsed(self) -> None:
        """Once it has been followed."""
        self._items = []

    def cached_tokens(self, now: float) -> int:
        """The prefix that the provider should still have, if this request lets it use its cache."""
        is_live = self.earlier is not None and now < self.earlier.cached_until
        return (
            self.earlier.cached_tokens
            if self.earlier and is_live and self._plan.needs.cache_write != "input"
            else 0
        )

    def turn(self, usage: Mapping[str, int], cost_nanos: int, sent_at: float) -> Turn | None:
        """What to remember of this request, now that it has been answered."""
        needs, inputs = self._plan.needs, usage["input_tokens"]
        if inputs * _TOKEN_BYTES_MAX < len(self._plan.request.unchanged_json) - needs.opaque_bytes:
            return None
        written = usage.get("cache_write_tokens", 0)
        is_long = needs.cache_write == "cache_write_1h" and written == usage.get("cache_write_1h_tokens", 0)
        cached = usage.get("cache_read_tokens", 0) + written
        until = int(sent_at) + (_LONG_CACHE_SECONDS if is_long else _CACHE_SECONDS)
        # A provider that reports no writes says nothing of its cache when it misses. Its last word stands.
        if self.earlier and self.cached_tokens(sent_at) > cached:
            cached, until = self.earlier.cached_tokens, self.earlier.cached_until
        digest = next(reversed(self.prefixes))
        return Turn(digest, inputs, usage["output_tokens"], cost_nanos, min(inputs, cached), until)


def _options(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The versions and betas that could change how a provider lays out the prompt."""
    listed = (
        (name.lower(), value) for name, value in headers.items() if name.lower() in _HEADERS_IN_THE_PROMPT
    )
    options = {(name, each.strip()) for name, value in listed for each in value.split(",")}
    return sorted(option for option in options if not option[1].startswith(_BETAS_OUTSIDE_THE_PROMPT))


def unmarked(value: Any, has_shorthand: bool) -> Any:
    """Without its cache marks, which move each turn. To carry one, a string becomes a block of text."""
    if type(value) is list:
        return [unmarked(each, has_shorthand) if type(each) is dict else each for each in value]
    if type(value) is not dict:
        return value
    value = {name: field for name, field in value.items() if name not in _CACHE_MARKS}
    if type(value.get("content")) is list:
        parts = value["content"] = unmarked(value["content"], has_shorthand)
        only = parts[0] if has_shorthand and len(parts) == 1 else None
        if (
            type(only) is dict
            and len(only) == 2
            and only.get("type") == "text"
            and type(only.get("text")) is str
        ):
            value["content"] = only["text"]
    return value


def _uncounted_reasoning(items: list[Any], data: Json) -> int | None:
    """The bytes of reasoning that a provider may have left out of its count, and may yet bring back.

    Providers keep the reasoning of the tool loop under way, and all of it when told to.
    None if some of the rest is stored at the provider, and so has no size here.
    """
    edits = objects(section(data, "context_management"), "edits")
    keeps_all = section(data, "reasoning").get("context") == "all_turns" or any(
        edit.get("keep") == "all" for edit in edits
    )
    size, has_result, is_earlier_turn = 0, False, False
    for item in reversed(items):
        kind, role, parts = item.get("type"), item.get("role"), objects(item, "content")
        if role == "user" and not (parts and all(part.get("type") == "tool_result" for part in parts)):
            is_earlier_turn = True
        if role in ("user", "tool") or str(kind).endswith("_output"):
            has_result = True
        elif has_result and (keeps_all or not is_earlier_turn):
            continue
        elif kind == "reasoning":
            if not item.get("encrypted_content") and not parts:
                return None
            size += len(dump(item))
        else:
            size += sum(len(dump(part)) for part in parts if part.get("type") in _REASONING_PARTS)
            size += sum(len(dump(item[name])) for name in _REASONING_FIELDS if name in item)
    return size
