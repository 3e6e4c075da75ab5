"""One connection to one server, on which everything that is waiting shares a round trip.

Requests for the same script and tree also share one run of that script.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

import hiredis
import redis
from redis.asyncio.connection import AbstractConnection

from gateway.store.scripts import Script
from gateway.store.servers import CONNECTION_ERRORS, Address, Servers

ROUND_TRIP_SECONDS = 5
REPLICA_WAIT_MS = 1000
# Redis serves nobody else during a script.
REQUESTS_PER_RUN_MAX = 64

Command = Any  # A tuple of str, bytes and int; hiredis declares tuples of one.


class StoreUnavailable(Exception):
    """No answer was had. With `maybe_done`, the store may have carried the request out all the same."""

    def __init__(self, cause: object, *, maybe_done: bool) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.maybe_done = maybe_done


@dataclass(slots=True)
class _Job:
    """One command, or one run of a script for several requests."""

    script: Script | None
    arguments: list[Any]
    futures: list[asyncio.Future[Any]]

    def command(self, *, with_source: bool) -> Command:
        if self.script is None:
            return tuple(self.arguments)
        head = ("EVAL", self.script.source) if with_source else ("EVALSHA", self.script.sha)
        return (*head, 2, *self.arguments)

    def answer(self, reply: Any) -> None:
        if isinstance(reply, Exception):
            self.fail(reply, maybe_done=False)
            return
        for future, result in zip(self.futures, reply if self.script else [reply], strict=True):
            if not future.done():
                future.set_result(result)

    def fail(self, cause: object, *, maybe_done: bool) -> None:
        for future in self.futures:
            if not future.done():
                future.set_exception(StoreUnavailable(cause, maybe_done=maybe_done))


class Lane:
    def __init__(self, servers: Servers, address: Address, min_replicas: int) -> None:
        self._servers = servers
        self._address = address
        self._min_replicas = min_replicas
        self._connection: AbstractConnection | None = None
        self._jobs: list[_Job] = []
        self._open_runs: dict[tuple[Script, str], _Job] = {}
        self._work = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._serve())

    def run(self, script: Script, prefix: str, context: bytes, request: bytes) -> asyncio.Future[Any]:
        job = self._open_runs.get((script, prefix))
        if job is None or len(job.futures) >= REQUESTS_PER_RUN_MAX:
            job = self._open_runs[script, prefix] = _Job(
                script, [prefix + "tree", prefix + "absent", context], []
            )
            self._jobs.append(job)
            self._work.set()
        future = self._loop.create_future()
        job.arguments.append(request)
        job.futures.append(future)
        return future

    def send(self, command: Command) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._jobs.append(_Job(None, list(command), [future]))
        self._work.set()
        return future

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._disconnect()

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def _serve(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            jobs, self._jobs, self._open_runs = self._jobs, [], {}
            sent = False
            try:
                connection = self._connection = self._connection or await self._servers.connect(self._address)
                sent = True
                async with asyncio.timeout(ROUND_TRIP_SECONDS):
                    if unknown := await self._round_trip(connection, jobs, with_source=False):
                        await self._round_trip(connection, unknown, with_source=True)
            except CONNECTION_ERRORS as error:
                for job in jobs:
                    job.fail(error, maybe_done=sent)
                await self._disconnect()

    async def _round_trip(
        self, connection: AbstractConnection, jobs: list[_Job], *, with_source: bool
    ) -> list[_Job]:
        """Answers the jobs, and returns those whose script the server doesn't have."""
        commands = [job.command(with_source=with_source) for job in jobs]
        witness = self._min_replicas and next((job for job in jobs if job.script), None)
        if witness:
            # WAIT covers this connection's own writes only, and a retried request may make none.
            commands.append(("SET", witness.arguments[0] + ":written", 1, "PX", REPLICA_WAIT_MS))
            commands.append(("WAIT", self._min_replicas, REPLICA_WAIT_MS))
        await connection.send_packed_command(
            b"".join(map(hiredis.pack_command, commands)), check_health=False
        )
        replies = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except redis.ReadOnlyError:
                raise  # This server is no longer the primary: connect afresh.
            except redis.ResponseError as error:
                replies.append(error)
        if witness:
            written, copies = replies[-2:]
            if not isinstance(written, bytes | redis.OutOfMemoryError):
                raise written
            if not isinstance(copies, int) or copies < self._min_replicas:
                raise redis.RedisError(f"fewer than {self._min_replicas} replicas acknowledged the write")
        unknown = []
        for job, reply in zip(jobs, replies, strict=False):
            if isinstance(reply, redis.exceptions.NoScriptError):
                unknown.append(job)
            else:
                job.answer(reply)
        return unknown
