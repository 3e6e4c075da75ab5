"""Logs go to standard error: JSON lines, or readable ones on a terminal. They never hold a secret or a
prompt.
"""

import contextlib
import logging
import os
import re
import sys
from typing import Any

import orjson
import structlog


class _Relay(logging.Handler):
    """Passes libraries' warnings on. Their exceptions may quote a request, so only the type is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        # asyncio's messages go on to show a callback's arguments.
        message = re.split(r"[\n(<]", str(record.msg), maxsplit=1)[0]
        structlog.get_logger().log(record.levelno, "library", logger=record.name, message=message, error=kind)


class _Output:
    """One write a line, so that workers' lines don't mix. A full disk loses only the line."""

    def write(self, line: str | bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(2, (line.encode(errors="replace") if isinstance(line, str) else line) + b"\n")

    debug = info = warning = error = critical = write


def configure_logs(level: str) -> None:
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", utc=True),
    ]
    if sys.stderr.isatty():
        # The richer traceback formats print local variables, which may be prompts.
        renderer = structlog.dev.ConsoleRenderer(
            exception_formatter=structlog.dev.plain_traceback, sort_keys=False
        )
        processors.append(renderer)
    else:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(orjson.dumps)]
    structlog.configure(
        processors=processors,
        logger_factory=lambda *_: _Output(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Relay()], force=True)
    logging.captureWarnings(True)
