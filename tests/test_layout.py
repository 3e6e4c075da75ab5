"""Imports point one way."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "gateway"
# What each package may import of the others. Top-level modules, such as errors and amounts, are for all.
ALLOWED = {
    "store": set(),
    "pricing": set(),
    "client": set(),
    "dialects": {"pricing"},
    "ledger": {"store"},
    "exchange": {"ledger", "store"},
    "books": {"ledger", "store"},
    "notify": {"api", "ledger", "store"},
    "proxy": {"dialects", "pricing", "ledger"},
    "api": {"books", "exchange", "ledger"},
    "console": {"api", "books", "exchange", "ledger", "store"},
    "server": {"books", "notify", "pricing", "ledger", "store"},
    # Beyond the client, only for `serve`, `check` and `prices`, which work without a running server.
    "cli": {"client", "server", "pricing", "notify"},
}


@pytest.mark.parametrize("package", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")))
def test_a_package_imports_only_those_below_it(package):
    source = "\n".join(path.read_text() for path in (PACKAGE / package).rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) gateway\.(\w+)", source, re.MULTILINE))
    assert (imported & ALLOWED.keys()) - {package} <= ALLOWED[package]
    assert package == "server" or "app" not in imported
