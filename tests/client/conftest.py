"""Clients of the shared gateway, and a relay in front of it that can lose its answers."""

import http.server
import threading

import pytest

from gateway.client import Farebox


@pytest.fixture
def agent(admin, root):
    return admin.open(f"{root}/agent")


@pytest.fixture
def client(farebox, agent):
    with Farebox(farebox.url, agent.secret) as connected:
        yield connected


class Relay(http.server.ThreadingHTTPServer):
    """Passes every request on. `lose` has "METHOD /prefix" for each answer to drop."""

    def __init__(self, farebox):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.farebox, self.url = farebox, f"http://127.0.0.1:{self.server_port}"
        self.lose, self.seen = [], []


class _Relaying(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body, relay = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        line = f"{self.command} {self.path}"
        relay.seen.append(line)
        answer = relay.farebox.http.request(
            self.command, relay.farebox.url + self.path, content=body, headers=dict(self.headers)
        )
        if relay.lose and line.startswith(relay.lose[0]):
            relay.lose.pop(0)
            return
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PUT = do_DELETE = relay


@pytest.fixture
def relay(farebox):
    with Relay(farebox) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
        assert server.lose == []
