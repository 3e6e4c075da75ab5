"""Logs go to standard error: JSON lines, or readable ones on a terminal. They never hold a secret or a
prompt.
"""

import logging
import sys
from typing import Any

import orjson
import structlog


class _Relay(logging.Handler):
    """Passes libraries' warnings on. Their exceptions may quote a request, so only the type is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        message = str(record.msg).partition("\n")[0]
        structlog.get_logger().log(record.levelno, "library", logger=record.name, message=message, error=kind)


def configure_logs(level: str) -> None:
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", utc=True),
    ]
    factory: Any
    if sys.stderr.isatty():
        # The richer traceback formats print local variables, which may be prompts.
        renderer = structlog.dev.ConsoleRenderer(
            exception_formatter=structlog.dev.plain_traceback, sort_keys=False
        )
        processors.append(renderer)
        factory = structlog.WriteLoggerFactory(sys.stderr)
    else:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(orjson.dumps)]
        factory = structlog.BytesLoggerFactory(sys.stderr.buffer)
    structlog.configure(
        processors=processors,
        logger_factory=factory,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Relay()], force=True)
