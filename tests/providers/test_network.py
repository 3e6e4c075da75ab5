"""What the client for providers promises, against servers on loopback that answer byte by byte as told."""

import asyncio
import base64
import contextlib
import gzip
import re
import ssl

import pytest
import trustme
from multidict import CIMultiDict

from gateway.providers import pool
from gateway.providers.connection import OVERHEAD_BYTES_MAX, UNREAD_BYTES_MAX
from gateway.providers.network import Address, Broken, Network, NotSent, Outgoing

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


async def read_request(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"Content-Length: (\d+)", head)
    return head + await reader.readexactly(int(length[1]) if length else 0)


class Rig:
    def __init__(self, stack):
        self.network, self.requests, self.writers, self._stack = Network(), [], [], stack
        stack.push_async_callback(self.network.close)

    async def listen(self, serve, tls=None):
        async def accept(reader, writer):
            self.writers.append(writer)
            with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
                await serve(reader, writer)

        server = await asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls)
        self._stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def answering(self, *pieces, closes=False, tls=None):
        async def serve(reader, writer):
            while True:
                self.requests.append(await read_request(reader))
                for piece in pieces:
                    writer.write(piece)
                    await writer.drain()
                    await asyncio.sleep(0)
                if closes:
                    return

        return f"http{'s' if tls else ''}://{await self.listen(serve, tls)}/v1"

    def send(self, url, trust=None, headers=(), **more):
        request = Outgoing("", "m", b"{}", CIMultiDict(headers), **more)
        return self.network.send(Address(url, trust, may_use_proxy=True), request)

    async def fetch(self, url, **options):
        self.pieces = []
        async with await self.send(url, **options) as answer:
            while piece := await answer.read():
                self.pieces.append(piece)
        return b"".join(self.pieces)


@pytest.fixture
async def rig(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(stack)


@pytest.fixture(scope="module")
def tls():
    """A server's context, and a client's that trusts it."""
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trust)
    return server, trust


def zipped(packed):
    return OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(packed), packed)


ANSWERS = {
    "a length": (HELLO, 1),
    "chunks and a trailer": (CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nLate: 1\r\n\r\n", 1),
    "an interim answer": (b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + HELLO, 1),
    "gzip in two parts": (zipped(gzip.compress(b"he") + gzip.compress(b"llo")), 1),
    "bare line feeds": (b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello", 1),
    "connection: close": (HELLO.replace(OK, OK + b"Connection: close\r\n"), 2),
    "no length": (OK + b"\r\nhello", 2),
}


@pytest.mark.parametrize("step", [1, 1_000], ids=["byte by byte", "at once"])
@pytest.mark.parametrize("name", ANSWERS)
async def test_every_framing_is_read_and_its_connection_kept_if_it_may_be(rig, name, step):
    answer, connections = ANSWERS[name]
    pieces = [answer[at : at + step] for at in range(0, len(answer), step)]
    url = await rig.answering(*pieces, closes=name == "no length")
    assert [await rig.fetch(url), await rig.fetch(url), len(rig.writers)] == [b"hello", b"hello", connections]


async def test_a_request_is_written_whole_and_a_redirect_is_not_followed(rig):
    url = await rig.answering(b"HTTP/1.1 307 Moved\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n")
    async with await rig.send(url, headers={"user-agent": "sdk"}, query={"a": "b c"}) as answer:
        assert (answer.status, answer.headers["location"]) == (307, "/other")
    assert rig.requests == [
        b"POST /v1?a=b+c HTTP/1.1\r\nHost: %s\r\nAccept: */*\r\nAccept-Encoding: gzip\r\n"
        b"user-agent: sdk\r\nContent-Length: 2\r\n\r\n{}" % url.split("/")[2].encode()
    ]


async def test_a_line_break_in_a_header_is_never_sent(rig):
    with pytest.raises(NotSent):
        await rig.send(await rig.answering(HELLO), headers={"a": "b\r\nc: d"})
    assert not rig.writers


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        (b"", b""),
        (OK, b""),
        (b"SSH-2.0\r\n", b""),
        (HELLO[:-1], b"hell"),
        (CHUNKED + b"2\r\nhe\r\n", b"he"),
        (CHUNKED + b"2\r\nhe\r\nnonsense\r\n", b"he"),
        (zipped(b"not gzip"), b""),
    ],
)
async def test_an_answer_that_is_cut_or_garbled_is_broken_after_what_did_come(rig, answer, kept):
    with pytest.raises(Broken):
        await rig.fetch(await rig.answering(answer, closes=True))
    assert (b"".join(rig.pieces), len(rig.requests)) == (kept, 1)


@pytest.mark.parametrize("start", [OK, CHUNKED + b"0\r\n"], ids=["header", "trailer"])
async def test_an_endless_header_is_given_up(rig, start):
    with pytest.raises(Broken):
        await rig.fetch(await rig.answering(start + b"a: ", b"b" * 3 * OVERHEAD_BYTES_MAX))


