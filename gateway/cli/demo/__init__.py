"""`farebox demo`."""

import contextlib
import shlex
import signal
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from gateway.cli.failures import Failure
from gateway.cli.options import examples
from gateway.cli.output import commands, console, details, say

if TYPE_CHECKING:
    from gateway.cli.demo.scratch import Scratch

_SECONDS_PER_STEP = 3
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """The first signal unwinds the demo. Later ones are ignored, so that its cleaning up is finished."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _show_console(scratch: "Scratch") -> None:
    from gateway.cli.demo.activity import Company

    company = Company(scratch.admin)
    with console(stderr=True).status("Simulating a company's agents") as status:
        for share in company.fill():
            status.update(f"Simulating a company's agents: {share:.0%}")
    say("A scratch server is running with simulated agents. No real money is spent.", "bold")
    say()
    details([("Console", f"{scratch.admin.url}/console"), ("Token", scratch.admin.secret)])
    say()
    say("The command line works on it too:")
    commands(f"export FAREBOX_DATA_DIR={shlex.quote(str(scratch.data_dir))}", "farebox handoffs list")
    say()
    say("Ctrl-C stops it and deletes its data.", "dim")
    while scratch.process.poll() is None:
        time.sleep(_SECONDS_PER_STEP)
        company.step()
    raise Failure("The demo's server has stopped.")


@click.command(epilog=examples("farebox demo", "farebox demo --console"))
@click.option("--console", "with_console", is_flag=True, help="Fill the console with activity, until Ctrl-C.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=0, metavar="PORT", help="By default a free one."
)
def demo(with_console: bool, port: int) -> None:
    """Watch a budget stop a runaway agent.

    It runs a scratch server with a simulated provider, so it needs no key and spends nothing.
    """
    from gateway.cli.demo.runaway import show_runaway
    from gateway.cli.demo.scratch import scratch_server

    with _stopped_by_signals(), contextlib.ExitStack() as stack:
        with console(stderr=True).status("Starting a scratch server"):
            scratch = stack.enter_context(scratch_server(port))
        if with_console:
            _show_console(scratch)
        else:
            show_runaway(scratch.admin)
