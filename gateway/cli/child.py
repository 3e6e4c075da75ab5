"""Runs a command so that each signal reaches it once."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Self

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def _foreground_group() -> int | None:
    """The process group that the terminal sends Ctrl-C to, or None without a terminal."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None


class Child:
    """While it is entered, no signal ends this process, which still has a task to close.

    On a terminal the command shares our process group, as it must to read the keyboard, and so gets Ctrl-C
    by itself. Elsewhere it has its own group, so a signal to ours or to us alone reaches it through us only.
    """

    def __init__(self) -> None:
        self.stopped_by: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._shares_group = _foreground_group() is not None

    def __enter__(self) -> Self:
        # A signal that is ignored, as under nohup, stays so for the command too.
        wanted = (number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN)
        self._handlers = {number: signal.signal(number, self._on_signal) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        if number in _STOPPING:
            self.stopped_by = number
        if not (number in _FROM_THE_KEYBOARD and _foreground_group() == os.getpgrp()):
            self._send(number)

    def _send(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.kill if self._shares_group else os.killpg)(self._process.pid, number)

    def run(self, command: Sequence[str], env: Mapping[str, str]) -> int:
        """The exit code, or minus the signal that ended it."""
        if self.stopped_by:
            return -self.stopped_by
        group = None if self._shares_group else 0
        # Descriptors that we were given, such as a shell's <(…), are the command's too.
        process = subprocess.Popen(command, env=env, process_group=group, close_fds=False)
        early, self._process = self.stopped_by, process
        if early:
            self._send(early)
        return process.wait()
