"""The private store: a server of our own on a Unix socket in the data directory, restarted if it dies."""

import asyncio
import contextlib
import fcntl
import os
import subprocess
import time
from pathlib import Path
from typing import IO
from urllib.parse import quote

import structlog

from gateway.store.program import find_server_program
from gateway.store.scratch import scratch_folder
from gateway.store.servers import CONNECTION_ERRORS, Servers, StoreUnusable

SOCKET_NAME = "store.sock"
# The system allows 104 or 108 bytes for a socket's path.
SOCKET_PATH_BYTES_MAX = 100
POLL_SECONDS = 0.02
RESTART_PAUSE_SECONDS = 0.5
ORPHAN_STOP_SECONDS = 60
# Every acknowledged write is on disk already, so a server that won't stop can be killed.
STOP_SECONDS = 10
LOG_BYTES_MAX = 10_000_000
_OPTIONS = {
    "port": "0",
    "unixsocket": SOCKET_NAME,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "yes",
    # Plain commands, which Redis and Valkey both read. Their snapshot formats differ.
    "aof-use-rdb-preamble": "no",
    "save": "",
    "maxmemory-policy": "noeviction",
    "loglevel": "warning",
    "logfile": "",
}

log = structlog.get_logger()


class PrivateStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = folder / "store.log"
        self._held = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def start(self) -> str:
        """Returns the server's URL, once it has loaded its data."""
        program = await find_server_program()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = "unix://" + quote(os.fsencode(self._socket_path()))
        servers = Servers(url)
        lock = self._held.enter_context((self._folder / "store.pid").open("a+"))
        await self._take_over(lock, servers)
        process = self._spawn(program, lock)
        while True:
            with contextlib.suppress(*CONNECTION_ERRORS):
                await servers.ask_once(None, "DBSIZE")
                break
            if process.poll() is not None:
                last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
                raise StoreUnusable(
                    f"The private store ({program}) stopped at once. {self._log} ends:\n{last_words}"
                )
            await asyncio.sleep(POLL_SECONDS)
        self._watcher = asyncio.create_task(self._keep_alive(program, lock))
        return url

    async def stop(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if self._process:
            self._process.terminate()
            try:
                await asyncio.to_thread(self._process.wait, STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                await asyncio.to_thread(self._process.wait)
        self._held.close()

    async def _take_over(self, lock: IO[str], servers: Servers) -> None:
        """Stops a server that outlived a killed gateway. It inherited this lock."""
        deadline = time.monotonic() + ORPHAN_STOP_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Through its socket: a process id from a file may be somebody else's by now.
            with contextlib.suppress(*CONNECTION_ERRORS):
                await servers.ask_once(None, "SHUTDOWN")
            await asyncio.sleep(POLL_SECONDS)
        raise StoreUnusable(
            f"An earlier store is still running in {self._folder}; stop the process in store.pid."
        )

    def _socket_path(self) -> Path:
        path = self._folder / SOCKET_NAME
        if len(os.fsencode(path)) <= SOCKET_PATH_BYTES_MAX:
            return path
        link = self._held.enter_context(scratch_folder("/tmp")) / SOCKET_NAME
        link.symlink_to(path)
        return link

    def _spawn(self, program: Path, lock: IO[str]) -> subprocess.Popen[bytes]:
        options = [part for name, value in _OPTIONS.items() for part in (f"--{name}", value)]
        too_long = self._log.exists() and self._log.stat().st_size > LOG_BYTES_MAX
        with self._log.open("wb" if too_long else "ab") as output:
            # In its own session, Ctrl-C doesn't stop it before the calls in flight have settled.
            self._process = subprocess.Popen(
                [program, *options],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        # Overwritten in place, which needs no room on a full disk.
        with (self._folder / "store.pid").open("r+") as pid_file:
            pid_file.write(f"{self._process.pid:<10}\n")
        return self._process

    async def _keep_alive(self, program: Path, lock: IO[str]) -> None:
        while True:
            await asyncio.sleep(RESTART_PAUSE_SECONDS)
            if self._process and (status := self._process.poll()) is not None:
                log.error("store_stopped", status=status, see=str(self._log), action="restarting it")
                with contextlib.suppress(OSError):
                    self._spawn(program, lock)
