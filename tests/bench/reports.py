"""A month's reports at two numbers of closed tasks, what they do to calls, and reading one task's last calls.

python -m tests.bench.reports [--tasks 100000]
"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gateway.api.keys import NewKey, create_key
from gateway.api.operations import Context
from gateway.books.following import follow
from gateway.ledger import accounts
from gateway.ledger.authority import ADMIN
from gateway.ledger.call_types import Charged, Held, HoldRequest, KeyProof, OutputAsk, Settlement
from gateway.ledger.calls import Calls
from gateway.ledger.ledger import Ledger
from gateway.ledger.quantities import Amounts
from gateway.names import new_id, proof_of
from gateway.settings import Settings
from tests.support.clock import ShiftedStore
from tests.support.economy import in_batches
from tests.support.provider import INPUT_NANOS, OUTPUT_NANOS, Provider
from tests.support.servers import ADMIN_TOKEN, Farebox, RedisServer, nanos

REPORT_SECONDS_MAX = 2
# The slowest call while a report runs, which would be the report's whole time if it stalled them.
CALL_SECONDS_MAX = 0.25
LAST_CALLS_RATIO_MAX = 2
DAYS, TEAMS, REPEATS, LOOKUPS = 30, 20, 3, 300
# The first task makes this many calls, and is the one looked up. The others make one.
LAST_CALLS = 20
PREFIX = "bench"
# Each with the column that must add up to what was charged.
REPORTS = {
    "tasks?by=kind": "cost",
    "tasks?by=model&compare=m0,m1": "cost",
    "spend?by=day,provider,model": "credits",
    "spend?by=account": "credits",
    "spend?by=centre": "credits",
}


async def make_call(calls, proof, task, chance):
    """What the proxy does to the ledger for one call. Returns the charge."""
    inputs, outputs = chance.randrange(100, 50_000), chance.randrange(10, 4_000)
    request = HoldRequest(
        id=new_id("call", proof.tag),
        handoff_id=new_id("handoff", proof.tag),
        proof=KeyProof(proof.id, proof.hash),
        task=task,
        task_kind=f"kind-{chance.randrange(10)}",
        provider="sim",
        model=f"m{chance.randrange(4)}",
        models=[],
        features=[],
        base=Amounts(inputs * INPUT_NANOS, inputs, calls=1),
        steps=Amounts(OUTPUT_NANOS, 1, compute_ms=1, bandwidth_bytes=1),
        output=OutputAsk(outputs, outputs, outputs, outputs),
        lease_ms=60_000,
    )
    hold, cost = await calls.hold(proof.tag, request), inputs * INPUT_NANOS + outputs * OUTPUT_NANOS
    assert isinstance(hold, Held), hold
    usage = {"input_tokens": inputs, "output_tokens": outputs}
    calls.stop_renewing(hold)
    entry = Charged("usage", Amounts(cost, inputs + outputs, calls=1), usage=usage)
    await calls.settle(hold, Settlement(hold.id, entry))
    return cost


async def fill(url, folder, root, size):
    """Closes `size` tasks over the last month. Returns what they were charged."""
    store, chance = ShiftedStore(url, PREFIX), random.Random(size)
    await store.open()
    await store.advance(-DAYS * 86_400)
    ledger = Ledger(store, Settings(admin_token=ADMIN_TOKEN, data_dir=folder))
    calls, charged = Calls(ledger), 0
    for team in range(TEAMS):
        labels = accounts.Change(labels={"centre": f"c{team % 5}"})
        await accounts.create(ledger, ADMIN, f"{root}/team-{team}", labels)
    proof = proof_of((await create_key(Context(ledger, ADMIN), NewKey(account=root)))["key"])

    async def run_task(number):
        task = f"team-{number % TEAMS}/task-{number}"
        costs = [await make_call(calls, proof, task, chance) for _ in range(1 if number else LAST_CALLS)]
        outcome = chance.choices(["done", "failed", "abandoned"], [7, 2, 1])[0]
        await accounts.close_task(ledger, ADMIN, f"{root}/{task}", outcome, 10**8 * (outcome == "done"))
        return sum(costs)

    for day in range(DAYS):
        first, last = size * day // DAYS, size * (day + 1) // DAYS
        charged += sum(await in_batches(last - first, lambda number, first=first: run_task(first + number)))
        await store.advance(86_400)
        # As a running gateway would have.
        while not await follow(ledger, proof.tag):
            pass
    await store.close()
    return charged


def timed(action, *arguments):
    started = time.perf_counter()
    response = action(*arguments)
    seconds = time.perf_counter() - started
    assert response.status_code == 200, response.text
    return seconds, response


def measure_report(admin, caller, address, column, charged):
    """The report's median seconds, and the seconds of each call made, one after another, while it ran."""
    report_seconds, call_seconds = [], []
    for _ in range(REPEATS):
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            report = thread.submit(timed, admin.request, "GET", address)
            call_seconds.append(timed(caller.chat)[0])
            while not report.done():
                call_seconds.append(timed(caller.chat)[0])
        seconds, response = report.result()
        report_seconds.append(seconds)
        assert sum(nanos(row[column]) for row in response.json()["data"]) == charged
    return statistics.median(report_seconds), call_seconds


