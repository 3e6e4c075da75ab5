"""The private store: odd directories, a log cut short, and a full disk."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess

import pytest

from tests.support.servers import eventually
from tests.support.traffic import assert_books_match, spent_when_settled


@pytest.fixture
def start_private(start_farebox, provider):
    return lambda **options: start_farebox(provider.config(), FAREBOX_REDIS_URL=None, **options)


def test_a_long_path_with_spaces(start_private, tmp_path, provider):
    server = start_private(folder=tmp_path / "Application Support" / ("für 100% ?#" * 12))
    key = server.admin.open("acme")
    assert key.chat().status_code == 200
    server.kill()
    server.start()
    assert_books_match(provider, key)
    assert (server.data_dir / "store" / "store.sock").stat().st_mode & 0o777 == 0o600


def test_a_log_cut_short_keeps_every_acknowledged_write(start_private, provider):
    server = start_private()
    key = server.admin.open("acme")
    for torn in (b"*4\r\n$4\r\nHSET\r\n$40\r\nfare", b"*1\r\n$5\r\nMULTI\r\n*1\r\n$8\r\nFLUSHALL\r\n"):
        assert key.chat().status_code == 200
        server.kill()
        os.kill(server.store_pid, signal.SIGKILL)
        with next((server.data_dir / "store" / "appendonlydir").glob("*.incr.aof")).open("ab") as log:
            log.write(torn)
        server.start()
        assert_books_match(provider, key)


def test_a_log_that_is_damaged_is_reported_and_kept(start_private):
    server = start_private()
    server.admin.open("acme")
    server.stop()
    log = next((server.data_dir / "store" / "appendonlydir").glob("*.incr.aof"))
    damaged = b"garbage" + log.read_bytes()
    log.write_bytes(damaged)
    with pytest.raises(AssertionError, match=r"(?s)private store .* stopped at once.*check-aof"):
        server.start()
    assert log.read_bytes() == damaged


def assert_refuses_until_there_is_room(key, provider, make_room):
    eventually(lambda: key.chat().status_code == 503, 120)
    forwarded = provider.calls
    assert key.chat().status_code == 503
    assert provider.calls == forwarded
    make_room()
    eventually(lambda: key.chat().status_code == 200)
    assert spent_when_settled(key) == provider.bill_nanos
    assert_books_match(provider, key)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here; the test with a file-size limit stands in")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_that_holds_the_logs_too(small_disk, start_private, provider):
    key = start_private(folder=small_disk).admin.open("acme")
    filler = small_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(3_000_000))
    assert_refuses_until_there_is_room(key, provider, filler.unlink)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_files_that_may_not_grow(start_private, provider):
    server = start_private()
    key = server.admin.open("acme")

    def limit_files(size):
        # The gateway's limit passes to each store that it starts.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(server.store_pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(100)
    assert_refuses_until_there_is_room(key, provider, lambda: limit_files(resource.RLIM_INFINITY))
