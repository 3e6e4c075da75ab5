"""Sums the rows that spend.lua keeps. It reads in slices, so that calls pass in between."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

import orjson

from gateway.books.pins import pinned
from gateway.books.reports import LABEL_PREFIX, SLICE_ROWS, Allowance, check_labels, check_size, scan
from gateway.books.spend_days import Period, Zones
from gateway.ledger.decoding import Record, decoder_of
from gateway.ledger.ledger import Ledger
from gateway.ledger.records import Spend
from gateway.names import DEPTH_MAX, tag_of

# What spend is grouped by besides labels, and what a row of the report shows.
SPEND_FIELDS = ("day", "month", "account", "provider", "model", "basis", "tool", "key", "user")
SPEND_SUMS = (*Spend._fields, "in_doubt")
# A subtree's totals don't have these, or labels.
_OWN_FIELDS = frozenset({"account", "key", "user"})
# Passing over this many rows of other subtrees takes about as long as summing one.
_PASSED_PER_ROW = 20
_UTC = Zones(ZoneInfo("UTC"))
_decode_spend = decoder_of(Spend)


class Total(NamedTuple):
    spend: Spend
    # Of its credits, those charged on the basis `hold`.
    in_doubt: int


class _Zoned(Record):
    timezone: str


class _EarlierZone(_Zoned):
    ends: int


class _Labelled(Record):
    path: str
    labels: str = ""


def _label_value(then: Sequence[str], now: Sequence[str]) -> str:
    """Of a label's values down the path, when the call ended and now.

    If it has only been added to accounts since, the nearest counts. A change or a removal leaves the past.
    """
    left = iter(now)
    values = now if all(value in left for value in then) else then
    return values[-1] if values else ""


class _Labels:
    """The values of the labels that a report is grouped by."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self.wanted, self.met = wanted, set[str]()
        # By account, the JSON objects of its chain as they are now, as a row has them.
        self._chained = {"": ""}
        # Neighbouring rows mostly have the same labels.
        self._known: dict[tuple[str, str], list[str]] = {}

    async def read(self, ledger: Ledger, tag: str, accounts: Iterable[str]) -> None:
        chained, unread = self._chained, set[str]()
        for path in accounts:
            while path not in chained and path not in unread:
                unread.add(path)
                path = path.rpartition("/")[0]
        paths = sorted(unread)
        own = {each.path: each.labels for each in await ledger.records(_Labelled, tag, "accounts", paths)}
        for path in paths:
            chained[path] = ",".join(filter(None, (chained[path.rpartition("/")[0]], own.get(path))))

    def values(self, account: str, recorded: str) -> list[str]:
        both = recorded, self._chained[account]
        if both not in self._known:
            if len(self._known) >= SLICE_ROWS:
                self._known.clear()
            chains = [orjson.loads(f"[{chained}]") for chained in both]
            self.met.update(name for chain in chains for own in chain for name in own if name in self.wanted)
            self._known[both] = [
                _label_value(*([own[name] for own in chain if name in own] for chain in chains))
                for name in (label.removeprefix(LABEL_PREFIX) for label in self.wanted)
            ]
        return self._known[both]


