"""Finds the server program for the private store, installing conda-forge's Valkey if there is none."""

import asyncio
import shutil
import sys
from pathlib import Path

import platformdirs

from gateway.store.servers import StoreUnusable

PACKAGE = "valkey-server"


async def find_server_program() -> Path:
    if on_path := shutil.which("valkey-server") or shutil.which("redis-server"):
        return Path(on_path)
    cache = platformdirs.user_cache_path("farebox")
    program, finished = cache / "valkey" / "bin" / PACKAGE, cache / "valkey" / "installed"
    if not finished.exists():
        print(
            f"No valkey-server or redis-server is on PATH. Installing conda-forge's {PACKAGE} into {cache} …",
            file=sys.stderr,
            flush=True,
        )
        await _install(cache)
        finished.touch()
    return program


async def _install(cache: Path) -> None:
    # Imported only here: most starts don't need it, and it is large.
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"],
            [PACKAGE],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=await asyncio.to_thread(rattler.VirtualPackage.detect),
        )
        await rattler.install(records, cache / "valkey", cache_dir=cache / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        raise StoreUnusable(
            f"Could not install {PACKAGE} from conda-forge: {error}\n"
            "Install Valkey or Redis 7 (apt install redis-server, brew install valkey), "
            "or set FAREBOX_REDIS_URL."
        ) from error
