"""The demo's exchange: a few owners with unequal shares, who quote, trade and sell results."""

import random
from decimal import Decimal

from gateway.cli.demo.agents import agent_of, chat
from gateway.cli.server import Server

# Credits, tokens and compute time.
_OWNERS = {
    "indexer": ("20", 30_000_000, 600_000),
    "summariser": ("35", 12_000_000, 9_000_000),
    "analyst": ("120", 400_000, 1_200_000),
    "translator": ("80", 900_000, 300_000),
}
# The price of a lot, around which quotes lie, and who has some to spare.
_MARKETS = {
    "tokens": (Decimal("0.002"), ("indexer", "summariser")),
    "compute_ms": (Decimal("0.0005"), ("summariser",)),
}
_BUYERS = ("analyst", "translator")
_RESULTS = (
    ("indexer", "Index of the public API docs", "0.40"),
    ("summariser", "Digest of last week's incident reports", "0.15"),
    ("analyst", "Churn by plan, last four quarters", "1.20"),
    ("translator", "Release notes in German and French", "0.25"),
)
_LEVELS = 7
_TRADES_AT_START = 16


class Market:
    def __init__(self, admin: Server) -> None:
        self._admin, self._chance = admin, random.Random(7)
        self._owners: dict[str, Server] = {}

    def open(self) -> None:
        for name, (credits, tokens, compute_ms) in _OWNERS.items():
            path = f"acme/market/{name}"
            balances = {"credits": credits, "tokens": tokens, "compute_ms": compute_ms}
            self._admin.post("/api/accounts", path=path, balances=balances | {"storage_bytes": 50_000_000})
            self._owners[name] = agent_of(self._admin, path, "trader")
            chat(self._owners[name], "medium", 6_000)
        for resource, (price, sellers) in _MARKETS.items():
            for level in range(_LEVELS):
                spread, lots = price * (8 + 3 * level) / 100, self._chance.randint(60, 160) * (level + 2)
                self._order(sellers[level % len(sellers)], "sell", resource, lots, price + spread)
                self._order(_BUYERS[level % len(_BUYERS)], "buy", resource, lots, price - spread)
        for _ in range(_TRADES_AT_START):
            self.trade()
        for author, title, asked in _RESULTS:
            content = f"[simulated] {title}. " * 40
            result = self._owners[author].post("/api/results", title=title, content=content, price=asked)
            for buyer in self._chance.sample([name for name in _OWNERS if name != author], 2):
                self._owners[buyer].post(f"/api/results/{result['id']}/buy")

    def trade(self) -> None:
        """One trade inside the spread, which leaves the book's depth as it was."""
        resource = self._chance.choice(("tokens", "tokens", "compute_ms"))
        middle, sellers = _MARKETS[resource]
        price, lots = middle * self._chance.randint(94, 106) / 100, self._chance.randint(5, 40)
        self._order(self._chance.choice(sellers), "sell", resource, lots, price)
        self._order(self._chance.choice(_BUYERS), "buy", resource, lots, price)

    def _order(self, owner: str, side: str, resource: str, lots: int, price: Decimal) -> None:
        self._owners[owner].post("/api/orders", side=side, resource=resource, lots=lots, price=str(price))
