"""Bounding the parts of a prompt by their types. The APIs' type names don't clash, so one table serves all.

Text needs no work here: the size of the body bounds it.
"""

import binascii
from collections.abc import Callable, Sequence
from types import GenericAlias, NoneType
from typing import Any

import msgspec

from gateway.dialects.documents import DOCUMENTS_MAX, inline_pdf
from gateway.dialects.fields import bound_reasoning
from gateway.dialects.needs import Needs
from gateway.dialects.request import Json, dump, invalid, refuse_other_case, too_deep, typed
from gateway.dialects.tools import bound_tools, note_cache_control, note_cache_lifetime
from gateway.dialects.usage import objects, section
from gateway.errors import GatewayError, quoted
from gateway.pricing.rates import AUDIO_INPUT, IMAGE_INPUT

# Anthropic takes 100,000 messages. A tool result that holds a document that holds an image is 6 deep.
PARTS_MAX = 250_000
NESTING_MAX = 16
# Fewer are sooner looked at one by one.
_MANY_PARTS = 8
# The leanest MP3 has 1,000 bytes a second, and the dearest listener, Gemini, counts 32 tokens a second.
_BASE64_CHARS_PER_AUDIO_TOKEN = 40
_BASE64_CHARS_PER_AUDIO_SECOND = 1_333
_WAV_SAMPLE_RATE_MIN = 8_000
# What a provider writes around an image, a clip or a loaded tool.
_WRAPPER_TOKENS = 64

_PART_FIELDS = frozenset(
    {"type", "content", "output", "source", "image_url", "input_audio", "audio", "images", "detail", "tools"}
)
_TEXT_TYPES = frozenset(
    """text input_text output_text refusal summary_text reasoning_text thinking redacted_thinking
    tool_use server_tool_use mcp_tool_use tool_removal container_upload fallback browser_state
    function_call custom_tool_call computer_call local_shell_call local_shell_call_output shell_call
    shell_call_output apply_patch_call apply_patch_call_output tool_search_call mcp_approval_request
    mcp_approval_response mcp_list_tools mcp_tool_listing web_search_result advisor_tool_result
    code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result
    clock_call clock_call_output reasoning_deadline current_time_reminder encrypted_content
    """.split()  # noqa: SIM905
)
_HOLDER_TYPES = frozenset(
    """message tool_result mcp_tool_result search_result web_search_tool_result web_fetch_tool_result
    web_fetch_result tool_search_tool_result tool_search_tool_search_result tool_addition content
    function_call_output custom_tool_call_output computer_call_output agent_message compaction
    """.split()  # noqa: SIM905
)
_HELD_FIELDS = ("content", "output", "tool_references", "tool", "tool_changes")
_TEXT_OR_HOLDER_TYPES = _TEXT_TYPES | _HOLDER_TYPES
# Of these, only `content` and `output` can hold other parts, and none changes a price.
_PLAIN_FIELDS = frozenset(
    {"role", "type", "content", "output", "text", "id", "name", "status", "is_error"}
    | {"tool_calls", "tool_call_id", "tool_use_id", "call_id", "arguments", "input"}
)


def _is_only_text(part: Json) -> bool:
    """True of nearly all of an agent's conversation, which need not be looked at more closely."""
    if not _PLAIN_FIELDS.issuperset(part) or type(part.get("content")) not in (str, NoneType):
        return False
    if (kind := part.get("type")) is None:
        return "role" in part and "output" not in part
    return type(kind) is str and kind in _TEXT_OR_HOLDER_TYPES and type(part.get("output", "")) is str


_TEXT_FIELDS: list[Any] = [("role", str), ("content", str | None, None)]
_TEXT_FIELDS += [(name, Any, None) for name in _PLAIN_FIELDS - {"role", "content", "type", "output"}]
_TEXT_MESSAGES = GenericAlias(
    list, msgspec.defstruct("TextMessage", _TEXT_FIELDS, forbid_unknown_fields=True, gc=False)
)


def _are_text_messages(parts: Sequence[Any]) -> bool:
    """Whether all are only text, and without a type, which one call can tell of a whole conversation."""
    try:
        msgspec.convert(parts, _TEXT_MESSAGES)
    except msgspec.ValidationError:
        return False
    return True


