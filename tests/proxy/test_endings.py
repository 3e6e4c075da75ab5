"""Every way in which a call can end, and what each is charged."""

import asyncio
import gzip
import json
import os
import signal
import threading

import openai
import pytest
from aiohttp import web

from tests.support.provider import DONE, SECRET, SSE, completion, delta, event, usage
from tests.support.servers import eventually, free_port, nanos

HELLO = [{"role": "user", "content": "hello"}]
STREAMED = {"model": "sim/m", "messages": HELLO, "stream": True}
TEXT, FINISH, USAGE = delta("Hello there"), delta(finish="stop"), event(choices=[], usage=usage(10, 5))
COST = 10 * 1000 + 5 * 2000


def sdk(key, **options):
    return openai.OpenAI(base_url=f"{key.server.url}/v1", api_key=key.secret, **options)


def last_call(key):
    return key.get("/api/journal", kind="call,correction", limit=1)["data"][0]


@pytest.mark.parametrize(
    "chunks",
    [
        [TEXT, FINISH, USAGE],
        [TEXT, delta(finish="stop", usage=usage(10, 5))],
        [TEXT, FINISH, delta(usage=usage(10, 5))],
        [
            delta("Hello", usage=usage(10, 2)),
            delta(" there", usage=usage(10, 4)),
            delta(finish="stop", usage=usage(10, 5)),
        ],
        [b": comment\r\n\r\n", *(chunk.replace(b"\n", b"\r\n") for chunk in (TEXT, FINISH, USAGE))],
        [*(bytes([byte]) for byte in FINISH[:40]), FINISH[40:] + USAGE],
    ],
    ids=[
        "after the finish",
        "on it",
        "beside an empty delta",
        "running totals",
        "CRLF and a comment",
        "cut up",
    ],
)
def test_usage_is_charged_wherever_it_comes(key, provider, chunks):
    provider.stream(*chunks, DONE)
    response = key.chat(stream=True, stream_options={"include_usage": True})
    assert response.content == b"".join([*chunks, DONE])
    # No waiting: the call is settled before its last byte.
    assert (nanos(key.call_of(response)["charged"]["credits"]), key.account()["held"]["credits"]) == (
        COST,
        "0",
    )


@pytest.mark.parametrize("asked", [None, False, True])
def test_only_the_client_that_asked_gets_the_usage_chunk(key, provider, settled, asked):
    response = key.chat(
        stream=True, **({} if asked is None else {"stream_options": {"include_usage": asked}})
    )
    assert ('"choices": []' in response.text) == bool(asked)
    assert settled(key) == provider.bill_nanos


def test_a_compressed_stream_with_an_event_of_megabytes(key, provider, settled):
    whole = delta("x" * 3_000_000) + FINISH + USAGE + DONE
    provider.answer(
        gzip.compress(whole), content_type="text/event-stream", headers={"Content-Encoding": "gzip"}
    )
    assert key.chat(stream=True, max_tokens=900_000, stream_options={"include_usage": True}).content == whole
    assert settled(key) == COST


def test_the_first_event_is_relayed_before_the_provider_sends_another(farebox, key, provider):
    seen_by_client = threading.Event()

    async def handler(request, seen):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        await response.write(TEXT)
        assert await asyncio.to_thread(seen_by_client.wait, 30)
        await response.write_eof(FINISH + USAGE + DONE)
        return response

    provider.script(handler)
    with farebox.http.stream(
        "POST", f"{farebox.url}/v1/chat/completions", json=STREAMED, headers=key.headers
    ) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == TEXT
        seen_by_client.set()
        assert b"".join(chunks) == FINISH + DONE


def test_a_client_that_leaves_is_charged_what_the_provider_bills(key, provider, settled):
    with sdk(key).chat.completions.create(
        **STREAMED, metadata={"tokens": "2000", "pace": "0.0001"}
    ) as stream:
        assert len([next(stream) for _ in range(3)]) == 3
    assert settled(key) == provider.bill_nanos > 2_000 * 2_000
    assert last_call(key)["basis"] == "usage"


def test_an_sdk_that_times_out_and_retries_pays_for_each_attempt(key, provider, settled):
    with pytest.raises(openai.APITimeoutError):
        sdk(key, timeout=0.3, max_retries=2).chat.completions.create(
            model="sim/m", messages=HELLO, metadata={"seconds": "1"}
        )
    eventually(lambda: provider.calls == 3)
    assert settled(key) == provider.bill_nanos


def test_a_provider_that_stops_when_closed_is_closed_and_estimated(start_farebox, provider, settled):
    key = start_farebox(provider.config(more='on_disconnect = "abort"')).admin.open("acme")
    with sdk(key).chat.completions.create(**STREAMED, metadata={"tokens": "60000", "pace": "0.01"}) as stream:
        next(stream)
    assert 0 < settled(key) < provider.bill_nanos / 2
    assert last_call(key)["basis"] == "estimate"


