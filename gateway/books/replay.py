"""Rebuilds figures from a checkpoint and journal entries, without I/O and without the ledger's scripts."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from gateway.amounts import AMOUNT_MAX, PERIODS, RESOURCES, describe
from gateway.names import covers

Entry = dict[str, Any]
WINDOWS = ("life", *PERIODS)
NOTHING = (0,) * len(RESOURCES)
# The kinds of entry that may take from a balance without giving to another.
CHARGES = frozenset({"call", "hold", "correction"})


def chain_of(path: str) -> list[str]:
    """The paths from the root down to this one."""
    chain = [path]
    while path := path.rpartition("/")[0]:
        chain.append(path)
    return chain[::-1]


def add_up(vectors: Sequence[Sequence[int]]) -> Sequence[int]:
    return vectors[0] if len(vectors) == 1 else [*map(sum, zip(*vectors, strict=True))]


@dataclass(slots=True)
class Figures:
    """One account's row in the checkpoint."""

    state: str = "open"
    # For each window, the latest start that was charged, and what was used since.
    starts: list[int] = field(default_factory=lambda: [0] * len(WINDOWS))
    used: list[Sequence[int]] = field(default_factory=lambda: [NOTHING] * len(WINDOWS))
    caps: dict[str, int] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    # By resource: the total, the part that orders hold, and the part that stored content occupies.
    balances: dict[str, list[int]] = field(default_factory=dict)
    stored: int = 0

    @classmethod
    def from_row(cls, row: list[Any]) -> Self:
        state, starts, used, caps, extra, balances, stored = row
        return cls(state, starts, used, dict(caps), dict(extra), dict(balances), stored)

    def row(self) -> list[Any]:
        return [self.state, self.starts, self.used, self.caps, self.extra, self.balances, self.stored]

    def used_since(self, window: int, start: int) -> Sequence[int]:
        return self.used[window] if self.starts[window] == start else NOTHING

    def charge(self, starts: Sequence[int], amounts: Sequence[int]) -> None:
        before, after = None, amounts
        for window, start in enumerate(starts):
            if start >= self.starts[window]:
                used = self.used_since(window, start)
                if used != before:  # Neighbouring windows mostly have the same figures.
                    before, after = used, [*map(operator.add, used, amounts)]
                    if min(after) < 0 or max(after) > AMOUNT_MAX:
                        after = [max(0, min(amount, AMOUNT_MAX)) for amount in after]
                self.starts[window], self.used[window] = start, after


@dataclass
class Totals:
    """The whole tree's part of the checkpoint."""

    accounts: int = 0
    issued: Counter[str] = field(default_factory=Counter)
    consumed: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        issued, consumed = (
            Counter(dict(zip(RESOURCES, map(int, record[name]), strict=True)))
            for name in ("issued", "consumed")
        )
        return cls(record["accounts"], issued, consumed)

    def record(self) -> dict[str, Any]:
        # As text, since over the years they may pass what Lua counts exactly.
        return {
            "accounts": self.accounts,
            "issued": [str(self.issued[resource]) for resource in RESOURCES],
            "consumed": [str(self.consumed[resource]) for resource in RESOURCES],
        }


class Replay:
    """The accounts under `top`. The caller puts what `lacks` names into `rows`, then calls `apply`."""

    def __init__(self, top: str, totals: Totals) -> None:
        self.top = top
        self.totals = totals
        # None for an account that doesn't exist.
        self.rows: dict[str, Figures | None] = {}
        self.problems: list[str] = []
        # Charges by account and windows. They commute, so a run of them is added up before it is applied.
        self._charges: defaultdict[tuple[Any, ...], list[Sequence[int]]] = defaultdict(list)

    def lacks(self, entries: Sequence[Entry]) -> list[str]:
        named = {entry["account"] for entry in entries} | {entry.get("other", "") for entry in entries}
        paths = {path for account in named for path in chain_of(account)}
        return [path for path in paths if path not in self.rows and covers(self.top, path)]

    def apply(self, entries: Iterable[Entry]) -> None:
        charges = self._charges
        for entry in entries:
            if entry["kind"] == "call":
                charges[entry["account"], 1, *entry["windows"]].append(entry["charged"])
            else:
                self._apply_other(entry)
            if "moves" in entry:
                self._move(entry)
        self._apply_charges()

    def _figures(self, path: str) -> Figures:
        figures = self.rows.get(path) or Figures()
        if covers(self.top, path):
            self.rows[path] = figures
        return figures

    def _apply_charges(self) -> None:
        by_account = defaultdict(list)
        for (account, top_depth, *starts), vectors in self._charges.items():
            amounts = add_up(vectors)
            for path in chain_of(account)[top_depth - 1 :]:
                by_account[path, *starts].append(amounts)
        for (path, *starts), vectors in by_account.items():
            self._figures(path).charge(starts, add_up(vectors))
        self._charges.clear()

    def _apply_other(self, entry: Entry) -> None:
        kind, path = entry["kind"], entry["account"]
        if kind == "correction":
            # Totals stop at zero and at the largest amount, so a refund doesn't commute.
            self._apply_charges()
            for above in chain_of(path):
                self._figures(above).charge(entry["windows"], entry["change"])
        elif "charged" in entry:
            self._charges[path, entry.get("top", 1), *entry["windows"]].append(entry["charged"])
        elif kind == "account_created":
            self.totals.accounts += 1
        elif kind == "account_retired":
            self._apply_charges()
            self.totals.accounts -= 1
            self.rows[path] = None
        if "caps" in entry:
            figures = self._figures(path)
            figures.caps, figures.extra = dict(entry["caps"]), dict(entry.get("extra", {}))
        if "state" in entry:
            self._figures(path).state = entry["state"]
        if "stored" in entry:
            for above in chain_of(path):
                self._figures(above).stored += entry["stored"]

    def _move(self, entry: Entry) -> None:
        net: defaultdict[str, int] = defaultdict(int)
        for path, resource, total, escrow in entry["moves"]:
            balance = self._figures(path).balances.setdefault(resource, [0, 0, 0])
            balance[0] += total
            balance[2 if "stored" in entry else 1] += escrow
            net[resource] += total
        kind = entry["kind"]
        for resource, gain in net.items():
            if kind == "issue" and resource == entry["resource"]:
                self.totals.issued[resource] += entry["amount"]
                gain -= entry["amount"]
            elif kind in CHARGES:
                # An overrun takes only what the balance has free, so less than was charged may be consumed.
                charged = entry["change" if kind == "correction" else "charged"][RESOURCES.index(resource)]
                consumed = sorted((0, -gain, charged))[1]
                self.totals.consumed[resource] += consumed
                gain += consumed
            if gain:
                self.problems.append(
                    f"Journal entry {entry['seq']} ({kind}) {'makes' if gain > 0 else 'loses'} "
                    f"{describe(resource, abs(gain))}."
                )
