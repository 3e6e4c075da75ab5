"""What the tests of balances, holds, the exchange and the reports share."""

import asyncio
import concurrent.futures
import contextlib
import threading

from gateway.ledger.ledger import SCRIPTS
from gateway.names import tag_of


def refusal(response):
    """The status and the code."""
    assert response.status_code != 200, response.text
    return response.status_code, response.json()["error"]["code"]


def message(response):
    return response.json()["error"]["message"]


def owned(api, resource):
    """The total, and the part of it that is held."""
    balance = api.account()["balances"][resource]
    return balance["total"], balance["held"]


def figures(admin, root):
    """Every figure of a tree, and the number of its last journal entry."""
    accounts = admin.get("/api/accounts", under=root, limit=1000)["data"]
    last = admin.get("/api/journal", account=root, limit=1)["data"][0]["seq"]
    return last, {a["path"]: (a["spent"], a["held"], a["caps"], a["balances"]) for a in accounts}


def assert_audit_clean(admin, root):
    audit = admin.get("/api/audit", account=root)
    assert (audit["ok"], audit["problems"]) == (True, [])


def every_row(api, path, **query):
    page = api.get(path, **query)
    rows = page["data"]
    while page["next"]:
        page = api.get(path, **query, cursor=page["next"])
        rows += page["data"]
    return rows


def at_once(count, action):
    """The results of action(0) to action(count - 1), each in a thread of its own."""
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        return list(threads.map(action, range(count)))


@contextlib.contextmanager
def call_in_flight(provider, api, **fields):
    """A call that the provider has, and answers when the block ends. Gives the future of its response."""
    arrived, may_answer = threading.Event(), threading.Event()

    async def delayed(request, seen):
        arrived.set()
        await asyncio.to_thread(may_answer.wait)
        return await provider.honest(request, seen)

    provider.script(delayed)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        response = thread.submit(api.chat, **fields)
        try:
            assert arrived.wait(30)
            yield response
        finally:
            may_answer.set()


async def tick(ledger, root):
    """Does all that has fallen due in a tree."""
    while (await ledger.run(SCRIPTS["tick"], tag_of(root)))["more"]:
        pass


async def in_batches(count, action, size=256):
    """Awaits action(0) to action(count - 1), many at a time, so that they share round trips."""
    results = []
    for start in range(0, count, size):
        results += await asyncio.gather(*map(action, range(start, min(count, start + size))))
    return results
