"""Keeping the books: the audit, the archive, backups and reports."""

from pathlib import Path

from gateway.ledger.ledger import LUA
from gateway.store.scripts import load_scripts

SCRIPTS = load_scripts(Path(__file__).parent / "lua", LUA)
