"""Reloading, stopping, and workers that die."""

import os
import signal
import socket

import httpx2
import pytest

from tests.support.servers import eventually
from tests.support.traffic import assert_books_match, spent_when_settled

CLOSE = {"Connection": "close"}
both = pytest.mark.parametrize("workers", [1, 2])


def worker_pids(server):
    return [line["pid"] for line in server.logged("worker_started")]


def reload(server, config, event, count):
    before = len(server.logged(event))
    server.config.write_text(config)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(server.logged(event)) == before + count)


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2]))) == 0


@both
def test_sighup_takes_a_good_config_and_survives_a_bad_one(start_farebox, provider, workers):
    server = start_farebox(provider.config(), "--workers", workers)
    key = server.admin.open("acme")
    assert key.chat(model="added/m").status_code == 404
    good = provider.config() + provider.config("added")
    reload(server, "max_waiting_calls = 5\n" + good, "reloaded", workers)
    assert server.logged("restart_needed")[0]["settings"] == ["max_waiting_calls"]
    unsigned_webhook = '[[webhooks]]\nurl = "http://127.0.0.1/"\nsecret_env = "NOT_SET_ANYWHERE"'
    for bad in ("not toml", "time_zone = 1", unsigned_webhook, ""):
        reload(server, bad, "reload_failed", 1)
    assert "Did you mean timezone" in server.logged("reload_failed")[1]["cause"]
    assert "names no provider" in server.logged("reload_failed")[3]["cause"]
    assert {key.chat(model="added/m", headers=CLOSE).status_code for _ in range(10)} == {200}


def test_dead_workers_are_replaced_and_a_reload_reaches_those_still_starting(start_farebox, provider):
    server = start_farebox(provider.config(), "--workers", 2)
    key = server.admin.open("acme")
    for pid in worker_pids(server):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(worker_pids(server)) == 4)
    reload(server, provider.config("added"), "reloaded", 2)
    assert {key.chat(model="added/m", headers=CLOSE).status_code for _ in range(10)} == {200}
    assert len(server.logged("worker_stopped")) == 2


@both
def test_stopping_finishes_the_calls_in_flight(start_farebox, provider, held, workers):
    server = start_farebox(provider.config(), "--workers", workers, FAREBOX_REDIS_URL=None)
    key = server.admin.open("acme")
    plain, streamed = held.start(key), held.start(key, stream=True)
    # As a service manager does it: every process of the gateway at once.
    for pid in [server.process.pid, *worker_pids(server)]:
        os.kill(pid, signal.SIGTERM)
    eventually(lambda: not is_listening(server))
    held.release()
    assert plain.result().json()["usage"]
    assert streamed.result().text.endswith("data: [DONE]\n\n")
    assert {answer.result().headers["Connection"] for answer in (plain, streamed)} == {"close"}
    assert server.process.wait(60) == 0
    server.start()
    assert_books_match(provider, key)


def test_during_the_delay_it_is_not_ready_and_still_serves(start_farebox, provider):
    server = start_farebox(provider.config(), FAREBOX_SHUTDOWN_DELAY_SECONDS=600)
    key = server.admin.open("acme")
    server.process.terminate()
    eventually(lambda: server.http.get(server.url + "/readyz").status_code == 503)
    assert server.http.get(server.url + "/healthz").status_code == 200
    assert key.chat().status_code == 200


@both
def test_a_second_signal_cuts_calls_off_and_charges_them(start_farebox, provider, held, workers):
    server = start_farebox(provider.config(), "--workers", workers)
    key = server.admin.open("acme")
    answer = held.start(key)
    server.process.send_signal(signal.SIGINT)
    eventually(lambda: len(server.logged("stopping")) == workers)
    assert server.stop() == 0
    with pytest.raises(httpx2.TransportError):
        answer.result()
    held.release()
    server.start()
    assert spent_when_settled(key) >= provider.bill_nanos > 0


def test_the_grace_period_bounds_the_wait(start_farebox, provider, held):
    server = start_farebox(provider.config(), FAREBOX_SHUTDOWN_GRACE_SECONDS=0.2)
    answer = held.start(server.admin.open("acme"))
    assert server.stop() == 0
    with pytest.raises(httpx2.TransportError):
        answer.result()
