"""Trading through a kill -9 of the gateway and its private store."""

import concurrent.futures
import os
import random
import signal
from collections import Counter

import httpx2

from tests.support.economy import assert_audit_clean, every_row
from tests.support.servers import eventually, nanos

CREDITS, TOKENS = 1_000, 10_000_000
# Far more than are placed before the kill; it only bounds a run that goes wrong.
ORDERS_MAX = 2_000


def trade_until_the_crash(api, seed, orders, transfers):
    chance = random.Random(seed)
    for _ in range(ORDERS_MAX):
        side, lots = chance.choice(["buy", "sell"]), chance.randint(1, 5)
        order = {"side": side, "resource": "tokens", "lots": lots, "price": f"0.0{chance.randint(1, 4)}"}
        gift = {"from": api.path, "to": "acme", "resource": "credits", "amount": "0.01"}
        try:
            for path, body, answers in [("/api/orders", order, orders), ("/api/transfers", gift, transfers)]:
                response = api.request("POST", path, body)
                if response.status_code == 503:
                    return
                assert response.status_code == 200, response.text
                answers.append(response.json())
        except httpx2.TransportError:
            return


def test_every_acknowledged_write_survives_and_no_trade_is_half_done(start_farebox):
    server = start_farebox(FAREBOX_REDIS_URL=None)
    admin, acknowledged, transfers = server.admin, [], []
    admin.post("/api/accounts", path="acme", balances={"credits": 0})
    owners = [admin.open(f"acme/o{n}", balances={"credits": CREDITS, "tokens": TOKENS}) for n in range(6)]
    for crash in (1, 2):
        with concurrent.futures.ThreadPoolExecutor(len(owners)) as threads:
            traders = [
                threads.submit(trade_until_the_crash, api, 10 * crash + number, acknowledged, transfers)
                for number, api in enumerate(owners)
            ]
            try:
                eventually(lambda enough=120 * crash: len(acknowledged) > enough, 90)
            finally:
                os.kill(server.store_pid, signal.SIGKILL)
                server.kill()
        for trader in traders:
            trader.result()
        server.start()

    orders = {row["id"]: row for row in every_row(admin, "/api/orders", account="acme")}
    journal = every_row(admin, "/api/journal", account="acme", limit=1000)
    assert [entry["seq"] for entry in journal] == list(range(len(journal), 0, -1))
    assert {entry["id"] for entry in journal if entry["kind"] == "order_placed"} == set(orders)
    assert all(orders[order["id"]]["filled_lots"] >= order["filled_lots"] for order in acknowledged)
    gifts = {entry["seq"]: entry["account"] for entry in journal if entry["kind"] == "transfer"}
    assert all(gifts[transfer["seq"]] == transfer["from"] for transfer in transfers)

    trades = every_row(admin, "/api/trades", account="acme")
    assert 50 < len(trades) == sum(entry["kind"] == "trade" for entry in journal)
    assert 2 * sum(trade["lots"] for trade in trades) == sum(row["filled_lots"] for row in orders.values())
    gains, escrow = Counter(), Counter()
    for trade in trades:
        for party, sign in [(trade["buyer"], 1), (trade["seller"], -1)]:
            gains[party, "tokens"] += sign * 1_000 * trade["lots"]
            gains[party, "credits"] -= sign * nanos(trade["credits"])
    for giver in gifts.values():
        gains[giver, "credits"] -= nanos("0.01")
    for row in orders.values():
        left = row["lots"] - row["filled_lots"] if row["status"] == "open" else 0
        escrow[row["account"], row["side"]] += left * (nanos(row["price"]) if row["side"] == "buy" else 1_000)
    for api in owners:
        credits, tokens = (api.account()["balances"][resource] for resource in ("credits", "tokens"))
        assert nanos(credits["total"]) == nanos(CREDITS) + gains[api.path, "credits"]
        assert tokens["total"] == TOKENS + gains[api.path, "tokens"]
        assert (nanos(credits["held"]), tokens["held"]) == (escrow[api.path, "buy"], escrow[api.path, "sell"])
    assert_audit_clean(admin, "acme")
