"""The output-limit rule, waiting, rate limits, and the tight count."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.provider import completion, usage
from tests.support.servers import eventually, nanos


def test_a_clients_limit_that_fits_is_forwarded_as_it_is(key, provider):
    response = key.chat(max_tokens=50_000)
    assert provider.seen[0].limit == 50_000
    assert "x-farebox-output-limit" not in response.headers


def test_without_a_limit_the_models_maximum_is_sent(key, provider):
    assert key.chat().headers["x-farebox-output-limit"] == "64000"
    assert provider.seen[0].limit == 64_000


@pytest.mark.parametrize(
    ("cap", "least", "most"),
    [("0.10", 24_800, 25_000), ("0.05", 16_384, 16_384), ("0.01", 4_800, 5_000)],
    ids=["half of what is available", "the floor", "all that is available"],
)
def test_the_grant(admin, root, provider, cap, least, most):
    key = admin.open(root, caps={"credits": cap})
    response = key.chat(max_tokens=64_000)
    assert least <= provider.seen[0].limit == int(response.headers["x-farebox-output-limit"]) <= most
    assert nanos(key.call_of(response)["held"]["credits"]) <= nanos(cap)


def test_candidates_share_the_grant(admin, root, provider):
    key = admin.open(root, caps={"credits": "0.01"})
    assert key.chat(n=8, metadata={"tokens": 10**6}).status_code == 200
    assert nanos("0.005") < provider.bill_nanos <= nanos("0.01")


def test_a_strict_account_never_has_its_limit_lowered(admin, root, provider):
    key = admin.open(root, caps={"credits": "0.01"}, output_limit="strict")
    refused = key.chat(max_tokens=6_000)
    assert refused.status_code == 402
    assert nanos(refused.json()["error"]["handoff"]["blocked_by"]["needed"]) > nanos("0.012")
    assert key.chat(max_tokens=4_000).status_code == key.chat().status_code == 200
    assert provider.seen[0].limit == 4_000


@pytest.mark.parametrize("output_limit", ["flexible", "strict"])
def test_ten_large_limits_on_a_cap_that_covers_one_all_succeed(admin, root, provider, output_limit):
    key = admin.open(root, caps={"credits": "0.14"}, output_limit=output_limit)
    with ThreadPoolExecutor(10) as pool:
        calls = pool.map(
            lambda _: key.chat(max_tokens=64_000, metadata={"tokens": 50, "seconds": 0.05}), range(10)
        )
        assert [response.status_code for response in calls] == [200] * 10
    assert key.get("/api/handoffs")["data"] == []


def blocked_answer(provider):
    """Queues an answer that waits for the event which is returned."""
    release = threading.Event()

    async def handler(request, seen):
        await asyncio.to_thread(release.wait, 60)
        return web.json_response(completion(usage=usage(10, 10)))

    provider.script(handler)
    return release


def waiting_calls(farebox):
    return float(
        farebox.admin.request("GET", "/metrics").text.split("\nfarebox_waiting_calls ")[1].split()[0]
    )


def test_waiting_calls_go_in_the_order_that_they_came(farebox, admin, root, provider):
    key = admin.open(root, caps={"credits": "0.01"})
    release = blocked_answer(provider)
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(key.chat, "0")]
        eventually(lambda: provider.seen)
        for number in range(1, 6):
            calls.append(pool.submit(key.chat, str(number)))
            eventually(lambda: waiting_calls(farebox) == number)  # noqa: B023
        release.set()
        assert [call.result().status_code for call in calls] == [200] * 6
    assert [seen.body["messages"][0]["content"] for seen in provider.seen] == list("012345")


def test_held_is_not_spent_so_a_long_wait_ends_in_429_and_calls_nobody(start_farebox, provider):
    farebox = start_farebox(provider.config(), FAREBOX_BUSY_WAIT_SECONDS=0.1)
    key, release = farebox.admin.open("acme", caps={"credits": "0.01"}), blocked_answer(provider)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(key.chat)
        eventually(lambda: provider.seen)
        second = key.chat()
        release.set()
    assert (second.status_code, second.json()["error"]["code"]) == (429, "budget_busy")
    assert second.headers["Retry-After"]
    assert first.result().status_code == 200
    assert key.get("/api/handoffs")["data"] == []


def test_a_tools_hold_is_not_waited_for(admin, root):
    key = admin.open(root, caps={"credits": "0.01"})
    key.post("/api/holds", amounts={"credits": "0.01"})
    assert key.chat().status_code == 402


def test_a_minute_cap_is_a_rate_limit_that_calls_nobody(admin, root):
    key = admin.open(root, caps={"calls/minute": 2})
    # Five calls can straddle one change of minute, and no more.
    refused = next(response for response in (key.chat() for _ in range(5)) if response.status_code != 200)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "rate_limited")
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert key.get("/api/handoffs")["data"] == []


def test_a_request_that_no_minute_could_fit_is_a_400(admin, root):
    response = admin.open(root, caps={"tokens/minute": 1_000}).chat("word " * 2_000)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "request_exceeds_rate_limit")


def test_the_prompt_is_counted_only_when_its_bytes_would_not_fit(start_farebox, provider, vocabulary):
    config = provider.config_as("openai")
    farebox = start_farebox(config, TIKTOKEN_CACHE_DIR=vocabulary)
    tight, roomy = (
        farebox.admin.open("a", caps={"tokens": 15_000}),
        farebox.admin.open("b", caps={"tokens": 10**6}),
    )
    ask = {"text": "word " * 8_000, "model": "gpt-4o-mini", "max_tokens": 100}
    # Until the vocabulary has loaded, the bytes are the bound.
    counted = eventually(lambda: (response := tight.chat(**ask)).status_code == 200 and response)
    assert 8_000 < tight.call_of(counted)["held"]["tokens"] < 10_000
    assert roomy.call_of(roomy.chat(**ask))["held"]["tokens"] > 40_000
    spaces = farebox.admin.open("c", caps={"tokens": 500_000}).chat(
        " " * 10**6 + "<|endoftext|>", model="gpt-4o-mini", max_tokens=1
    )
    assert spaces.status_code in (200, 402)


def test_the_providers_own_count_is_asked_for_once(start_farebox, provider):
    config = provider.config_as("anthropic")
    key = start_farebox(config).admin.open("a", caps={"tokens": 15_000})
    body = {
        "model": "claude-haiku-4-5",
        "max_tokens": 100,
        "messages": [{"role": "user", "content": "word " * 8_000}],
    }
    message = {
        "type": "message",
        "content": [],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 8_010, "output_tokens": 5},
    }
    provider.answer({"input_tokens": 8_010})
    provider.answer(message)
    assert [key.request("POST", "/v1/messages", body).status_code for _ in range(3)] == [200, 402, 402]
    assert [seen.path for seen in provider.seen] == ["/v1/messages/count_tokens", "/v1/messages"]


def test_a_call_that_fits_goes_ahead_of_a_waiting_one_until_that_has_waited_long(start_farebox, provider):
    farebox = start_farebox(provider.config(), FAREBOX_BUSY_WAIT_SECONDS=15)
    key = farebox.admin.open("acme", caps={"credits": "0.15"}, output_limit="strict")
    release = blocked_answer(provider)

    def small_call_waits():
        small = pool.submit(farebox.admin.key("acme").chat, max_tokens=5)
        calls.append(small)
        eventually(lambda: small.done() or waiting_calls(farebox) == 2)
        return not small.done()

    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(key.chat, max_tokens=60_000)]
        eventually(lambda: provider.seen)
        calls.append(pool.submit(key.chat, max_tokens=60_000))
        eventually(lambda: waiting_calls(farebox) == 1)
        assert not small_call_waits()
        eventually(lambda: time.sleep(0.5) or small_call_waits())
        release.set()
        assert {call.result().status_code for call in calls} == {200}


def test_no_more_than_the_models_maximum_is_held_for_a_limit_that_the_gateway_sets(admin, root, provider):
    key = admin.open(root, caps={"credits": "1"})
    assert key.call_of(key.chat(max_tokens=2**31 - 1))["held"]["tokens"] < 65_000
    assert provider.seen[0].limit == 64_000


@pytest.mark.parametrize("caps", [{"compute_ms": 300_000}, {"bandwidth_bytes": 5_000_000}])
def test_an_answer_that_reaches_the_clients_own_limit_calls_nobody(admin, root, caps):
    key = admin.open(root, caps=caps)
    assert key.chat(max_tokens=5).json()["choices"][0]["finish_reason"] == "length"
    assert key.get("/api/handoffs")["data"] == []


def test_a_limit_that_the_next_minute_fits_is_not_lowered(admin, root, provider):
    key = admin.open(root, caps={"tokens/minute": 2_000})
    statuses = [key.chat(max_tokens=1_000, metadata={"tokens": 1_000}).status_code for _ in range(3)]
    assert 429 in statuses
    assert {seen.limit for seen in provider.seen} == {1_000}
