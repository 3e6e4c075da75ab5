"""Imports point one way, between packages, loose modules and the files of a package alike."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "gateway"
# Loose modules that hold words which all share. Anything may import them.
WORDS = {"errors", "amounts", "names", "fields", "paths", "json_limits", "toml_files", "tags"}
# What else each package or loose module may import.
ALLOWED = {
    **{name: set() for name in WORDS},
    "logs": set(),
    "metrics": set(),
    "web": set(),
    "admission": {"settings", "web"},
    "store": set(),
    "client": set(),
    "pricing": set(),
    "providers": {"pricing"},
    "settings": {"providers"},
    "litellm": {"providers", "pricing"},
    "dialects": {"providers", "pricing"},
    "translation": {"dialects"},
    "ledger": {"store", "settings", "metrics"},
    "exchange": {"ledger", "store"},
    "books": {"ledger", "store", "settings"},
    "api": {"admission", "books", "exchange", "ledger", "web"},
    "mcp": {"admission", "api", "ledger", "web"},
    "notify": {"api", "ledger", "store", "settings", "metrics"},
    "console": {"admission", "api", "books", "exchange", "ledger", "store", "settings", "web"},
    "proxy": {"translation", "dialects", "providers", "pricing", "ledger", "settings", "metrics", "web"}
    | {"admission", "logs"},
    "app": {"admission", "api", "mcp", "console", "proxy", "providers", "ledger", "metrics", "web"},
    "server": {"app", "proxy", "books", "notify", "dialects", "providers", "pricing", "ledger", "store"}
    | {"settings", "logs", "metrics", "web"},
    # Beyond the client, only for `serve`, `check`, `prices` and `demo`, which work without a running server.
    "cli": {"client", "server", "providers", "pricing", "notify", "litellm", "settings"},
    "__main__": {"cli"},
}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
del MODULES["gateway"]


def imported_by(module):
    """Also inside functions and under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            inside = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(name if name in MODULES else node.module for name in inside)
    return names & MODULES.keys()


def part_of(module):
    return module.split(".")[1]


def test_every_package_and_loose_module_has_its_place_and_is_in_the_manual():
    assert set(map(part_of, MODULES)) == ALLOWED.keys()
    named = re.findall(r"`(\w+)(?:/|\.py)`", (PACKAGE.parent / "docs/development.md").read_text())
    assert ALLOWED.keys() - set(named) == {"__main__"}


@pytest.mark.parametrize("part", sorted(ALLOWED))
def test_it_imports_only_what_is_below_it(part):
    imported = {
        part_of(name) for module in MODULES if part_of(module) == part for name in imported_by(module)
    }
    assert imported - WORDS - {part} <= ALLOWED[part]


def test_there_is_no_circle():
    graphlib.TopologicalSorter(ALLOWED).prepare()
    graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()


def test_pricing_has_no_address_or_secret():
    source = "".join(path.read_text() for path in (PACKAGE / "pricing").glob("*.py"))
    assert re.findall(r"base_url|api_key|secret|environ|https?://", source) == []
