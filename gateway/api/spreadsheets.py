"""A report's rows as a CSV download, in which users' text stays text."""

import asyncio
import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from aiohttp import web

from gateway.books.reports import SLICE_ROWS

# Where a spreadsheet would start a formula: in a cell's first place, or after a semicolon, which is the
# separator in much of the world.
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def _as_text(cell: str) -> str:
    is_plain = cell[:1].isalnum() and ";" not in cell
    return cell if is_plain else _FORMULA_START.sub("'", cell)


async def as_csv(name: str, texts: Sequence[str], figures: Sequence[str], rows: Sequence[Any]) -> Any:
    """A response, which is sent in place of the JSON that the operation declares."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow([*map(_as_text, texts), *figures])
    for start in range(0, len(rows), SLICE_ROWS):
        writer.writerows(
            [_as_text(row[column]) for column in texts] + [row[column] for column in figures]
            for row in rows[start : start + SLICE_ROWS]
        )
        await asyncio.sleep(0)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"', "Cache-Control": "no-store"}
    return web.Response(text=file.getvalue(), content_type="text/csv", headers=headers)
