"""What the demo's agents share: a key, and a chat call in OpenAI's wire format."""

from collections.abc import Mapping
from typing import Any

from gateway.cli.server import Server

_CONTEXT = "FAILED tests/test_login.py::test_redirect - TimeoutError: waiting for /home. "
# The simulated provider bills a token for every four bytes.
_BYTES_PER_TOKEN = 4


def agent_of(admin: Server, path: str, name: str, role: str = "agent") -> Server:
    return Server(admin.url, admin.post("/api/keys", account=path, name=name, role=role)["key"], "the demo")


def chat(agent: Server, size: str, tokens: int, headers: Mapping[str, str] | None = None) -> Any:
    """Sends a prompt of about this many tokens to the simulated model of this size."""
    prompt = _CONTEXT * max(1, tokens * _BYTES_PER_TOKEN // len(_CONTEXT))
    body = {"model": f"demo-{size}", "messages": [{"role": "user", "content": prompt}], "max_tokens": 64}
    return agent.request("POST", "/v1/chat/completions", json=body, headers=headers)
