"""Calendar windows and the ledger's times, which are milliseconds since 1970."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def to_rfc3339(ms: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=ms)
    return moment.isoformat(timespec="milliseconds" if ms % 1000 else "seconds").replace("+00:00", "Z")


def optional_time(ms: int | None) -> str | None:
    return None if ms is None else to_rfc3339(ms)


def windows_at(now_ms: int, timezone: str) -> dict[str, list[int]]:
    """The hour, day, week (from Monday) and month around an instant, as serve.lua takes their bounds."""
    zone = ZoneInfo(timezone)
    local = datetime.fromtimestamp(now_ms // 1000, zone)

    def midnight(day: date, *, later: bool = False) -> int:
        return to_ms(datetime.combine(day, time(fold=later), zone))

    def between(first: date, last: date) -> tuple[int, int]:
        # Where clocks go back over midnight, the day's last hour comes again after the first midnight.
        return midnight(first), midnight(last, later=midnight(last) <= now_ms)

    today = local.date()
    hour = now_ms // 1000 * 1000 - (local.minute * 60 + local.second) * 1000
    monday, first = today - timedelta(days=today.weekday()), today.replace(day=1)
    bounds = [
        (hour, hour + HOUR_MS),
        between(today, today + timedelta(days=1)),
        between(monday, monday + timedelta(days=7)),
        between(first, (first + timedelta(days=31)).replace(day=1)),
    ]
    # Life and the minute come first, and need no calendar.
    return {"starts": [0, 0, *(start for start, _ in bounds)], "ends": [0, 0, *(end for _, end in bounds)]}
