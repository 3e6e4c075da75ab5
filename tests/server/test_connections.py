"""Clients that are slow or wrong below the level of a request."""

import contextlib
import json
import socket
import time

import pytest

from tests.support.provider import completion, usage
from tests.support.servers import eventually
from tests.support.traffic import metric

SECRET = b"sk-fb-do-not-repeat-me"


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=60)


def read_to_end(connection):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while data := connection.recv(1 << 20):
            received += data
    return bytes(received)


def ask_for_a_large_answer(server, provider):
    """The connection, on which more is waiting than the system's buffers take."""
    provider.answer(completion("x" * 30_000_000, usage=usage(1, 1)))
    body = json.dumps({"model": "sim/m", "messages": [{"role": "user", "content": "hello"}]})
    connection = connect(server)
    connection.sendall(
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nx-api-key: {server.admin.open('acme').secret}\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def test_slow_headers_are_cut_off_and_idle_connections_and_long_calls_are_not(start_farebox, provider, held):
    server = start_farebox(provider.config(), FAREBOX_CLIENT_TIMEOUT_SECONDS=1)
    request = b"GET /healthz HTTP/1.1\r\nHost: h\r\n\r\n"
    long_call = held.start(server.admin.open("acme"))
    with connect(server) as idle, connect(server) as silent, connect(server) as dripping:
        for connection in (idle, dripping):
            connection.sendall(request)
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        dripping.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: ")
        with pytest.raises(ConnectionError):
            for _ in range(600):
                dripping.sendall(b"x")
                time.sleep(0.05)
        assert read_to_end(silent) == b""
        idle.sendall(request)
        assert idle.recv(4096).startswith(b"HTTP/1.1 200")
    held.release()
    assert long_call.result().status_code == 200
    assert metric(server, "farebox_dropped_connections_total") == 2


def test_an_answer_that_nobody_reads_is_dropped(start_farebox, provider):
    server = start_farebox(provider.config(), FAREBOX_CLIENT_TIMEOUT_SECONDS=1)
    with ask_for_a_large_answer(server, provider) as connection:
        eventually(lambda: metric(server, "farebox_dropped_connections_total"))
        assert len(read_to_end(connection)) < 30_000_000


def test_stopping_waits_for_an_answer_that_is_still_being_read(start_farebox, provider):
    server = start_farebox(provider.config())
    with ask_for_a_large_answer(server, provider) as connection:
        server.process.terminate()
        time.sleep(3)
        assert json.loads(read_to_end(connection).partition(b"\r\n\r\n")[2])["usage"]
    assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    "raw",
    [
        b"GET / HTTP/1.1\r\nHost: h\r\nAuthorization Bearer " + SECRET + b"\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer " + SECRET + b"\x00\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer " + SECRET + b"x" * 9000 + b"\r\n\r\n",
        b"GET /?key=" + SECRET + b" HTTP/9.x\r\n\r\n",
        SECRET + b" / HTTP/1.1\r\n\r\n",
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Length: " + SECRET + b"\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: h\r\n" + (b"X-Key: " + SECRET + b"\r\n") * 200 + b"\r\n",
    ],
    ids=["no colon", "nul", "long header", "version", "method", "length", "many headers"],
)
def test_malformed_http_is_refused_without_being_repeated(farebox, raw):
    with connect(farebox) as connection:
        connection.sendall(raw)
        answer = read_to_end(connection)
    assert json.loads(answer.partition(b"\r\n\r\n")[2])["error"]["code"] == "invalid_request"
    assert SECRET not in answer + farebox.log_text.encode()


def test_a_request_id_comes_back_even_on_a_refusal(farebox):
    response = farebox.http.get(farebox.url + "/api/me", headers={"X-Request-Id": "trace-1"})
    assert (response.status_code, response.headers["x-request-id"]) == (401, "trace-1")
