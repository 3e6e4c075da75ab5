"""The geometry of the charts, in percent of their box. The templates draw it; nothing here does I/O."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gateway.console.wording import money


class Column(NamedTuple):
    x: float
    width: float
    height: float
    title: str


class Line(NamedTuple):
    tone: str
    points: str
    is_filled: bool


@dataclass(frozen=True)
class Chart:
    summary: str
    y_labels: list[str]
    x_labels: list[str]
    columns: list[Column] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)


def round_top(value: float) -> float:
    """A round number at or above `value`, whose half is round too."""
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= value)


def percent(part: Any, whole: Any) -> float:
    return round(max(0, min(100, 100 * float(part) / float(whole))), 2) if float(whole) else 0


def _points(pairs: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.2f},{100 - y:.2f}" for x, y in pairs)


def _money_axis(top: float) -> list[str]:
    return [money(top), money(top / 2), "$0"]


def spend_columns(summary: str, spend: Sequence[tuple[str, float]], x_labels: list[str]) -> Chart:
    top, step = round_top(max(credits for _, credits in spend)), 100 / len(spend)
    columns = [
        Column((index + 0.12) * step, 0.76 * step, max(1, percent(credits, top)), f"{name}: {money(credits)}")
        for index, (name, credits) in enumerate(spend)
        if credits > 0
    ]
    return Chart(summary, _money_axis(top), x_labels, columns)


def price_steps(prices: Sequence[tuple[float, float]], x_labels: list[str]) -> Chart:
    """`prices` are times and prices, oldest first. A price stands until the next trade."""
    top, (start, _), (end, last) = round_top(max(price for _, price in prices)), prices[0], prices[-1]
    corners = []
    for (since, price), (until, _) in itertools.pairwise(prices):
        corners += [(percent(at - start, end - start) * 0.98, percent(price, top)) for at in (since, until)]
    corners += [(corners[-1][0] if corners else 0, percent(last, top)), (100, percent(last, top))]
    line = Line("accent", _points(corners), is_filled=False)
    return Chart(f"Trade prices, the last at {money(last)} a lot", _money_axis(top), x_labels, lines=[line])


def depth(bids: Sequence[Mapping[str, Any]], asks: Sequence[Mapping[str, Any]]) -> Chart | None:
    """The lots on offer at each price or a better one. Both sides come best first."""
    prices = [float(level["price"]) for level in (*bids, *asks)]
    if not prices:
        return None
    margin = (max(prices) - min(prices) or max(prices)) / 8
    low, high = max(0, min(prices) - margin), max(prices) + margin
    totals = [sum(level["lots"] for level in side) for side in (bids, asks)]
    top, lines = 2 * math.ceil(round_top(max(totals)) / 2), []
    for tone, side, edge in (("good", bids, 0), ("bad", asks, 100)):
        corners, lots = list[tuple[float, float]](), 0
        for level in side:
            x = percent(float(level["price"]) - low, high - low)
            corners += [(x, percent(lots, top)), (x, percent(lots := lots + level["lots"], top))]
        if side:
            lines.append(Line(tone, _points([*corners, (edge, percent(lots, top)), (edge, 0)]), True))
    return Chart(
        f"{totals[0]:,} lots wanted and {totals[1]:,} on offer",
        [f"{top:,}", f"{top // 2:,}", "0"],
        [money(low), money((low + high) / 2), money(high)],
        lines=lines,
    )
