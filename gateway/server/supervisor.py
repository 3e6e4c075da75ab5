"""Runs several workers as processes, replaces any that dies, and passes signals on."""

import asyncio
import dataclasses
import multiprocessing
import os
import shutil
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
from gateway.paths import DataDir
from gateway.routing import build_router
from gateway.server.launch import Launch
from gateway.server.worker import Worker
from gateway.settings import ConfigError
from gateway.store.servers import StoreUnusable

POLL_SECONDS = 0.05
RESTART_PAUSE_SECONDS = 1

log = structlog.get_logger()


def _work(launch: Launch, listener: socket.socket, supervisor: Connection) -> None:
    # Out of the terminal's process group, a worker gets each Ctrl-C once, from the supervisor.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    configure_logs(launch.settings.log_level)

    async def main() -> None:
        worker, loop = Worker(launch), asyncio.get_running_loop()

        def on_orphaned() -> None:
            loop.remove_reader(supervisor.fileno())
            worker.stop()

        async def on_ready() -> None:
            supervisor.send(True)

        # The supervisor never writes, so the pipe stirs only when it has died.
        loop.add_reader(supervisor.fileno(), on_orphaned)
        await worker.run(listener, on_ready)

    uvloop.run(main())


class Supervisor:
    def __init__(self, launch: Launch, listener: socket.socket) -> None:
        self._launch = launch
        self._listener = listener
        self._workers: dict[BaseProcess, Connection] = {}
        self._stopping = False

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(self._launch, self._listener, theirs))
        process.start()
        theirs.close()
        self._workers[process] = ours

    def _pass_on(self, number: signal.Signals) -> None:
        if number == signal.SIGHUP:
            try:
                # A worker that starts later must have the new settings too.
                settings = self._launch.reload()
                build_router(settings)
                self._launch = dataclasses.replace(self._launch, settings=settings)
            except ConfigError:
                pass  # Each worker reports it.
        else:
            self._stopping = True
            self._listener.close()
        for process in self._workers:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    async def run(self, on_ready: Callable[[], Awaitable[None]]) -> None:
        folder = DataDir(self._launch.settings.data_dir).metrics
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.environ[MULTIPROCESS_VARIABLE] = str(folder)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._pass_on, number)
        for _ in range(self._launch.settings.workers):
            self._spawn()
        try:
            while not all(pipe.poll() for pipe in self._workers.values()):
                await asyncio.sleep(POLL_SECONDS)
            if not self._stopping:
                if not all(process.is_alive() for process in self._workers):
                    raise StoreUnusable("A worker could not start; its error is above.")
                await on_ready()
            while not self._stopping:
                await self._replace_dead()
        finally:
            if not self._stopping:
                self._pass_on(signal.SIGTERM)
            while any(process.is_alive() for process in self._workers):
                await asyncio.sleep(POLL_SECONDS)

    async def _replace_dead(self) -> None:
        await asyncio.sleep(POLL_SECONDS)
        for process in [
            process for process in self._workers if not process.is_alive() and not self._stopping
        ]:
            log.error("worker_stopped", status=process.exitcode, action="starting another")
            multiprocess.mark_process_dead(process.pid)  # type: ignore[no-untyped-call]
            self._workers.pop(process).close()
            await asyncio.sleep(RESTART_PAUSE_SECONDS)
            if not self._stopping:
                self._spawn()
