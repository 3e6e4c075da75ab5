"""Watching one answer go by, and deciding how the call ended and what it is charged.

Only the events that can carry usage or an ending are parsed as they pass. The rest are put by, and
read only if the usage never comes, the output nears its limit, or too many have gathered.
"""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any

import orjson
import stringzilla

from gateway.dialects import sse
from gateway.dialects.answer import TOKEN_BYTES_MAX, Answer, Charge, Outcome
from gateway.dialects.backlog import Backlog
from gateway.dialects.bound import Bound
from gateway.dialects.request import Json
from gateway.dialects.usage import section
from gateway.errors import GatewayError

# An event that carries generated images runs to several megabytes.
EVENT_BYTES_MAX = 32 * 1024 * 1024
# The first events show how large the frame around a piece of output is, up to a cautious maximum.
_SAMPLE_BYTES = 2_048
_FRAME_BYTES_MAX = 256
# These come from a proxy that gave up waiting, while the model may have gone on.
TIMEOUT_STATUSES = (504, 524)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


class Meter(ABC):
    # An event without any of these can't carry usage, an ending or an error.
    markers: tuple[bytes, ...] = ()
    # Whether the API announces reasoning when it starts, so that an error before that means there was none.
    announces_output = False
    fault: GatewayError | None = None
    ended = _dropped_last = False
    _status = 200
    _document: Json | None = None
    _frame_bytes: int | None = None

    def __init__(self, bound: Bound, limit: int, keep_text: bool) -> None:
        self.bound = bound
        self.answer = Answer(bound, keep_text)
        self._keep_text = keep_text
        self._output_max = limit * bound.step_tokens + bound.added_output_tokens
        self._splitter = sse.Splitter()
        self._held = bytearray()
        self._backlog = Backlog()
        # A stream is cut only when it is clearly past its limit: its tokens aren't known exactly.
        self._room = self._cut_at = self._output_max * 5 // 4 + 32

    @abstractmethod
    def read_event(self, event: Json) -> bool:
        """Note an event's usage and ending. True if it is the stream's last."""

    @abstractmethod
    def read_document(self, document: Json) -> None:
        """Note a whole answer's usage and ending."""

    @abstractmethod
    def count_output(self, value: Json) -> None:
        """Note what an event or a whole answer shows of the output."""

    def is_ours(self, event: Json) -> bool:
        """Whether the event is there only because the gateway asked for it."""
        return False

    def read_done(self) -> None:  # noqa: B027
        """Note `data: [DONE]`."""

    def read_end(self) -> None:  # noqa: B027
        """Note that the provider closed its stream in good order."""

    def stream_type(self, content_type: str) -> str | None:
        """The type under which an answer of this type is relayed as it comes; None to read it whole."""
        return content_type if content_type.lower().startswith("text/event-stream") else None

    def feed(self, chunk: bytes) -> bytes:
        if self.fault:
            return b""
        relayed = b""
        if chunk[:1] in b"\r\n" and not self._splitter.partial:
            start = sse.skip_line_ends(chunk, 0)
            relayed = b"" if self._dropped_last else self._pass(chunk[:start])
            chunk = chunk[start:]
        if block := self._splitter.feed(chunk):
            relayed += self._sift(block)
            self._put_by(block)
        if len(self._splitter.partial) + len(self._held) > EVENT_BYTES_MAX:
            message = f"The provider sent an event of over {EVENT_BYTES_MAX:,} bytes, so the stream was cut."
            self.fault = GatewayError("provider_error", message)
            self.answer.uncountable = True
            self._splitter, self._held = sse.Splitter(), bytearray()
        return relayed

    def finish(self) -> bytes:
        rest, self._splitter = bytes(self._splitter.partial), sse.Splitter()
        relayed = b""
        data = sse.fields(rest)[1]
        # A last event may lack its blank line. Half of one is dropped, or it would spoil the error after it.
        if not self.fault and (data == b"[DONE]" or parse_object(data) is not None):
            relayed = self._sift(rest)
            self._put_by(rest)
            self._read_unread()
            if relayed and not self.answer.complete:
                relayed += b"\n\n"
        elif self.ended and self.answer.complete:
            self._held += rest
        held, self._held = bytes(self._held), bytearray()
        return relayed + held

    def read_body(self, status: int, body: bytes) -> None:
        self._status = status
        self._document = document = parse_object(body.removeprefix(BOM_UTF8))
        if document is not None:
            self.read_document(document)
            if document.get("error"):
                self.note_error(document)
        if not 200 <= status < 300:
            self.answer.error = True

    def note_error(self, holder: Json) -> None:
        self.answer.error = True
        # Groq rejects a malformed tool call after it has been generated.
        self.answer.note_output(section(holder, "error").get("failed_generation"))

    def outcome(self, *, aborted: bool = False) -> Outcome:
        answer, usage = self.answer, self.answer.usage
        plain = answer.complete and answer.usage_final and usage and usage["input_tokens"] > 0
        if self._keep_text or not (plain and usage and usage["output_tokens"] > 0):
            self._read_unread()
        basis, charge = self._settle(aborted)
        failed = answer.error or not answer.complete or self.fault is not None
        return Outcome(basis, charge, failed, answer.error, answer.truncated, answer.response_id, answer.text)

    @property
    def is_bare_error(self) -> bool:
        """Whether the provider sent an error with no sign of work. Ask after `outcome`."""
        answer = self.answer
        has_usage = answer.cost or any((answer.usage or {}).values())
        return answer.error and not (answer.pieces or answer.uncountable or answer.began or has_usage)

    def _settle(self, aborted: bool) -> tuple[str, Charge | None]:
        answer, bound = self.answer, self.bound
        usage = answer.usage or {"input_tokens": 0, "output_tokens": 0}
        inputs, outputs = usage["input_tokens"], usage["output_tokens"]
        generated = bool(answer.pieces or answer.uncountable)
        if answer.usage_final and (answer.cost or (inputs and (outputs or not generated))):
            return "usage", answer.charge(usage)
        if self._status in TIMEOUT_STATUSES:
            return "hold", None
        unstarted = answer.error and not generated and not answer.began
        if unstarted and not (inputs or outputs):
            rejected = not 200 <= self._status < 300
            if rejected or self.announces_output or not bound.reasoning:
                return "released", None
        inputs = inputs or bound.input_tokens
        if self.fault and self.fault.code == "output_limit_ignored":
            # More was generated than was held, and all of it is owed.
            outputs = max(outputs, answer.least_output_tokens(), answer.output_bytes // 4)
            return "usage", answer.charge(usage | {"input_tokens": inputs, "output_tokens": outputs})
        if not (answer.usage_final and outputs):
            if not (unstarted and self.announces_output) and not self._saw_everything(aborted):
                return "hold", None
            outputs = max(outputs, min(answer.most_output_tokens(), self._output_max))
        return "estimate", answer.charge(usage | {"input_tokens": inputs, "output_tokens": outputs})

    def _saw_everything(self, aborted: bool) -> bool:
        answer, bound = self.answer, self.bound
        if bound.needs.is_background:  # It goes on with nobody listening.
            return False
        if answer.uncountable or bound.open_ended or not (answer.pieces or answer.complete or aborted):
            return False
        if bound.reasoning or answer.saw_reasoning:
            return answer.saw_reasoning and bound.route.family.shows_reasoning
        return True

    def _pass(self, data: bytes) -> bytes:
        if not self.ended:
            return data
        self._held += data
        return b""

    def _sift(self, block: bytes) -> bytes:
        """Read the events of a block that may matter, and return what is relayed now."""
        self._dropped_last = False
        spans = set()
        for marker in self.markers:
            start = len(block)
            while (found := stringzilla.rfind(block, marker, 0, start)) >= 0:
                start = sse.last_event_end(block, 0, found)
                spans.add((start, sse.event_end(block, found)))
        if not spans:
            return self._pass(block)
        relayed, position = [], 0
        for start, end in sorted(spans):
            name, data = sse.fields(block[start:end])
            last = data == b"[DONE]"
            event = None if last else parse_object(data)
            if last:
                self.read_done()
            elif name == b"error" or (event and (event.get("error") or event.get("type") == "error")):
                self.read_event(event or {})
                self.note_error(event or {})
                last = True
            elif event is not None:
                last = self.read_event(event)
            dropped = not last and event is not None and self.is_ours(event)
            if last or dropped:
                relayed.append(self._pass(block[position:start]))
                position = end if dropped else start
                self.ended |= last
                self._dropped_last = dropped and end == len(block)
        relayed.append(self._pass(block[position:]))
        return b"".join(relayed)

    def _put_by(self, block: bytes) -> None:
        if self._backlog.add(block) and (self.ended or not self._may_be_past_limit()):
            return
        self._read_unread()
        if self._room < 0 and not self.ended:
            message = "The provider ignored the output limit, so the stream was cut to protect the budget."
            self.fault = GatewayError("output_limit_ignored", message)

    def _may_be_past_limit(self) -> bool:
        """Judged by the size and number of the unread events, without reading them."""
        backlog = self._backlog
        if backlog.size <= self._room * TOKEN_BYTES_MAX:
            return False
        if self._frame_bytes is None:
            size, events = backlog.size, self._read_unread(_SAMPLE_BYTES)
            frames = size - backlog.size - self.answer.output_bytes
            self._frame_bytes = max(0, min(frames // max(events, 1), _FRAME_BYTES_MAX))
        output_bytes = backlog.size - backlog.events() * self._frame_bytes
        return max(backlog.events(), output_bytes // TOKEN_BYTES_MAX) > self._room

    def _read_unread(self, most_bytes: int | None = None) -> int:
        if self._document is not None:
            self.count_output(self._document)
            self._document = None
        events = 0
        for data in self._backlog.take(most_bytes):
            events += 1
            if (value := parse_object(data)) is not None:
                self.count_output(value)
            elif data != b"[DONE]":
                # Unreadable, but it may be output all the same.
                self.answer.note_output(data.decode("latin-1"))
        self._room = self._cut_at - self.answer.least_output_tokens()
        return events


def parse_object(data: bytes) -> Json | None:
    if not data:
        return None
    try:
        value: Any = orjson.loads(data)
    except orjson.JSONDecodeError:
        # A model can stop halfway through a character. The client gets the bytes as they came.
        try:
            value = orjson.loads(_SURROGATE.sub(r"\\ufffd", data.decode(errors="replace")))
        except orjson.JSONDecodeError:
            return None
    return value if type(value) is dict else None
