"""The archive's files: each is one writer's lines about one tree, as a run of gzip members."""

import gzip
import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

# A writer starts a new file each UTC day, and at this size.
FILE_BYTES_MAX = 256 * 1024 * 1024


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


class ArchiveFiles:
    """Blocks, so it runs in a thread."""

    def __init__(self) -> None:
        # By folder: the file being written, and its size after the last whole append.
        self._current: dict[Path, tuple[Path, int]] = {}

    def _file_in(self, folder: Path) -> tuple[Path, int]:
        now = datetime.now(UTC)
        if folder in self._current:
            path, size = self._current[folder]
            # Never after a torn member, which would hide what follows, nor where a file was taken away.
            is_as_left = path.exists() and path.stat().st_size == size
            if is_as_left and size < FILE_BYTES_MAX and path.name.startswith(f"{now:%Y-%m-%d}"):
                return path, size
        _make_folder(folder)
        return folder / f"{now:%Y-%m-%dT%H%M%S}Z-{secrets.token_hex(4)}.jsonl.gz", 0

    def append(self, folder: Path, lines: bytes) -> Path:
        """Returns when the lines are on disk. After a failure the file is as it was."""
        member = gzip.compress(lines, compresslevel=1)
        path, size = self._current[folder] = self._file_in(folder)
        try:
            with path.open("ab") as file:
                file.write(member)
                file.flush()
                os.fsync(file.fileno())
            if not size:
                _sync_folder(folder)
        except OSError:
            if size:
                os.truncate(path, size)
            else:
                path.unlink(missing_ok=True)
            raise
        self._current[folder] = path, size + len(member)
        return path