class Prompt:
    """One walk over a request's messages."""

    __slots__ = ("_data", "_needs", "_parts", "_tool_bytes")

    def __init__(self, needs: Needs, data: Json) -> None:
        self._needs = needs
        self._data = data
        self._parts = 0
        self._tool_bytes: dict[str, int] | None = None

    def walk(self, content: Any, field: str, depth: int = 0) -> None:
        if content is None or type(content) is str:
            return
        if depth > NESTING_MAX:
            raise too_deep(NESTING_MAX)
        parts = content if type(content) is list else (content,)
        self._parts += len(parts)
        if self._parts > PARTS_MAX:
            raise invalid(field, f"has over {PARTS_MAX:,} messages and parts")
        if len(parts) >= _MANY_PARTS and _are_text_messages(parts):
            return
        for part in parts:
            if type(part) is dict:
                if not _is_only_text(part):
                    self._part(part, field, depth)
            elif type(part) is not str or not depth:
                raise invalid(field, "must hold messages and content parts, as objects")

    def _part(self, part: Json, field: str, depth: int) -> None:
        kind = typed(part, "type", str)
        refuse_other_case(part, _PART_FIELDS)
        if "cache_control" in part:
            note_cache_control(self._needs, part)
        if "prompt_cache_breakpoint" in part:
            note_cache_lifetime(self._needs, part["prompt_cache_breakpoint"])
        # Some servers go by the fields that a part has, whatever type it claims.
        if "image_url" in part and kind in _TEXT_TYPES:
            kind = "image_url"
        if kind in _HOLDER_TYPES or (kind is None and "role" in part):
            for held in _HELD_FIELDS:
                if held in part and not (held == "output" and _is_plain_data(part[held])):
                    self.walk(part[held], field, depth + 1)
            if part.get("audio") or part.get("images"):
                self._whole(part, "an earlier answer's audio or images")
        elif kind in _BY_TYPE:
            _BY_TYPE[kind](self, part, field, depth)
        elif kind not in _TEXT_TYPES and not (kind and kind.endswith("_error")):
            name = f"content of type {quoted(kind)}" if kind else "content without a type"
            self._whole(part, name, changeable=kind not in _STORED_TYPES)
            # The window bounds what an unknown part says, but not what its tools may do.
            if part.get("tools"):
                self._configuration(part, field, depth)

    def _whole(self, part: Json, name: str, *, changeable: bool = False) -> None:
        """Only the context window bounds this part, so its bytes don't count."""
        self._needs.refer(name, changeable=changeable)
        self._needs.set_aside(part, len(dump(part)))

    def _image(self, part: Json, field: str, depth: int) -> None:
        needs, family = self._needs, self._needs.route.family
        source = part.get("image_url") or part.get("source")
        holder = source if type(source) is dict else part
        address = (holder.get("url") or holder.get("data")) if type(source) is dict else source
        address = address if type(address) is str else ""
        start = address[:16].lower()
        linked = start.startswith("http")
        if start.startswith("data:") and not start.startswith("data:image/"):
            return self._enclosed(part, "a file")
        if family.image_tokens is None:
            return self._whole(part, "an image", changeable=linked)
        low = holder.get("detail") == "low" and needs.route.provider.traits.literal
        tokens = ((low and family.low_detail_tokens) or family.image_tokens) + _WRAPPER_TOKENS
        needs.media |= IMAGE_INPUT
        needs.added_tokens += tokens
        needs.linked_tokens += tokens if linked else 0
        if len(address) > _WRAPPER_TOKENS:
            needs.set_aside(address, len(address))
        return None

    def _audio(self, part: Json, field: str, depth: int) -> None:
        clip = part.get("input_audio")
        data = clip.get("data") if type(clip) is dict else clip
        if type(data) is not str or not _size_bounds_duration(data):
            return self._whole(part, "audio", changeable=True)
        self._needs.media |= AUDIO_INPUT
        self._needs.audio_seconds += len(data) // _BASE64_CHARS_PER_AUDIO_SECOND + 1
        self._needs.added_tokens += len(data) // _BASE64_CHARS_PER_AUDIO_TOKEN + _WRAPPER_TOKENS
        return self._needs.set_aside(data, len(data))

    def _file(self, part: Json, field: str, depth: int) -> None:
        self._enclosed(part, "a file", changeable="file_url" in part or part["type"] == "document_url")

    def _enclosed(self, part: Json, name: str, *, changeable: bool = False) -> None:
        """Files are compressed, so even an inline one's size is no bound. A PDF's pages may be, later."""
        needs = self._needs
        needs.files += 1
        if len(needs.documents) >= DOCUMENTS_MAX or not (document := inline_pdf(part)):
            return self._whole(part, name, changeable=changeable)
        needs.enclose(name, document)
        return needs.set_aside(part, len(document.data) + document.other_bytes)

    def _document(self, part: Json, field: str, depth: int) -> None:
        source = typed(part, "source", dict) or {}
        if source.get("type") == "content":
            self.walk(source.get("content"), field, depth + 1)
        elif source.get("type") != "text":
            return self._enclosed(part, "a document", changeable=source.get("type") == "url")
        if part.get("citations"):
            # Citing adds instructions, and a marker to every sentence.
            self._needs.has_tools = True
            self._needs.added_tokens += 2 * len(dump(source))
        return None

    def _reasoning(self, part: Json, field: str, depth: int) -> None:
        if not part.get("encrypted_content") and not part.get("content"):
            self._needs.refer("stored reasoning")

    def _tools(self, part: Json, field: str, depth: int) -> None:
        bound_tools(self._needs, typed(part, "tools", list) or [part.get("definition") or {}])

    def _configuration(self, part: Json, field: str, depth: int) -> None:
        """Changes the tools, the reasoning or the answer's schema from here on."""
        needs, changes = self._needs, section(part, "tools")
        needs.has_tools = True
        entries = objects(changes, "add") + objects(changes, "replace")
        defined = [entry["definition"] for entry in entries if "definition" in entry]
        bound_tools(needs, defined + objects(part, "tools"))
        if len(defined) < len(entries):
            needs.refer("a reference to an earlier tool")
        if part.get("reasoning"):
            bound_reasoning(needs, part, "reasoning")

    def _tool_reference(self, part: Json, field: str, depth: int) -> None:
        """The provider writes the tool's definition out wherever it is referred to."""
        if self._tool_bytes is None:
            self._tool_bytes = {}
            for tool in typed(self._data, "tools", list) or ():
                name = str(tool.get("name")) if type(tool) is dict else ""
                self._tool_bytes[name] = self._tool_bytes.get(name, 0) + len(dump(tool))
        size = self._tool_bytes.get(str(part.get("tool_name") or part.get("name")), 0)
        self._needs.added_tokens += size + _WRAPPER_TOKENS

    def _compaction(self, part: Json, field: str, depth: int) -> None:
        bound_compaction(self._needs)


