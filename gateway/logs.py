"""Logs go to standard error: JSON lines, or readable ones on a terminal. They never hold a secret or a
prompt.
"""

import contextlib
import logging
import os
import re
import select
import sys
from datetime import UTC, datetime

import orjson
import structlog
from structlog.typing import EventDict, Processor


class _Relay(logging.Handler):
    """Passes libraries' warnings on. Their exceptions may quote a request, so only the type is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        # asyncio's messages go on to show a callback's arguments.
        message = re.split(r"[\n(<]", str(record.msg), maxsplit=1)[0]
        structlog.get_logger().log(record.levelno, "library", logger=record.name, message=message, error=kind)


def _write(lines: bytes) -> None:
    """At once, so that workers' lines don't mix. A full disk loses only the lines."""
    with contextlib.suppress(OSError):
        os.write(2, lines)


def _ended(line: str | bytes) -> bytes:
    return (line.encode(errors="replace") if isinstance(line, str) else line) + b"\n"


class _Output:
    def write(self, line: str | bytes) -> None:
        _write(_ended(line))

    debug = info = warning = error = critical = write


class GatheredLines:
    """The output of a logger whose lines share writes, of no more than a pipe takes in one piece."""

    def __init__(self) -> None:
        self._lines = b""

    def info(self, line: str | bytes) -> None:
        line = _ended(line)
        if len(self._lines) + len(line) > select.PIPE_BUF:
            self.flush()
        self._lines += line

    def flush(self) -> None:
        if self._lines:
            _write(self._lines)
            self._lines = b""


def _as_json(logger: object, level: str, event: EventDict) -> bytes:
    """In one step, since every call has a line."""
    event["level"], event["timestamp"] = level, datetime.now(UTC)
    if "exc_info" in event:
        event = structlog.processors.format_exc_info(logger, level, event)
    return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z)


def configure_logs(level: str) -> None:
    processors: list[Processor] = [_as_json]
    if sys.stderr.isatty():
        processors = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", utc=True),
            # The richer traceback formats print local variables, which may be prompts.
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, sort_keys=False),
        ]
    structlog.configure(
        processors=processors,
        logger_factory=lambda *_: _Output(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Relay()], force=True)
    logging.captureWarnings(True)
