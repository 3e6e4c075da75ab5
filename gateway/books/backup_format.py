"""The backup file: gzip over JSON lines. A header, records, and an end line; bytes are in base64."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from typing import IO, Annotated, Any, Literal

import msgspec

from gateway.errors import GatewayError
from gateway.names import SEGMENT_PATTERN, tag_of
from gateway.store.store import FORMAT_VERSION

# The largest stored content, in base64, fits three times over.
LINE_BYTES_MAX = 64 * 1024 * 1024
# The tree's own hash is written last, and the others belong to work in progress.
UNCOPIED_KEYS = frozenset({"tree", "redo", "pins", "restoring", "tree:written"})
# Of the keys outside the trees, `roots` and `format` are made afresh, and sign-ins aren't carried over.
SHARED_KEY = r"(response|idempotency):[0-9a-f]+"
# Lua passes about 8,000 values to one command.
ARGUMENTS_MAX = 4_000

Tag = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{12}\Z")]
# The least and the most arguments of each command that a script may log.
_ARITY = {
    "HSET": (2, 2),
    "HDEL": (1, ARGUMENTS_MAX),
    "ZADD": (2, ARGUMENTS_MAX),
    "ZREM": (1, ARGUMENTS_MAX),
    "ZREMRANGEBYLEX": (2, 2),
    "ZREMRANGEBYSCORE": (2, 2),
    "SET": (1, 3),
    "DEL": (0, 0),
    "UNLINK": (0, 0),
}


class _Record(msgspec.Struct, tag_field="type", omit_defaults=True, forbid_unknown_fields=True):
    pass


class Write(_Record, tag="write"):
    """A command on a key of a tree. Those from the redo log go, in order, after all those from the copy."""

    tag: Tag
    command: str
    key: str
    arguments: list[bytes]
    source: Literal["copy", "redo"] = "copy"

    def __post_init__(self) -> None:
        least, most = _ARITY.get(self.command, (1, 0))
        if not least <= len(self.arguments) <= most or self.key in UNCOPIED_KEYS:
            raise ValueError(
                f"{self.command} with {len(self.arguments)} arguments is not a write of the ledger's"
            )
        if self.command == "ZADD" and (
            len(self.arguments) % 2 or any(math.isnan(float(score)) for score in self.arguments[::2])
        ):
            raise ValueError("ZADD takes scores and members")


class Tree(_Record, tag="tree"):
    """The tree's own hash at the instant to which its writes lead."""

    root: Annotated[str, msgspec.Meta(pattern=rf"^{SEGMENT_PATTERN}\Z")]
    fields: dict[str, bytes]

    def __post_init__(self) -> None:
        if "tree" not in self.fields:
            raise ValueError("the tree has no record")


class Shared(_Record, tag="shared"):
    key: Annotated[str, msgspec.Meta(pattern=rf"^{SHARED_KEY}\Z")]
    value: bytes
    expires_ms: Annotated[int, msgspec.Meta(gt=0)]


class _Header(msgspec.Struct):
    format: int


class _End(msgspec.Struct):
    end: bool
    records: int


Record = Write | Tree | Shared
encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Record).decode
_IS_END = re.compile(rb'\s*\{\s*"end"').match


def _refusal(fault: str) -> GatewayError:
    return GatewayError("invalid_request", f"{fault} Nothing was changed.")


def _check_header(line: bytes) -> None:
    try:
        found = msgspec.json.decode(line, type=_Header).format
    except (ValueError, RecursionError):
        raise _refusal("This is not a Farebox backup: its first line names no format.") from None
    if found != FORMAT_VERSION:
        advice = " A newer version wrote it: upgrade Farebox." if found > FORMAT_VERSION else ""
        raise _refusal(
            f"The backup is in format {found}, and this Farebox reads format {FORMAT_VERSION}.{advice}"
        )


def read_records(file: IO[bytes]) -> Iterator[Any]:
    """The file's records, from its start. Whether it is whole is known only after the last."""
    file.seek(0)
    count = 0
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as lines:
            _check_header(lines.readline(LINE_BYTES_MAX))
            while (line := lines.readline(LINE_BYTES_MAX)) and not _IS_END(line):
                yield _decode(line)
                count += 1
            if not line:
                raise EOFError
            if msgspec.json.decode(line, type=_End) != _End(True, count) or lines.read(1):
                raise _refusal(f"The backup is corrupt: its last line doesn't match its {count:,} records.")
    except EOFError:
        raise _refusal(f"The backup is cut short after {count:,} records.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise _refusal(f"The backup is corrupt, or is not a gzip file: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise _refusal(f"The backup is corrupt at line {count + 2:,}: {error}.") from None


def check(file: IO[bytes]) -> tuple[dict[str, Tree], int]:
    """Reads the whole file. Returns its trees by tag, and its number of records."""
    trees, count = {}, 0
    for record in read_records(file):
        count += 1
        if isinstance(record, Tree):
            trees[tag_of(record.root)] = record
    return trees, count
