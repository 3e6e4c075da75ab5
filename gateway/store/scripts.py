"""Loads Lua scripts, putting each `-- #include` in front of them once."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_INCLUDE = re.compile(r"^-- #include (\w+)$", re.MULTILINE)
# A script with this line in its header is refused whole when Redis is out of memory. The others still
# run then, so that what was admitted can be settled and the rest can be read and archived.
_NEEDS_MEMORY = "\n-- Needs free memory"


@dataclass(frozen=True, eq=False)
class Script:
    name: str
    source: str
    sha: str


def _expand(text: str, folders: Sequence[Path], seen: set[str]) -> str:
    parts = []
    for name in _INCLUDE.findall(text):
        if name not in seen:
            seen.add(name)
            paths = [folder / "include" / f"{name}.lua" for folder in folders]
            parts.append(_expand(next(path for path in paths if path.exists()).read_text(), folders, seen))
    return "".join(parts) + text


def make_script(name: str, source: str) -> Script:
    return Script(name, source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def load_scripts(folder: Path, *include_from: Path) -> dict[str, Script]:
    scripts = {}
    for path in sorted(folder.glob("*.lua")):
        text = path.read_text()
        flags = "#!lua\n" if _NEEDS_MEMORY in text else "#!lua flags=allow-oom\n"
        scripts[path.stem] = make_script(path.stem, flags + _expand(text, (folder, *include_from), set()))
    return scripts
