"""Lets a model call in: its body within the worker's memory, and its place among the calls in flight."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web

from gateway.admission import Admission, FairShare, Room
from gateway.dialects import Dialect, Request
from gateway.dialects.repeats import fingerprint, tool_repeats
from gateway.dialects.spend_tags import SpendTags
from gateway.dialects.users import user_of
from gateway.errors import GatewayError
from gateway.proxy.caller import Call, Callers
from gateway.web import lone_surrogate

Body = TypeVar("Body")


class Entrance:
    def __init__(self, admission: Admission, callers: Callers) -> None:
        self.serving: set[asyncio.Task[Any]] = set()
        self._admission = admission
        self._callers = callers
        limit = admission.settings().max_calls_in_flight
        self._in_flight = FairShare(limit, "calls in flight", "max_calls_in_flight")

    async def admit(
        self,
        dialect: Dialect,
        read: Callable[[Call, Room], Awaitable[Body]],
        serve: Callable[[Call, Body], Awaitable[web.StreamResponse]],
        request: web.Request,
    ) -> web.StreamResponse:
        """`read` is `read_json`, or for an upload a function that spools the body. It sets `call.model`."""
        callers, task = self._callers, asyncio.current_task()
        assert task is not None
        call = Call(request, dialect, await callers.proof(request))
        async with self._admission.room(request, call.proof) as room:
            # The key of a small body is left for the hold's script, which checks it at no extra cost.
            if not room.is_small:
                await self._know(call)
            body = await read(call, room)
            call.body_bytes, call.arrived = room.received_bytes, call.arrived or time.monotonic()
            self._in_flight.take(call.proof)
            self.serving.add(task)
            try:
                return await serve(call, body)
            finally:
                self.serving.discard(task)
                self._in_flight.give_back(call.proof)

    async def read_json(self, call: Call, room: Room) -> Request:
        settings = self._admission.settings()
        body = await room.read(settings.max_body_bytes)
        call.arrived = time.monotonic()
        tags = SpendTags(call.request.headers) if settings.spend_tags else None
        try:
            await room.fit_parsed(body)
            if room.is_heavy and room.is_small:
                await self._know(call)
            async with room.turn():
                parsed = call.dialect.parse(body, call.request.match_info.get("deployment"), tags)
        except GatewayError as error:
            # A stranger learns only that the key is no good.
            await self._callers.authenticate(call.proof)
            async with room.turn():
                raise (error.status == 400 and lone_surrogate(body)) or error from None
        call.model, call.is_turn = parsed.model.strip(), call.dialect.items_field is not None
        call.tool_repeats, call.fingerprint = tool_repeats(parsed.data), fingerprint(parsed)
        call.user, call.tags = user_of(parsed.data), tags.labels() if tags else None
        call.json = room, parsed
        return parsed

    async def _know(self, call: Call) -> None:
        """So that a stranger can't use up a tree's room or its turns."""
        if self._callers.known(call.proof).trusted_until < time.monotonic():
            await self._callers.authenticate(call.proof)
