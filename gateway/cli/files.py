"""Writes a file whole or not at all."""

import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gateway.cli.failures import Failure


@contextlib.contextmanager
def whole_file(path: Path, *, replace: bool, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """The file takes its name only after the block has ended well and its bytes are on disk."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix=".farebox-partial-", dir=path.parent) as folder:
            partial = Path(folder, "partial")
            with partial.open("wb") as file:
                partial.chmod(mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if not replace and os.path.lexists(path):
                raise Failure(f"{path} has appeared in the meantime, and is left as it is.")
            partial.replace(path)
        directory = os.open(path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)
    except OSError as error:
        raise Failure(f"Can't write {path}: {error.strerror}.") from None
    finally:
        signal.signal(signal.SIGTERM, before)