@pytest.mark.parametrize("status", [400, 404, 422, 429, 500, 503])
def test_a_providers_error_passes_through_and_costs_nothing(key, provider, settled, status):
    body = {"error": {"message": "no", "type": "x"}}
    provider.answer(body, status, headers={"Retry-After": "7"})
    response = key.chat()
    assert (response.status_code, response.json(), response.headers["Retry-After"]) == (status, body, "7")
    assert (settled(key), key.call_of(response)["basis"]) == (0, "released")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, {"message": f"Incorrect API key provided: {SECRET}"}),
        (402, {}),
        (403, {}),
        (429, {"code": "insufficient_quota"}),
    ],
)
def test_the_gateways_own_account_trouble_is_a_502(farebox, key, provider, settled, status, error):
    provider.answer({"error": error}, status)
    response = key.chat()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_account_error")
    assert settled(key) == 0


def test_no_secret_or_prompt_reaches_replies_logs_metrics_or_the_store(farebox, key, provider, redis_server):
    provider.answer({"error": {"message": f"bad header {SECRET}"}}, 400)
    provider.stream(TEXT, b"data: %s\n\n" % json.dumps({"error": {"message": SECRET}}).encode())
    mistyped = key.secret[:-1] + "x"
    replies = [key.chat("private words"), key.chat("private words", stream=True), key.chat("private words")]
    replies.append(key.chat(headers={"Authorization": f"Bearer {mistyped}"}))
    stored = b"".join(path.read_bytes() for path in redis_server.folder.rglob("*.aof")).decode("latin-1")
    assert key.path in stored
    places = [
        *(reply.text for reply in replies),
        farebox.log_text,
        key.request("GET", "/metrics").text,
        stored,
    ]
    for secret in (SECRET, key.secret[-40:-1], "private words"):
        assert [place for place in places if secret in place] == []


@pytest.mark.parametrize(("status", "charged"), [(200, True), (502, False), (302, False)])
def test_an_html_page_becomes_a_clean_error(key, provider, settled, status, charged):
    provider.answer(b"<html>Bad gateway</html>", status, "text/html", {"Location": "/elsewhere"})
    response = key.chat(max_tokens=100)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_error")
    assert (settled(key) > 0, len(provider.seen)) == (charged, 1)


def test_a_provider_that_cannot_be_reached_costs_nothing(start_farebox, provider, settled):
    key = start_farebox(provider.config().replace(str(provider.port), str(free_port()))).admin.open("acme")
    response = key.chat()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_unreachable")
    assert (settled(key), key.account()["spent"]["calls"]) == (0, 0)


@pytest.mark.parametrize(
    "reported", [None, usage(0, 0), usage(-5, -5), {"prompt_tokens": "many"}, "nonsense"]
)
def test_without_sound_usage_the_charge_is_an_estimate_within_the_hold(key, provider, reported):
    provider.answer(completion("Hello there", usage=reported))
    response = key.chat(max_tokens=100)
    call = key.call_of(response)
    assert (response.status_code, call["basis"]) == (200, "estimate")
    assert 0 < nanos(call["charged"]["credits"]) <= nanos(call["held"]["credits"])


@pytest.mark.parametrize(
    ("ending", "then_break"),
    [
        ([], True),
        ([], False),
        ([TEXT[:30]], True),
        ([b'data: {"error": {"message": "overloaded"}}\n\n'], False),
    ],
    ids=["connection closed", "ended early", "closed inside an event", "error event"],
)
def test_a_broken_stream_is_charged_and_the_client_sees_a_failure(key, provider, settled, ending, then_break):
    provider.stream(TEXT, *ending, then_break=then_break)
    received = []
    with pytest.raises(openai.APIError):
        for chunk in sdk(key).chat.completions.create(**STREAMED):
            received.append(chunk.choices[0].delta.content)
    assert received == ["Hello there"]
    assert settled(key) > 0


async def hang_up(request, seen):
    request.transport.abort()
    return web.Response()


def test_a_call_that_was_sent_and_never_answered_is_charged_its_hold_until_corrected(admin, key, provider):
    provider.script(hang_up)
    response = key.chat(max_tokens=1_000)
    call = key.call_of(response)
    assert (response.status_code, response.headers["x-should-retry"], call["basis"]) == (502, "false", "hold")
    assert call["charged"]["credits"] == call["held"]["credits"]
    admin.post(f"/api/calls/{call['id']}/correct", amounts={"credits": "0.0001"})
    assert key.account()["spent"]["credits"] == "0.0001"