@pytest.mark.parametrize("pieces", [(HELLO + HELLO.replace(b"hello", b"stale"),), (HELLO, b"stale")])
async def test_what_follows_an_answer_never_reaches_the_next_call(rig, pieces):
    url = await rig.answering(*pieces)
    assert await rig.fetch(url) == b"hello"
    await rig.writers[0].wait_closed()
    assert await rig.fetch(url) == b"hello"


async def test_a_connection_is_closed_when_its_call_is_given_up_before_or_during_the_answer(rig):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2):
            await rig.send(await rig.answering())
    async with await rig.send(await rig.answering(CHUNKED)) as answer:
        assert await answer.read_within(0.01) == b""
    async with asyncio.timeout(10):
        for writer in rig.writers:
            await writer.wait_closed()


async def test_an_idle_connection_is_let_go(rig, monkeypatch):
    monkeypatch.setattr(pool, "KEEP_ALIVE_SECONDS", 0.05)
    assert await rig.fetch(await rig.answering(HELLO)) == b"hello"
    await asyncio.wait_for(rig.writers[0].wait_closed(), 10)


@pytest.mark.parametrize("is_tls", [False, True])
async def test_an_unread_answer_holds_the_provider_back(rig, tls, is_tls):
    size = 32_000_000
    head = OK + b"Content-Length: %d\r\n\r\n" % size
    url = await rig.answering(head, *[bytes(size // 32)] * 32, closes=True, tls=tls[0] if is_tls else None)
    async with await rig.send(url, tls[1]) as answer:
        await asyncio.sleep(0.3)
        assert not rig.writers[0].is_closing()
        sizes = []
        while piece := await answer.read():
            sizes.append(len(piece))
    assert (sum(sizes), max(sizes) < 1_000_000) == (size, True)


@pytest.mark.parametrize("size", [100 * UNREAD_BYTES_MAX, 100 * UNREAD_BYTES_MAX + 1])
async def test_a_compressed_answer_is_inflated_in_pieces(rig, size):
    assert await rig.fetch(await rig.answering(zipped(gzip.compress(bytes(size))))) == bytes(size)
    assert max(map(len, rig.pieces)) == UNREAD_BYTES_MAX


class Upload:
    content_type = "audio/wav"

    def __init__(self, size, then=None):
        self.size, self.taken, self._then = size, 0, then

    async def chunks(self):
        while self.taken < self.size:
            self.taken += 50_000
            yield bytes(50_000)
            await asyncio.sleep(0)
        if self._then:
            await self._then()


@pytest.mark.parametrize("refusal", [b"", b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"])
async def test_an_upload_waits_for_the_provider_and_stops_when_it_refuses_or_leaves(rig, refusal):
    async def serve(reader, writer):
        await asyncio.sleep(0.2)
        writer.write(refusal)
        await asyncio.sleep(0.2)

    upload, url = Upload(10**9), f"http://{await rig.listen(serve)}"
    if refusal:
        async with await rig.send(url, streamed=upload) as answer:
            assert answer.status == 413
    else:
        with pytest.raises(NotSent):
            await rig.send(url, streamed=upload)
    assert upload.taken < 32_000_000


async def test_an_upload_that_was_read_to_its_end_counts_as_sent(rig):
    async def linger():
        while not rig.requests:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)

    with pytest.raises(Broken):
        await rig.send(await rig.answering(closes=True), streamed=Upload(200_000, linger))


async def test_a_private_authority_is_trusted_only_where_it_is_named(rig, tls):
    url = await rig.answering(HELLO, tls=tls[0])
    assert await rig.fetch(url, trust=tls[1]) == b"hello"
    with pytest.raises(NotSent, match="Certificate"):
        await rig.fetch(url)
    assert len(rig.requests) == 1


LOGIN = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(b"me:p@ss")


async def test_a_proxy_is_given_a_plain_request_whole(rig, monkeypatch):
    direct, proxy = await rig.answering(), await rig.answering(HELLO)
    monkeypatch.setenv("http_proxy", proxy.replace("//", "//me:p%40ss@").removesuffix("/v1"))
    assert [await rig.fetch(direct), await rig.fetch(direct), len(rig.writers)] == [b"hello", b"hello", 1]
    assert all(each.startswith(f"POST {direct} ".encode()) and LOGIN in each for each in rig.requests)


@pytest.mark.parametrize("allows", [True, False])
async def test_a_proxy_tunnels_tls_and_alone_sees_its_login(rig, tls, monkeypatch, allows):
    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65_536):
                writer.write(data)

    async def tunnel(reader, writer):
        if LOGIN not in await read_request(reader) or not allows:
            return writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection(*url.split("/")[2].split(":"))
        writer.write(OK + b"\r\n")
        return await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    url = await rig.answering(HELLO, tls=tls[0])
    monkeypatch.setenv("https_proxy", f"me:p%40ss@{await rig.listen(tunnel)}")
    if allows:
        assert [await rig.fetch(url, trust=tls[1]) for _ in range(2)] == [b"hello"] * 2
        assert len(rig.writers) == 2
        assert all(each.startswith(b"POST /v1 ") and b"Proxy" not in each for each in rig.requests)
    else:
        with pytest.raises(NotSent):
            await rig.fetch(url, trust=tls[1])
