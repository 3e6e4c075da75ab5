"""Resources, periods and amounts: how they are read from people and written back.

An amount is an integer. Credits count in billionths ("nanos"); one credit is one US dollar.
"""

import re
from decimal import Decimal

from gateway.errors import quoted

# The store keeps amounts as vectors in this order, so it is part of the stored format.
RESOURCES = ("credits", "tokens", "calls", "compute_ms", "bandwidth_bytes", "storage_bytes")
PERIODS = ("minute", "hour", "day", "week", "month")
NANOS_PER_CREDIT = 1_000_000_000
# Lua computes in doubles, which are exact up to here.
AMOUNT_MAX = 2**53 - 1

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
# 1,000.50 and 1,000,000 can be read one way only; 1,000 and 0,50 depend on where the writer lives.
_GROUPED = re.compile(r"[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})", re.ASCII)
# A count has no fraction, so in 50,000 or 50 000 the mark can only be between thousands.
_GROUPED_COUNT = re.compile(r"[1-9][0-9]{0,2}([,\s][0-9]{3})+")
_NUMBER_CHARS_MAX = 64


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def parse_decimal(value: object) -> Decimal:
    """A finite, non-negative number, from a number or from text such as " $1,200.50 "."""
    text = str(value).strip().removeprefix("$").strip().replace("_", "")
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    if isinstance(value, str) and "," in text:
        raise ValueError(f"the comma in {quoted(value)} is ambiguous: write it as 1000 or 0.50")
    if len(text) > _NUMBER_CHARS_MAX or not _NUMBER.fullmatch(text):
        raise ValueError(f"{quoted(value)} is not a number")
    number = Decimal(text)
    if number < 0:
        raise ValueError(f"{quoted(value)} is negative")
    return number


def parse_amount(resource: str, value: object) -> int:
    """An amount of `resource` in the ledger's units. It is never rounded."""
    is_money = resource == "credits"
    if not is_money and "$" in str(value):
        raise ValueError(f"{quoted(value)} is money, but {resource} is a count")
    if not is_money and isinstance(value, str) and _GROUPED_COUNT.fullmatch(value.strip()):
        value = re.sub(r"[,\s]", "", value)
    numerator, denominator = parse_decimal(value).as_integer_ratio()
    amount, fraction = divmod(numerator * (NANOS_PER_CREDIT if is_money else 1), denominator)
    if fraction:
        fault = "has more than 9 decimal places" if is_money else f"is not a whole number of {resource}"
        raise ValueError(f"{quoted(value)} {fault}")
    if amount > AMOUNT_MAX:
        raise ValueError(f"{quoted(value)} is above the largest amount, {to_json(resource, AMOUNT_MAX)}")
    return amount


def parse_resource(name: str) -> str:
    resource = name.strip().lower()
    if resource not in RESOURCES:
        raise ValueError(f"{quoted(name)} is not a resource; use one of {', '.join(RESOURCES)}")
    return resource


def parse_cap_name(name: str) -> str:
    """`credits` or `credits/month`, in its one stored spelling."""
    head, slash, tail = name.partition("/")
    resource, period = parse_resource(head), tail.strip().lower()
    if not slash:
        return resource
    if period not in PERIODS:
        raise ValueError(f"{quoted(tail)} is not a period; use one of {', '.join(PERIODS)}")
    if resource == "storage_bytes":
        raise ValueError("storage is occupied, not spent, so its cap has no period")
    return f"{resource}/{period}"


def tool_cap_name(tool: str, cap_name: str) -> str:
    """The stored name of one tool's cap."""
    return f"{cap_name}@{tool}"


def split_tool(stored_name: str) -> tuple[str, str | None]:
    """A cap's name, and the tool that it is for."""
    name, _, tool = stored_name.partition("@")
    return name, tool or None


def resource_of(cap_name: str) -> str:
    return split_tool(cap_name)[0].partition("/")[0]


def format_credits(nanos: int) -> str:
    if nanos <= 0:
        return "-" + format_credits(-nanos) if nanos else "0"
    return ("%d.%09d" % divmod(nanos, NANOS_PER_CREDIT)).rstrip("0").rstrip(".")  # noqa: UP031


def to_json(resource: str, amount: int) -> str | int:
    return format_credits(amount) if resource == "credits" else amount


def describe(resource: str, amount: int) -> str:
    """An amount for a person to read: `$0.50`, `$0.0031`, `12,000 tokens`."""
    if resource != "credits":
        return f"{amount:,} {resource}"
    return dollars(Decimal(format_credits(amount)))


def dollars(credits: Decimal) -> str:
    """Every digit that matters, and at least two decimal places."""
    whole, _, fraction = f"{abs(credits):,f}".partition(".")
    return f"{'-' if credits < 0 else ''}${whole}.{fraction.rstrip('0'):0<2}"