def measure_last_calls(admin, roots):
    """The median seconds in each tree. They take turns, so that other work falls on both."""
    seconds = {root: [] for root in roots}
    for _ in range(LOOKUPS):
        for root in roots:
            address = f"/api/journal?account={root}/team-0/task-0&kind=call&limit={LAST_CALLS}"
            elapsed, response = timed(admin.request, "GET", address)
            assert len(response.json()["data"]) == LAST_CALLS
            seconds[root].append(elapsed)
    return [statistics.median(seconds[root]) for root in roots]


def describe_calls(seconds):
    return f"calls: median {statistics.median(seconds) * 1000:.1f} ms, slowest {max(seconds) * 1000:.0f} ms"


def run(admin, sizes, charged):
    """Prints the figures, and returns the targets missed."""
    caller, missed = admin.open("live"), []
    since = (datetime.now(UTC) - timedelta(days=DAYS + 1)).date()
    print("With no report,", describe_calls([timed(caller.chat)[0] for _ in range(300)][50:]))
    for root, size in sizes.items():
        print(f"{size:,} closed tasks")
        for report, column in REPORTS.items():
            address = f"/api/reports/{report}&under={root}&since={since}"
            seconds, calls = measure_report(admin, caller, address, column, charged[root])
            print(f"  {report:<30} {seconds:6.3f} s; meanwhile {len(calls):>4} {describe_calls(calls)}")
            if seconds > REPORT_SECONDS_MAX:
                missed.append(f"{report} took over {REPORT_SECONDS_MAX} s at {size:,} tasks")
            if max(calls) > CALL_SECONDS_MAX:
                missed.append(f"a call took over {CALL_SECONDS_MAX} s during {report} at {size:,} tasks")
    small, large = measure_last_calls(admin, sizes)
    print(f"One task's last calls: {small * 1000:.2f} ms, then {large * 1000:.2f} ms ({large / small:.2f}×)")
    if large / small > LAST_CALLS_RATIO_MAX:
        missed.append(f"a task's last calls took over {LAST_CALLS_RATIO_MAX} times as long")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--tasks", type=int, default=100_000, help="in the larger tree; the other has a tenth"
    )
    tasks = parser.parse_args().tasks
    sizes = {"small": tasks // 10, "large": tasks}
    with contextlib.ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
        server = RedisServer(folder / "redis", "--appendonly", "no")
        started.callback(server.kill)
        charged = {root: asyncio.run(fill(server.url, folder, root, size)) for root, size in sizes.items()}
        provider = started.enter_context(contextlib.closing(Provider()))
        store = {"FAREBOX_REDIS_URL": server.url, "FAREBOX_REDIS_PREFIX": PREFIX}
        farebox = Farebox(folder / "farebox", provider.config(), **store)
        started.callback(farebox.close)
        missed = run(farebox.admin, sizes, charged)
    return "Missed: " + "; ".join(missed) if missed else 0


if __name__ == "__main__":
    sys.exit(main())
