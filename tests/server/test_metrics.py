"""/metrics: the sum over workers, with bounded labels and nothing about accounts."""

import os
import signal

import pytest

from gateway import metrics
from tests.support.servers import eventually
from tests.support.traffic import metric, samples


def test_the_figures_are_the_sum_over_workers_living_and_dead(start_farebox, provider, held):
    server = start_farebox(provider.config(), "--workers", 2)
    # No connection is kept, so any worker that runs may take the next request.
    server.http.headers["Connection"] = "close"
    key = server.admin.open("acme/secret-project", caps={"calls": 7})
    pids = [line["pid"] for line in server.logged("worker_started")]
    task = {"X-Farebox-Task": "secret-task"}
    # A stopped worker accepts nothing, so each serves three calls.
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        try:
            assert [key.chat(headers=task).status_code for _ in range(3)] == [200] * 3
        finally:
            os.kill(pid, signal.SIGCONT)
    last = held.start(key)
    eventually(lambda: metric(server, "farebox_open_holds") == 1)
    assert metric(server, "farebox_held_credits") > 0
    held.release()
    assert (last.result().status_code, key.chat().status_code) == (200, 402)
    eventually(lambda: metric(server, "farebox_open_holds") == 0)

    os.kill(pids[0], signal.SIGKILL)
    eventually(lambda: server.logged("worker_stopped"))
    assert metric(server, "farebox_calls_total", provider="sim", model="m", basis="usage") == 7
    assert metric(server, "farebox_tokens_total") == provider.bill_tokens
    assert metric(server, "farebox_spend_credits_total") == pytest.approx(provider.bill_nanos / 1e9)
    assert metric(server, "farebox_refusals_total", code="budget_exceeded") == 1
    assert (
        metric(server, "farebox_overhead_seconds_count")
        == metric(server, "farebox_provider_seconds_count")
        == 7
    )
    text = str(samples(server))
    assert [word for word in ("acme", "secret", key.id, key.secret) if word in text] == []


def test_a_token_can_guard_them(start_farebox):
    server = start_farebox(FAREBOX_METRICS_TOKEN="for-prometheus")
    for token, status in [(None, 401), ("something-else", 401), ("for-prometheus", 200)]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        assert server.http.get(server.url + "/metrics", headers=headers).status_code == status


def test_callers_cannot_multiply_the_series(monkeypatch):
    monkeypatch.setattr(metrics, "_routes", set())
    metrics.count_call("bounded", "never served", "released", 0, 0, 0.1)
    metrics.count_call("bounded", "long" * 100, "usage", 1, 1, 0.1)
    for number in range(3 * metrics.ROUTES_MAX):
        metrics.count_call("bounded", f"model-{number}", "usage", 1, 1, 0.1)
    text = metrics.render().decode()
    lines = [
        line for line in text.splitlines() if line.startswith("farebox_tokens_total") and "bounded" in line
    ]
    assert len(lines) == metrics.ROUTES_MAX
    assert sum(float(line.split()[-1]) for line in lines) == 3 * metrics.ROUTES_MAX + 1
    assert "never served" not in text
    assert "longlong" not in text
