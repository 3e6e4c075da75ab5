"""Runs the scripts that pass records on as they are stored (see lua/include/raw.lua)."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.books import SCRIPTS
from gateway.ledger.ledger import Ledger, LedgerUnavailable
from gateway.store.lane import StoreUnavailable

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode
_NO_CONTEXT = pack({})


async def run_raw(ledger: Ledger, script: str, tag: str, request: Mapping[str, Any] | bytes) -> Any:
    packed = request if isinstance(request, bytes) else pack(request)
    try:
        return await ledger.store.run(SCRIPTS[script], tag, _NO_CONTEXT, packed)
    except StoreUnavailable as error:
        raise LedgerUnavailable(error) from error
