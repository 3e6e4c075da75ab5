"""Loads Lua scripts, putting each `-- #include` in front of them once."""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

_INCLUDE = re.compile(r"^-- #include (\w+)$", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*$", re.MULTILINE)
_FUNCTION = re.compile(r"^local function (\w+)\([^)]*\)\n.*?^end\n", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"\w+")
# A script with this line in its header is refused whole when Redis is out of memory. The others still
# run then, so that what was admitted can be settled and the rest can be read and archived.
_NEEDS_MEMORY = "\n-- Needs free memory"


class Script:
    """Put together when it is first run."""

    def __init__(self, name: str, build: Callable[[], str]) -> None:
        self.name = name
        self._build = build

    @functools.cached_property
    def source(self) -> str:
        return self._build()

    @functools.cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def _expand(text: str, includes: Mapping[str, str], seen: set[str]) -> str:
    parts = []
    for name in _INCLUDE.findall(text):
        if name not in seen:
            seen.add(name)
            parts.append(_expand(includes[name], includes, seen))
    return "".join(parts) + text


def _without_unused(source: str) -> str:
    """Redis makes every function of a script afresh on each run, so those that nothing calls are left out."""
    source = _COMMENT.sub("", source)
    uses = Counter(_NAME.findall(source))
    # A function can be used only below its definition, so one pass from the bottom finds them all.
    for function in reversed(list(_FUNCTION.finditer(source))):
        inside = Counter(_NAME.findall(function[0]))
        if uses[function[1]] == inside[function[1]]:
            uses -= inside
            source = source[: function.start()] + source[function.end() :]
    return source


def _build(text: str, includes: Mapping[str, str]) -> str:
    flags = "#!lua\n" if _NEEDS_MEMORY in text else "#!lua flags=allow-oom\n"
    return flags + _without_unused(_expand(text, includes, set()))


def _read(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.lua"))}


def load_scripts(folder: Path, *include_from: Path) -> dict[str, Script]:
    includes = {
        name: text for each in (*include_from, folder) for name, text in _read(each / "include").items()
    }
    return {
        name: Script(name, functools.partial(_build, text, includes)) for name, text in _read(folder).items()
    }
