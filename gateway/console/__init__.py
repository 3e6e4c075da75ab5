"""The console under /console."""

from aiohttp import web

from gateway.ledger.ledger import Ledger


def add_routes(app: web.Application, ledger: Ledger) -> None: ...
