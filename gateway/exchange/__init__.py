"""The exchange: order books and the results market, on the ledger's escrow."""

from pathlib import Path

from gateway.ledger.ledger import LUA
from gateway.store.scripts import load_scripts

SCRIPTS = load_scripts(Path(__file__).parent / "lua", LUA)
