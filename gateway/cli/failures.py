"""How a command fails: a message on standard error, and an exit code that scripts can tell apart."""

from enum import IntEnum

import click

from gateway.cli.text import clean


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    NOT_ALLOWED = 4
    NOT_FOUND = 5
    NO_BUDGET = 6
    UNDECIDED = 7


class Failure(click.ClickException):
    """`code` is the API's error code, if the server refused."""

    def __init__(self, message: str, exit_code: int = Exit.FAILED, code: str | None = None) -> None:
        super().__init__(clean(message, lines=True))
        self.exit_code = int(exit_code)  # type: ignore[misc]  # click reads it from the instance
        self.code = code