@pytest.mark.parametrize("setting", ["FAREBOX_PROVIDER_TIMEOUT_SECONDS", "FAREBOX_PROVIDER_SILENCE_SECONDS"])
def test_a_time_out_is_charged_its_hold(start_farebox, provider, setting):
    key = start_farebox(provider.config(), **{setting: 0.3}).admin.open("acme")
    response = key.chat(metadata={"seconds": 20})
    call = key.call_of(response)
    assert (response.status_code, response.headers["x-should-retry"], call["basis"]) == (504, "false", "hold")
    assert call["charged"]["credits"] == call["held"]["credits"]


def test_a_reply_far_over_its_limit_is_charged_in_full_and_flagged(key, provider):
    provider.answer(completion(usage=usage(10, 50_000)))
    call = key.call_of(key.chat(max_tokens=10))
    assert (nanos(call["charged"]["credits"]), call["basis"], call["overrun"]) == (100_010_000, "usage", True)


def endless(first, piece):
    async def handler(request, seen):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        await response.write(first)
        for _ in range(100_000):
            await response.write(piece)
            await asyncio.sleep(0.0005)
        return response

    return handler


def test_a_stream_that_ignores_its_limit_is_cut_near_the_hold(key, provider, settled):
    provider.script(endless(TEXT, delta(" word")))
    with pytest.raises(openai.APIError, match="ignored the output limit"):
        list(sdk(key).chat.completions.create(**STREAMED, max_tokens=200))
    call = last_call(key)
    assert call["overrun"]
    assert nanos(call["held"]["credits"]) < settled(key) < 10 * nanos(call["held"]["credits"])


def test_a_line_that_never_ends_is_cut(key, provider, settled):
    provider.script(endless(b"data: ", b"x" * 1_000_000))
    with pytest.raises(openai.APIError, match="event of over"):
        list(sdk(key).chat.completions.create(**STREAMED))
    assert settled(key) > 0


def test_a_lease_is_renewed_while_its_call_runs(start_farebox, provider):
    key = start_farebox(provider.config(), FAREBOX_HOLD_LEASE_SECONDS=2).admin.open("acme")
    assert key.chat(metadata={"seconds": 3}).status_code == 200
    assert [entry["basis"] for entry in key.get("/api/journal", kind="call,correction")["data"]] == ["usage"]


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_dead_replicas_call_is_charged_its_hold_and_a_late_settlement_returns_the_excess(
    start_farebox, provider, settled, comes_back
):
    doomed, other = (start_farebox(provider.config(), FAREBOX_HOLD_LEASE_SECONDS=1) for _ in range(2))
    key = other.admin.open("acme")
    body = STREAMED | {"metadata": {"pace": 0.1}}
    with doomed.http.stream(
        "POST", f"{doomed.url}/v1/chat/completions", json=body, headers=key.headers
    ) as response:
        os.kill(doomed.process.pid, signal.SIGSTOP if comes_back else signal.SIGKILL)
        try:
            assert settled(key) == nanos(key.call_of(response)["held"]["credits"])
            assert key.call_of(response)["basis"] == "hold"
        finally:
            os.kill(doomed.process.pid, signal.SIGCONT)
        if comes_back:
            response.read()
            assert (settled(key), key.call_of(response)["basis"]) == (provider.bill_nanos, "usage")
    assert other.admin.get("/api/audit")["ok"]


def test_the_gateways_own_account_trouble_inside_a_stream_is_named_as_that(key, provider):
    provider.stream(b'data: {"error": {"code": "insufficient_quota", "message": "Check your plan"}}\n\n')
    with pytest.raises(openai.APIError) as failed:
        list(sdk(key).chat.completions.create(**STREAMED))
    assert failed.value.code == "provider_account_error"


def test_a_stream_ends_at_its_last_event_though_the_provider_stays_connected(key, provider, settled):
    async def handler(request, seen):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        await response.write(TEXT + FINISH + USAGE + DONE)
        while request.transport:
            await asyncio.sleep(0.05)
        return response

    provider.script(handler)
    assert key.chat(stream=True).content == TEXT + FINISH + DONE
    assert settled(key) == COST


@pytest.mark.parametrize("client_stays", [True, False])
def test_a_stream_that_outlives_the_grace_period_is_charged_its_hold(
    start_farebox, provider, settled, client_stays
):
    stopping, other = (start_farebox(provider.config(), FAREBOX_SHUTDOWN_GRACE_SECONDS=0.2) for _ in range(2))
    key, body = other.admin.open("acme"), STREAMED | {"metadata": {"tokens": 2_000, "pace": 0.1}}
    with stopping.http.stream(
        "POST", f"{stopping.url}/v1/chat/completions", json=body, headers=key.headers
    ) as response:
        if not client_stays:
            response.close()
        assert stopping.stop() == 0
    assert (key.call_of(response)["status"], key.call_of(response)["basis"]) == ("settled", "hold")
    assert settled(key) > provider.bill_nanos
