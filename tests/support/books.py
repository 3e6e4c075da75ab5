"""A ledger in this process whose clock stands still, and the steps that the tests of the books share."""

import contextlib
import functools
import gzip
import json
import secrets
from datetime import UTC, datetime

from gateway.books.archive import Archiver
from gateway.books.audit import audit
from gateway.ledger import accounts, keys
from gateway.ledger.authority import ADMIN
from gateway.ledger.calendar import to_ms
from gateway.ledger.ledger import SCRIPTS, Ledger
from gateway.names import new_id, proof_of, tag_of
from gateway.settings import Settings
from gateway.store.scripts import Script
from gateway.store.store import Store

# A Saturday evening: Europe's clocks change, and the week and the month end, within four days.
START = datetime(2099, 3, 28, 22, 58, tzinfo=UTC)
_NOW = "local NOW = "


@functools.lru_cache(maxsize=256)
def _stopped(script):
    clock = 'tonumber(redis.call("GET", string.match(KEYS[1], "^[^:]+") .. ":clock")) or '
    return Script(script.name, lambda: script.source.replace(_NOW, _NOW + clock))


class StoppedStore(Store):
    """Time passes only by `advance`, so that a seed always gives the same run."""

    now_ms = 0

    async def run(self, script, tag, context, request):
        return await super().run(_stopped(script), tag, context, request)

    async def advance(self, seconds):
        self.now_ms += round(seconds * 1000)
        await self.command("SET", self.shared_key("clock"), self.now_ms)


class Books:
    def __init__(self, ledger):
        self.ledger, self.store = ledger, ledger.store
        self.archiver = Archiver(ledger, has_private_store=True)
        self.secrets = {}

    def configure(self, **changes):
        self.ledger.configure(self.ledger.settings.model_copy(update=changes))

    async def open(self, path, *, task=False, **change):
        await accounts.create(self.ledger, ADMIN, path, accounts.Change(**change), task=task)
        self.secrets[path] = (await keys.create(self.ledger, ADMIN, path, "agent", None, None))["secret"]

    async def change(self, path, **change):
        await accounts.update(self.ledger, ADMIN, path, accounts.Change(**change))

    async def close(self, path, outcome="done", value=None):
        await accounts.close_task(self.ledger, ADMIN, path, outcome, value)

    def call_request(self, path, amounts, lease_ms=60_000, **more):
        """For hold_call.lua: a call that needs exactly these amounts of the first five resources."""
        proof = proof_of(self.secrets[path])
        return {
            "id": new_id("call", proof.tag),
            "handoff_id": new_id("handoff", proof.tag),
            "proof": {"id": proof.id, "hash": proof.hash},
            "provider": "sim",
            "model": "m",
            "models": [],
            "features": [],
            "base": [amounts[0], amounts[1] - 1, *amounts[2:5]],
            "steps": [0, 1, 0, 0, 0],
            "output": {"wanted": 1, "minimum": 1, "floor": 1},
            "lease_ms": lease_ms,
            **more,
        }

    async def hold(self, path, nanos=1000, **more):
        request = self.call_request(path, (nanos, 50, 1, 10, 10), **more)
        await self.ledger.run(SCRIPTS["hold_call"], tag_of(path), **request)
        return request["id"]

    async def settle(self, root, id, charged, basis="usage"):
        entry = {"basis": basis, "charged": charged, "usage": {"input_tokens": charged[1]}}
        return await self.ledger.run(SCRIPTS["settle_call"], tag_of(root), id=id, entry=entry)

    async def call(self, path, nanos=1000, **more):
        id = await self.hold(path, nanos, **more)
        await self.settle(path, id, (nanos, 20, 1, 5, 5, 0))
        return id

    async def wait(self, root, seconds):
        await self.store.advance(seconds)
        while (await self.ledger.run(SCRIPTS["tick"], tag_of(root)))["more"]:
            pass

    async def problems(self, top=None):
        return (await audit(self.ledger, top)).problems

    def archived(self):
        return read_archive(self.archiver.folder)


def read_archive(folder):
    files = sorted(folder.glob("*/*.jsonl.gz"), key=lambda path: path.stat().st_mtime_ns)
    return [json.loads(line) for path in files for line in gzip.decompress(path.read_bytes()).splitlines()]


@contextlib.asynccontextmanager
async def open_books(url, folder, *, store_class=StoppedStore, start=START):
    """Under a fresh prefix, and set to archive all that it can."""
    store = store_class(url, f"p{secrets.token_hex(4)}")
    await store.open()
    try:
        await store.advance(to_ms(start) / 1000)
        yield Books(Ledger(store, Settings(data_dir=folder, journal_keep_entries=0, closed_keep_days=0)))
    finally:
        await store.close()


def dump(client, prefix):
    """All that the store has under a prefix, but for what belongs to work in progress."""
    readers = {
        b"hash": client.hgetall,
        b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
        b"string": lambda key: (client.get(key), client.pexpiretime(key)),
        b"list": lambda key: client.lrange(key, 0, -1),
    }
    return {
        key.decode().removeprefix(prefix): readers[client.type(key)](key)
        for key in client.scan_iter(f"{prefix}:*", 10_000)
        if not key.endswith((b":clock", b":restoring"))
    }
