"""`farebox backup` and `farebox restore`."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from gateway.cli import text
from gateway.cli.failures import Exit, Failure
from gateway.cli.files import whole_file
from gateway.cli.options import examples, with_server
from gateway.cli.output import console, print_json, say
from gateway.cli.server import Server

CHUNK_BYTES = 256 * 1024
# More than the first line or the last can have.
_EDGE_BYTES = 1024 * 1024


def _progress() -> Progress:
    out = console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(*columns, console=out, transient=True, disable=not out.is_terminal)


def _field(line: bytes, name: str) -> Any:
    try:
        return json.loads(line)[name]
    except (ValueError, LookupError, TypeError):
        return None


class _Tally:
    """Follows a backup as it arrives, to show progress and to know that it is whole."""

    def __init__(self) -> None:
        self._gzip = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        self._head = self._tail = b""
        self.lines = 0
        self.estimate: int | None = None

    def add(self, chunk: bytes) -> None:
        lines = self._gzip.decompress(chunk)
        if not self.lines:
            self._head += lines[: _EDGE_BYTES - len(self._head)]
            self.estimate = _field(self._head.partition(b"\n")[0], "estimated_records")
        self._tail = (self._tail + lines)[-_EDGE_BYTES:]
        self.lines += lines.count(b"\n")

    def records(self) -> int | None:
        """None unless the file has its proper end."""
        last = self._tail.rstrip().rpartition(b"\n")[2]
        return _field(last, "records") if self._gzip.eof and _field(last, "end") else None


@click.command(epilog=examples("farebox backup farebox-2027-03-31.jsonl.gz"))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite FILE, once the new backup is whole.")
@with_server
def backup(server: Server, file: Path, replace: bool, as_json: bool) -> None:
    """Save the whole ledger to a file. It is safe under traffic."""
    if str(file) == "-" or (file.exists() and not file.is_file()):
        raise Failure("A backup goes to a regular file, where it can be checked first.", Exit.BAD_INPUT)
    if os.path.lexists(file) and not replace:
        raise Failure(f"{file} exists already. Choose another name, or pass --replace.")
    tally, broken = _Tally(), Failure("The backup arrived incomplete, and was not saved. Try again.")
    with whole_file(file, replace=replace) as out, _progress() as progress:
        bar = progress.add_task("Backing up", total=None)
        with server.stream("GET", "/api/backup") as response:
            for chunk in response.iter_bytes():
                out.write(chunk)
                try:
                    tally.add(chunk)
                except zlib.error:
                    raise broken from None
                progress.update(bar, completed=tally.lines, total=max(tally.estimate or 0, tally.lines + 1))
        if (records := tally.records()) is None:
            raise broken
        size = out.tell()
    if as_json:
        print_json({"file": str(file), "records": records, "bytes": size})
    else:
        say(f"Saved {text.counted(records, 'records')} to {file} ({text.counted(size, 'bytes')}).")


@click.command(epilog=examples("farebox restore farebox-2027-03-31.jsonl.gz"))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite trees that exist, and lose what they did since.")
@with_server
def restore(server: Server, file: Path, replace: bool, as_json: bool) -> None:
    """Load a backup into the server's store."""
    if not file.is_file():
        raise Failure(f"There is no file {file}.", Exit.BAD_INPUT)
    # A server that refuses a large upload early may break the connection before its reason is read.
    if server.get("/api/me")["role"] != "admin":
        raise Failure("Only the admin token may restore a backup.", Exit.NOT_ALLOWED)
    size = file.stat().st_size
    with file.open("rb") as source, _progress() as progress:

        def chunks() -> Iterator[bytes]:
            bar = progress.add_task("Sending", total=size)
            while chunk := source.read(CHUNK_BYTES):
                yield chunk
                progress.advance(bar, len(chunk))
            progress.add_task("Restoring", total=None)

        headers = {"Content-Type": "application/gzip", "Content-Length": str(size)}
        options = {"params": {"replace": replace}, "headers": headers, "content": chunks()}
        with server.stream("POST", "/api/restore", **options) as response:
            done = json.loads(response.read())
    if as_json:
        print_json(done)
    else:
        restored = f"{text.counted(done['records'], 'records')} in {text.counted(done['trees'], 'trees')}"
        say(f"Restored {restored}. Check them with: farebox audit")