_BY_TYPE: dict[str | None, Callable[[Prompt, Json, str, int], None]] = {
    **dict.fromkeys(("image_url", "input_image", "image", "computer_screenshot"), Prompt._image),
    **dict.fromkeys(("file", "input_file", "document_url"), Prompt._file),
    **dict.fromkeys(("additional_tools", "tool_search_output", "tool_definition"), Prompt._tools),
    "input_audio": Prompt._audio,
    "document": Prompt._document,
    "reasoning": Prompt._reasoning,
    "tool_reference": Prompt._tool_reference,
    "configuration_update": Prompt._configuration,
    "compaction_trigger": Prompt._compaction,
}
# The provider reads these back from its own store, where they don't change.
_STORED_TYPES = frozenset(
    {"item_reference", "web_search_call", "file_search_call", "code_interpreter_call"}
    | {"image_generation_call", "mcp_call"}
)


def bound_compaction(needs: Needs) -> None:
    """One summary is written, from the provider's own instructions, and no field limits it."""
    needs.has_tools = True
    needs.added_tokens += 1_024
    needs.added_output_tokens += needs.route.family.max_output_tokens


def unbounded(needs: Needs) -> GatewayError:
    route = needs.route
    setting = "image_tokens" if needs.reference == "an image" else "context_window"
    return GatewayError(
        "unbounded_input",
        f"The request has {needs.reference}, which only the model's context window bounds, and that of "
        f'{quoted(route.name)} is not known. Set {setting} under [prices."{route.name}"] in the config.',
    )


def _is_plain_data(output: Any) -> bool:
    """Some clients return a tool's result as bare JSON, which providers write out as text."""
    return type(output) is not list and not (type(output) is dict and "type" in output)


def _size_bounds_duration(data: str) -> bool:
    """True of MP3 and ordinary WAV. Other formats can pack hours of silence into a few bytes."""
    try:
        head = binascii.a2b_base64(data[:48])
    except ValueError:
        return False
    if head.startswith(b"RIFF") and head[12:16] == b"fmt ":
        return int.from_bytes(head[24:28], "little") >= _WAV_SAMPLE_RATE_MIN
    return head.startswith((b"ID3", b"\xff\xfb", b"\xff\xfa", b"\xff\xf3", b"\xff\xf2", b"\xff\xe3"))