class _Sums:
    """No value has a tab, which joins them in a group's name."""

    def __init__(self, ledger: Ledger, by: Sequence[str], depth: int, rows_max: float) -> None:
        self.groups: dict[str, Total] = {}
        # The last label stands in for the user where a call names none.
        self._is_by_user = "user" in by
        labels = [name for name in by if name not in SPEND_FIELDS]
        self.labels = _Labels([*labels, LABEL_PREFIX + "user"] if self._is_by_user else labels)
        self._ledger, self._depth, self._allowance = ledger, depth, Allowance(rows_max)
        self._places = [[*SPEND_FIELDS, *self.labels.wanted].index(name) for name in by]
        self._needs_own_rows = bool(self.labels.wanted or _OWN_FIELDS.intersection(by))

    async def add_tree(self, top: str, period: Period, zones: Zones) -> None:
        first, last = period.dates_in(zones.current)
        date_of, dates = functools.cache(zones.date_of), dict[str, str]()
        async for rows in scan(self._ledger, self._ledger.key(tag_of(top), f"totals:{top}"), "*"):
            for field, packed in rows:
                day, provider, model, basis = field.split("\t")
                if day not in dates and first <= (date := date_of(day)) <= last:
                    dates[day] = date.isoformat()
                if day in dates and not self._needs_own_rows:
                    self._add(packed, dates[day], top, provider, model, basis)
            check_size(len(self.groups))
        for day, text in dates.items() if self._needs_own_rows else ():
            await self._add_own_rows(top, day, text)

    async def _add_own_rows(self, top: str, day: str, date: str) -> None:
        tag, depth = tag_of(top), max(self._depth, top.count("/") + 1)
        least = 0
        async for found in scan(self._ledger, self._ledger.key(tag, f"spend:{day}"), f"{top}[/\t]*"):
            self._allowance.take(max(len(found), least))
            # A day that goes on has had a whole slice looked through, however few rows matched.
            least = SLICE_ROWS // _PASSED_PER_ROW
            rows = [(field.split("\t"), packed) for field, packed in found]
            if self.labels.wanted:
                await self.labels.read(self._ledger, tag, (parts[0] for parts, _ in rows))
            for (account, provider, model, basis, labels, *who), packed in rows:
                values = self.labels.values(account, labels) if self.labels.wanted else []
                shown = account if depth == DEPTH_MAX else "/".join(account.split("/")[:depth])
                key, user = who or ("", "")
                user = user or (values[-1] if self._is_by_user else "")
                self._add(packed, date, shown, provider, model, basis, (key, user), values)
            check_size(len(self.groups))

    def _add(
        self,
        packed: bytes,
        date: str,
        account: str,
        provider: str,
        model: str,
        basis: str,
        key_and_user: Sequence[str] = ("", ""),
        labels: Sequence[str] = (),
    ) -> None:
        model, tool = ("", model) if basis == "tool" else (model, "")
        values = [date, date[:7], account, provider, model, basis, tool, *key_and_user, *labels]
        group = "\t".join([values[place] for place in self._places])
        sums, amounts = self.groups.get(group), _decode_spend(packed)
        in_doubt = amounts.credits if basis == "hold" else 0
        if sums:
            amounts, in_doubt = Spend._make(map(operator.add, sums.spend, amounts)), sums.in_doubt + in_doubt
        self.groups[group] = Total(amounts, in_doubt)


async def _zones_of(ledger: Ledger, top: str) -> Zones:
    tree, changes = await ledger.command("HMGET", ledger.key(tag_of(top), "tree"), "tree", "zones")
    if not tree:
        return _UTC
    earlier = decoder_of(tuple[_EarlierZone, ...])(changes) if changes else ()
    current = ZoneInfo(decoder_of(_Zoned)(tree).timezone)
    return Zones(current, [(ZoneInfo(each.timezone), each.ends) for each in earlier])


async def spend_groups(
    ledger: Ledger,
    tops: Iterable[str],
    by: Sequence[str],
    period: Period,
    *,
    depth: int = DEPTH_MAX,
    in_utc: bool = False,
    rows_max: float = math.inf,
) -> dict[str, Total]:
    """SPEND_SUMS over the days that the period touches, by the `by` fields' values joined with tabs.

    Days are those of each root's time zone. An account below `depth` counts as its ancestor there.
    Raises TooLong past `rows_max` of the accounts' own rows.
    """
    sums = _Sums(ledger, by, depth, rows_max)
    for top in tops:
        async with pinned(ledger, tag_of(top)):
            await sums.add_tree(top, period, _UTC if in_utc else await _zones_of(ledger, top))
    if sums.groups:
        check_labels(sums.labels.wanted, sums.labels.met, SPEND_FIELDS, "this spend")
    return sums.groups
