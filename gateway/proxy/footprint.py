"""What a call keeps of its request. While it waits, for anything, that is the JSON and no parsed copy."""

import contextlib
import gc
import sys

from gateway.dialects import Plan
from gateway.json_limits import ELEMENT_BYTES, ELEMENTS_MAX
from gateway.providers.route import Route
from gateway.proxy.caller import Call

# A call at its provider that takes less than this is left as it is.
SHED_BYTES_MIN = 64 * 1024
# If more than this would still be in use, the call counts as it did when all was parsed.
_KEPT_OBJECTS_MAX = 20_000
_SHARED = (type, Route)


def turn(call: Call) -> contextlib.AbstractAsyncContextManager[None]:
    """Around a step that reads all of the request."""
    return call.json[0].turn() if call.json else contextlib.nullcontext()


async def line_up(call: Call) -> None:
    """Before a call tries again: those that one script refused would otherwise go on as a crowd."""
    if call.json:
        await call.json[0].line_up()


def count_parsed(call: Call, plan: Plan) -> None:
    if not call.json:
        return
    room, parsed = call.json
    size = room.parsed_bytes
    if plan.request is not parsed:
        # A translated request shares its text with the client's, and has its own JSON and elements.
        size += len(plan.request.unchanged_json) + min(size, 2 * ELEMENTS_MAX * ELEMENT_BYTES)
    room.resize(size)


def shed(call: Call, plan: Plan, *, is_held: bool = False) -> None:
    if not call.json:
        return
    room, parsed = call.json
    if not (parsed.is_parsed or plan.request.is_parsed):
        return
    if is_held and (room.taken < SHED_BYTES_MIN or plan.rewrites_json):
        return
    if call.conversation:
        call.conversation.drop_parsed()
    if (size := _size_of([*parsed.drop_parsed(), *plan.drop_parsed()])) is not None:
        # The plan's JSON is there once more on its way to the provider.
        size += sum(len(each.unchanged_json) for each in (plan.request, *{parsed, plan.request}))
        room.resize(min(size, room.taken))


async def restore(call: Call, plan: Plan) -> None:
    """Before a step that awaits with the parsed copy in hand."""
    if plan.has_dropped_parsed:
        count_parsed(call, plan)
        async with turn(call):
            plan.parse_again()


def _size_of(level: list[object]) -> int | None:
    """With all that they refer to, but for what every call shares."""
    size = count = 0
    while level := [each for each in level if not isinstance(each, _SHARED)]:
        size, count = size + sum(map(sys.getsizeof, level)), count + len(level)
        objects = [each for each in level if type(each) is dict]
        level = gc.get_referents(*level)
        if count + len(level) > _KEPT_OBJECTS_MAX:
            return None
        # The collector passes over keys that are strings.
        level += [key for each in objects for key in each]
    return size
