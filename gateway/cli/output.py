"""Tables, details and JSON. All text passes through `clean`, and none is read as markup."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from gateway.cli.text import Json, clean

_GAP = "  "
# Narrower than this, wrapped text is harder to read than a line that runs over.
_PROSE_WIDTH_MIN = 18
_LEAD_WIDTH_MIN = 20
_MONEY = re.compile(r"-?\$[\d,]+(\.\d+)")
_STYLE_OF_STATE = {
    state: Style.parse(style)
    for style, states in {
        "green": "open active done approved filled buy",
        "yellow": "paused stopped abandoned expired",
        "red": "failed denied revoked sell",
        "dim": "closed resolved cancelled",
    }.items()
    for state in states.split()
}
_HEADING, _LEAD = Style(dim=True, bold=True), Style(bold=True)


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    value: Callable[[Json], object]
    right: bool = False
    # Left out, last first, when the table is too wide. Never an id or an amount.
    optional: bool = False
    # It names the row, and moves to a line of its own when the table is still too wide.
    lead: bool = False
    # Free text, which wraps. Only the last column.
    prose: bool = False
    state: bool = False
    keep_case: bool = False


def console(*, stderr: bool = False) -> Console:
    """Output to a pipe has no width, so that each row is one line for grep."""
    bounded = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if bounded else 10**6
    )


def say(text: str = "", style: str = "", *, stderr: bool = False, margin: str = "") -> None:
    """Wraps between words only, so that an id can be copied whole. `margin` marks a quotation's lines."""
    out = console(stderr=stderr)
    for row in _wrapped(clean(text, lines=True), out.width - len(margin)):
        out.print(Text.assemble((margin, "dim"), (row, style)), soft_wrap=True)


def hint(text: str) -> None:
    say(text, "dim", stderr=True)


def hint_at_end(text: str) -> None:
    click.get_current_context().call_on_close(lambda: hint(text))


def commands(*lines: str) -> None:
    """Lines to copy, which are never wrapped."""
    for line in lines:
        console().print(Text(f"  {clean(line)}", "cyan"), soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _wrapped(text: str, width: int) -> list[str]:
    rows = []
    for paragraph in text.split("\n"):
        first, *words = paragraph.split(" ")
        row, used = [first], cell_len(first)
        for word in words:
            if used and used + 1 + cell_len(word) > width:
                rows.append(" ".join(row))
                row, used = [], -1
            row.append(word)
            used += 1 + cell_len(word)
        rows.append(" ".join(row))
    return rows


def details(fields: Iterable[tuple[str, Any]]) -> None:
    """Names and their values, without those that are empty."""
    out = console()
    shown = [(clean(name), clean(value, lines=True)) for name, value in fields if value not in (None, "")]
    indent = max((cell_len(name) for name, _ in shown), default=0) + len(_GAP)
    for name, value in shown:
        for index, row in enumerate(_wrapped(value, max(_PROSE_WIDTH_MIN, out.width - indent))):
            out.print(Text.assemble((("" if index else name).ljust(indent), "dim"), row), soft_wrap=True)


def _cells(column: Column, rows: Sequence[Json]) -> list[str]:
    """The column's title and values, with money lined up on the decimal point."""
    values = (column.value(row) for row in rows)
    cells = ["" if v is None else f"{v:,}" if isinstance(v, int) else clean(v) for v in values]
    if column.right:
        places = [len(match[1]) if (match := _MONEY.fullmatch(cell)) else 0 for cell in cells]
        most = max(places, default=0)
        cells = [cell + " " * (most - own) if own else cell for cell, own in zip(cells, places, strict=True)]
    return [clean(column.title if column.keep_case else column.title.upper()), *cells]


class _Table:
    def __init__(self, columns: Sequence[Column], rows: Sequence[Json], width: int) -> None:
        cells = {column: _cells(column, rows) for column in columns}
        self.cells = {column: texts for column, texts in cells.items() if any(texts[1:])}
        self.widths = {column: max(map(cell_len, texts)) for column, texts in self.cells.items()}
        self.count, self.width = len(rows) + 1, width

    def _spare(self, columns: Sequence[Column]) -> int:
        widths = (self._narrowest(c) if c.prose else self.widths[c] for c in columns)
        return self.width - sum(widths) - len(_GAP) * (len(columns) - 1)

    def _narrowest(self, column: Column) -> int:
        longest_word = max(cell_len(word) for cell in self.cells[column] for word in cell.split(" "))
        return min(self.widths[column], max(_PROSE_WIDTH_MIN, longest_word))

    def _fits(self, columns: Sequence[Column], indent: str = "") -> bool:
        return self._spare(columns) >= len(indent)

    def _trimmed(self, columns: Sequence[Column], indent: str = "") -> list[Column]:
        kept = list(columns)
        for column in reversed(columns):
            if column.optional and not self._fits(kept, indent):
                kept.remove(column)
        return kept

    def segments(self) -> Iterable[Segment]:
        columns, leads = self._trimmed(list(self.cells)), [c for c in self.cells if c.lead]
        if self._fits(columns):
            yield from self._rows([], columns)
        elif leads == columns[:1] and self.widths[leads[0]] + self._spare(columns) >= _LEAD_WIDTH_MIN:
            # As in df: only the longest names get a line of their own.
            self.widths[leads[0]] += self._spare(columns)
            yield from self._rows([], columns)
        elif leads:
            yield from self._rows(leads, self._trimmed([c for c in self.cells if not c.lead], _GAP))
        else:
            # Figures only: the table is cut into parts, and each repeats the first column.
            first, *rest = self.cells
            while rest:
                part = [first, rest.pop(0)]
                while rest and self._fits([*part, rest[0]]):
                    part.append(rest.pop(0))
                yield from self._rows([], part)
                yield Segment("\n" * bool(rest))

    def _rows(self, leads: Sequence[Column], columns: Sequence[Column]) -> Iterable[Segment]:
        for index in range(self.count):
            if leads:
                aligned = self._fits(leads)
                names = _GAP.join(self.cells[c][index].ljust(self.widths[c] * aligned) for c in leads).strip()
                names = "\n".join(row.strip() for row in _wrapped(names, self.width))
                yield Segment(names, _LEAD if index else _HEADING)
                yield Segment("\n" + _GAP)
            used, owed = len(_GAP) * bool(leads), 0
            for column in columns:
                cell = self.cells[column][index]
                spare = self.widths[column] - cell_len(cell)
                if column.prose:
                    cell = f"\n{' ' * used}".join(_wrapped(cell, max(_PROSE_WIDTH_MIN, self.width - used)))
                elif spare < 0:
                    yield Segment(cell + "\n")
                    cell, spare = "", self.widths[column]
                owed += spare * column.right
                # Padding is written only before more text, so that no line ends in spaces.
                if text := cell.rstrip():
                    style = _STYLE_OF_STATE.get(text) if column.state else None
                    yield Segment(" " * owed + text, style if index else _HEADING)
                    owed = 0
                owed += len(cell) - len(text) + spare * (not column.right) + len(_GAP)
                used += self.widths[column] + len(_GAP)
            yield Segment("\n")


def table(columns: Sequence[Column], rows: Sequence[Json]) -> None:
    """Fits the terminal without shortening any value. A column with nothing in it is left out."""
    out = console()
    if rows:
        out.print(Segments(_Table(columns, rows, out.width).segments()), crop=False, end="")


def listing(columns: Sequence[Column], rows: Sequence[Json], as_json: bool, empty: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        table(columns, rows)
    else:
        hint(empty)
