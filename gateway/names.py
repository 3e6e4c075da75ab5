"""Account paths, ids and key secrets. Each leads to its tree's tag without a look-up."""

import functools
import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from gateway.errors import quoted

DEPTH_MAX = 8
SEGMENT_PATTERN = r"[A-Za-z0-9._:@-]{1,128}"
SECRET_PREFIX = "sk-fb-"
# Of a key that another gateway made. LiteLLM takes no other.
IMPORTED_PREFIX = "sk-"
_TAG_CHARS = 12
_SEGMENT = re.compile(SEGMENT_PATTERN)
_ID = re.compile(r"([a-z]+)_([0-9a-f]{12})[0-9a-f]{20}")
_SECRET = re.compile(SECRET_PREFIX + r"([0-9a-f]{32})[0-9a-f]{40}")

Entry = TypeVar("Entry")


class Proof(NamedTuple):
    """What a key's secret proves, without the secret."""

    tag: str
    id: str
    hash: str


def parse_path(text: str) -> str:
    path = text.strip()
    segments = path.split("/", DEPTH_MAX)
    if len(segments) > DEPTH_MAX:
        raise ValueError(f"{quoted(path)} has more than {DEPTH_MAX} levels")
    if not all(_SEGMENT.fullmatch(segment) and segment.strip(".") for segment in segments):
        raise ValueError(
            f"{quoted(path)} is not a name such as acme/research: each part between slashes "
            "is 1 to 128 of A-Z a-z 0-9 . _ : @ - and not only dots"
        )
    return path


def root_of(path: str) -> str:
    return path.partition("/")[0]


def covers(top: str | None, path: str) -> bool:
    """Whether `path` is `top` or lies under it. The admin has no `top` and covers everything."""
    return top is None or path == top or path.startswith(top + "/")


@functools.lru_cache(maxsize=16_384)
def _tag_of_root(root: str) -> str:
    return hashlib.sha256(root.encode()).hexdigest()[:_TAG_CHARS]


def tag_of(path: str) -> str:
    return _tag_of_root(root_of(path))


def new_id(kind: str, tag: str) -> str:
    return f"{kind}_{tag}{os.urandom(10).hex()}"


def tag_in(kind: str, id: str) -> str | None:
    """The tag in an id of this kind, or None if it is no such id."""
    match = _ID.fullmatch(id)
    return match[2] if match and match[1] == kind else None


def new_secret(key_id: str) -> str:
    return SECRET_PREFIX + key_id.removeprefix("key_") + secrets.token_hex(20)


def hash_secret(secret: str) -> str:
    # A secret is 160 random bits, so a fast hash is enough.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_same_secret(given: str, expected: str) -> bool:
    return secrets.compare_digest(hash_secret(given), hash_secret(expected))


def proof_of(secret: str) -> Proof | None:
    match = _SECRET.fullmatch(secret)
    return Proof(match[1][:_TAG_CHARS], f"key_{match[1]}", hash_secret(secret)) if match else None


def by_lower_case(section: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """A table of the config, for look-up in any letter case."""
    found: dict[str, Entry] = {}
    for name, entry in entries.items():
        key = "/".join(part.strip() for part in name.lower().split("/", 1))
        if key in found:
            raise ValueError(f"{section}: {quoted(name)} is given twice, in different letter case")
        found[key] = entry
    return found
