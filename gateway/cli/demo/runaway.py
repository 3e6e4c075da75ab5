"""An agent that would never stop by itself, and the budget that stops it."""

import itertools
import time
from collections import deque
from decimal import Decimal

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gateway.cli import text
from gateway.cli.demo.agents import agent_of, chat
from gateway.cli.failures import Failure
from gateway.cli.output import Column, commands, console, details, heading, say, table
from gateway.cli.server import Server, route

TASK, BUDGET = "acme/ci/fix-1234", "0.10"
_STEPS = ("run the tests", "read the failure", "add a sleep", "run the tests", "revert the sleep")
# Slow enough to watch.
_SECONDS_PER_CALL = 0.07
_STEPS_SHOWN = 5


def _meter(steps: deque[str], spent: str) -> Group:
    share = float(Decimal(spent) / Decimal(BUDGET))
    bar = ProgressBar(1, share, width=36, complete_style="green" if share < 0.8 else "red")
    line = Table.grid(padding=(0, 2))
    line.add_row("", bar, Text(f"{text.money(spent)} of {text.money(BUDGET)}", "bold"))
    return Group(*(Text(f"  {step}", "dim") for step in steps), line)


def _loop(admin: Server, agent: Server) -> str:
    """Calls the model until it is refused, and returns what the refusal says."""
    steps: deque[str] = deque(maxlen=_STEPS_SHOWN)
    out, calls = console(), itertools.count(1)
    with Live(console=out, auto_refresh=False) as live:
        while True:
            call, started = next(calls), time.monotonic()
            try:
                tokens = chat(agent, "large", min(200 + 20 * call, 500))["usage"]["total_tokens"]
            except Failure as failure:
                if failure.code != "budget_exceeded":
                    raise
                return failure.message
            spent = admin.get(route("accounts", TASK))["spent"]["credits"]
            steps.append(f"call {call:>2}  200 OK  {tokens} tokens  {_STEPS[(call - 1) % len(_STEPS)]}")
            if out.is_terminal:
                live.update(_meter(steps, spent), refresh=True)
                time.sleep(max(0, started + _SECONDS_PER_CALL - time.monotonic()))
            elif call % 7 == 1:
                say(f"  {steps[-1]:<45} {text.money(spent)} spent")


def show_runaway(admin: Server) -> None:
    caps, goal = {"credits": BUDGET}, "Fix the flaky login test"
    admin.post("/api/accounts", path=TASK, task=True, kind="fix-test", goal=goal, caps=caps)
    say(f"An agent gets a key capped at {text.money(BUDGET)} to fix a test, and goes in circles.", "bold")
    say("The model is simulated, so no real money is spent. Everything else is real.", "dim")
    say()
    refusal = _loop(admin, agent_of(admin, TASK, "runaway agent"))
    say()
    say("402 Payment Required", "bold red")
    say(refusal)

    heading("The ledger's last entries")
    columns = (
        Column("time", lambda call: text.clock(call["at"])),
        Column("account", lambda call: call["account"]),
        Column("model", lambda call: call["model"], optional=True),
        Column("tokens", lambda call: call["charged"]["tokens"], right=True),
        Column("held first", lambda call: text.money(call["held"]["credits"]), right=True),
        Column("charged", lambda call: text.money(call["charged"]["credits"]), right=True),
    )
    table(columns, admin.get("/api/journal", account=TASK, kind="call", limit=3)["data"][::-1])
    account = admin.get(route("accounts", TASK))
    spent, cap = account["spent"], account["caps"]["credits"]
    say()
    details(
        [
            ("Cap", text.money(cap["limit"])),
            ("Spent", f"{text.money(cap['used'])} on {spent['calls']} calls and {spent['tokens']:,} tokens"),
            ("Left", f"{text.money(cap['available'])}, less than the most that the next call could cost"),
        ]
    )
    heading("Next")
    commands(
        "farebox demo --console   # decide a handoff like this one in the browser",
        "farebox serve            # run it for your own agents",
    )
