"""Moves old journal entries and closed accounts to files."""

from gateway.ledger.ledger import Ledger

ARCHIVE_SECONDS = 5


class Archiver:
    def __init__(self, ledger: Ledger, *, has_private_store: bool) -> None: ...

    async def round(self) -> None: ...
