"""Runs several workers as processes, replaces any that dies, and tells them when to reload and to stop.

Orders go through a pipe. There they wait for a worker that is still starting, which a signal would kill.
"""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import structlog
import uvloop
from prometheus_client import multiprocess

from gateway.logs import configure_logs
from gateway.metrics import MULTIPROCESS_VARIABLE
from gateway.server.launch import Launch
from gateway.server.worker import Worker
from gateway.settings import ConfigError
from gateway.store.scratch import scratch_folder

POLL_SECONDS = 0.05
RESTART_PAUSE_SECONDS = 1

log = structlog.get_logger()


def _work(launch: Launch, listener: socket.socket, supervisor: Connection) -> None:
    # Out of the terminal's process group, a worker hears of each Ctrl-C once, from the supervisor.
    os.setpgid(0, 0)
    for number in (signal.SIGTTOU, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    configure_logs(launch.settings.log_level)

    async def main() -> None:
        worker, loop = Worker(launch, listener), asyncio.get_running_loop()

        def on_order() -> None:
            try:
                order = supervisor.recv()
            except (EOFError, OSError):
                # The supervisor was killed, and the next one needs the port.
                loop.remove_reader(supervisor.fileno())
                worker.drain(delay=False)
                return
            if isinstance(order, Launch):
                worker.apply(order)
            else:
                worker.stop()

        async def on_ready() -> None:
            with contextlib.suppress(OSError):
                supervisor.send("ready")

        # A service manager may signal every process at once. That is still one request to stop.
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, worker.drain)
        loop.add_reader(supervisor.fileno(), on_order)
        await worker.run(on_ready)

    uvloop.run(main())


class Supervisor:
    def __init__(self, launch: Launch, listener: socket.socket) -> None:
        self._launch = launch
        self._listener = listener
        self._workers: dict[BaseProcess, Connection] = {}
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True
        self._listener.close()
        self._tell("stop")

    def reload(self) -> None:
        if launch := self._launch.reloaded():
            self._launch = launch
            self._tell(launch)

    async def run(self, on_ready: Callable[[], Awaitable[None]]) -> None:
        # Not in the data directory: these files are mapped into memory, where a full disk is fatal.
        with scratch_folder() as folder:
            os.environ[MULTIPROCESS_VARIABLE] = str(folder)
            try:
                for _ in range(self._launch.settings.workers):
                    self._spawn()
                await self._wait_until_ready()
                if not self._stopping:
                    await on_ready()
                while not self._stopping:
                    await self._replace_dead()
            finally:
                if not self._stopping:
                    self.stop()
                while any(process.is_alive() for process in self._workers):
                    await asyncio.sleep(POLL_SECONDS)

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(self._launch, self._listener, theirs))
        process.start()
        theirs.close()
        self._workers[process] = ours
        log.info("worker_started", pid=process.pid)

    def _tell(self, order: Launch | str) -> None:
        for pipe in self._workers.values():
            with contextlib.suppress(OSError):  # It has died, and its successor starts up to date.
                pipe.send(order)

    async def _wait_until_ready(self) -> None:
        for pipe in self._workers.values():
            while not pipe.poll():
                await asyncio.sleep(POLL_SECONDS)
            try:
                pipe.recv()
            except (EOFError, OSError):
                if not self._stopping:
                    raise ConfigError("A worker could not start; its error is above.") from None

    async def _replace_dead(self) -> None:
        await asyncio.sleep(POLL_SECONDS)
        dead = [process for process in self._workers if not process.is_alive()]
        if self._stopping or not dead:
            return
        for process in dead:
            log.error("worker_stopped", pid=process.pid, status=process.exitcode, action="starting another")
            multiprocess.mark_process_dead(process.pid)  # type: ignore[no-untyped-call]
            self._workers.pop(process).close()
        await asyncio.sleep(RESTART_PAUSE_SECONDS)
        while not self._stopping and len(self._workers) < self._launch.settings.workers:
            self._spawn()
