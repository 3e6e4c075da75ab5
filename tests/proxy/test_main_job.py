"""A capped key, the official SDK, and a 402 at the cap."""

import asyncio
import json
import random

import aiohttp
import openai
import pydantic
import pytest

from tests.support.provider import DONE, SECRET, completion, delta, event, usage
from tests.support.servers import nanos

HELLO = [{"role": "user", "content": "hello"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}


class City(pydantic.BaseModel):
    name: str


def through_and_direct(kind, farebox, key, provider):
    return [
        (kind(base_url=f"{farebox.url}/v1", api_key=key.secret), "sim/m"),
        (kind(base_url=provider.url, api_key="direct"), "m"),
    ]


def script_answers(provider):
    with_tool = completion(None, "tool_calls", usage=usage(9, 7))
    with_tool["choices"][0]["message"]["tool_calls"] = [TOOL_CALL]
    provider.answer(completion("héllo ✓", usage=usage(9, 3)))
    provider.answer(with_tool)
    provider.answer(completion('{"name": "Oslo"}', usage=usage(9, 5)))
    tool_delta = event(choices=[{"index": 0, "delta": {"tool_calls": [{"index": 0, **TOOL_CALL}]}}])
    provider.stream(
        delta("a"), tool_delta, delta(finish="tool_calls"), event(choices=[], usage=usage(9, 8)), DONE
    )


def test_the_sdk_gets_the_providers_own_answers(farebox, key, provider, settled):
    results = []
    for client, model in through_and_direct(openai.OpenAI, farebox, key, provider):
        script_answers(provider)
        chat, ask = client.chat.completions, {"model": model, "messages": HELLO}
        results.append(
            [
                chat.create(**ask),
                chat.create(**ask, tools=TOOLS),
                chat.parse(**ask, response_format=City).choices[0].message.parsed,
                list(chat.create(**ask, tools=TOOLS, stream=True, stream_options={"include_usage": True})),
            ]
        )
    assert results[0] == results[1]
    assert results[0][2] == City(name="Oslo")
    assert settled(key) == 4 * 9 * 1000 + (3 + 7 + 5 + 8) * 2000


async def test_the_async_sdk_gets_the_providers_own_answers(farebox, key, provider):
    results = []
    for client, model in through_and_direct(openai.AsyncOpenAI, farebox, key, provider):
        script_answers(provider)
        async with client:
            chat, ask = client.chat.completions, {"model": model, "messages": HELLO}
            results.append(
                [
                    await chat.create(**ask),
                    await chat.create(**ask, tools=TOOLS),
                    (await chat.parse(**ask, response_format=City)).choices[0].message.parsed,
                    [
                        chunk
                        async for chunk in await chat.create(
                            **ask, stream=True, stream_options={"include_usage": True}
                        )
                    ],
                ]
            )
    assert results[0] == results[1]


@pytest.mark.parametrize("stream", [False, True])
def test_the_402_arrives_after_one_attempt_with_its_handoff(farebox, admin, root, provider, stream):
    key = admin.open(f"{root}/fix", caps={"credits": "0.01"}, goal="Fix the login test", contact="#oncall")
    sent = []
    http = openai.DefaultHttpxClient(event_hooks={"request": [sent.append]})
    client = openai.OpenAI(base_url=f"{farebox.url}/v1", api_key=key.secret, http_client=http)
    with pytest.raises(openai.APIStatusError) as refused:
        for _ in range(100):
            answer = client.chat.completions.create(
                model="sim/m", messages=HELLO, stream=stream, metadata={"tokens": "400"}
            )
            list(answer)
    assert refused.value.status_code == 402
    assert len(sent) == provider.calls + 1
    handoff = refused.value.body["handoff"]
    assert (handoff["status"], handoff["goal"], handoff["contact"]) == (
        "open",
        "Fix the login test",
        "#oncall",
    )
    assert handoff["url"] in refused.value.message
    assert provider.bill_nanos == nanos(handoff["blocked_by"]["used"]) <= nanos("0.01")


async def test_the_async_sdk_gets_the_402(farebox, admin, root):
    key = admin.open(root, caps={"credits": "0"})
    async with openai.AsyncOpenAI(base_url=f"{farebox.url}/v1", api_key=key.secret) as client:
        with pytest.raises(openai.APIStatusError) as refused:
            await client.chat.completions.create(model="sim/m", messages=HELLO)
    assert refused.value.body["handoff"]["refusals"] == 1


def test_the_provider_sees_its_own_key_and_the_trace_but_not_the_clients_key(key, provider):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    headers = {
        "traceparent": trace,
        "X-Request-Id": "mine",
        "OpenAI-Project": "other",
        "X-Farebox-Task": "t",
        "Cookie": "a=b",
    }
    response = key.chat(headers=headers)
    seen = provider.seen[0].headers
    assert (seen["authorization"], seen["traceparent"], seen["x-request-id"]) == (
        f"Bearer {SECRET}",
        trace,
        "mine",
    )
    assert not {"openai-project", "x-farebox-task", "cookie"} & seen.keys()
    assert key.call_of(response)["provider_request_id"] == response.headers["x-request-id"] == "req-1"
    assert nanos(response.headers["x-farebox-cost"]) == provider.bill_nanos
    assert nanos(response.headers["x-farebox-remaining"]) == nanos("10") - provider.bill_nanos


@pytest.mark.parametrize("header", ["x-api-key", "api-key"])
def test_a_key_is_taken_from_any_usual_header(key, header):
    assert key.chat(headers={"Authorization": "", header: key.secret}).status_code == 200


async def race(url, key, clients, make_request, headers=None):
    """Every client calls until it is refused. Returns the refusals."""

    async def client(session, number):
        chance = random.Random(number)
        for _ in range(2_000):
            body = {"model": "sim/m", "messages": HELLO, **make_request(chance)}
            async with session.post(f"{url(number)}/v1/chat/completions", json=body) as response:
                text = await response.text()
                if response.status not in (200, 429):
                    return response.status, json.loads(text)["error"]
        raise AssertionError("the cap was never reached")

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=key.headers | (headers or {})) as session:
        return await asyncio.gather(*(client(session, number) for number in range(clients)))


async def test_128_clients_on_two_workers_stop_exactly_at_the_cap(start_farebox, provider, settled):
    farebox = start_farebox(provider.config(), "--workers", 2)
    key = farebox.admin.open("acme/race", caps={"credits": "0.10"})

    def mixed(chance):
        limit = chance.choice(
            [{}, {"max_tokens": 16}, {"max_completion_tokens": 200}, {"max_tokens": 64_000}]
        )
        return {
            **limit,
            "stream": chance.random() < 0.3,
            "metadata": {"tokens": chance.randint(1, 120), "seconds": 0.002},
        }

    refusals = await race(lambda _: farebox.url, key, 128, mixed)
    assert {status for status, _ in refusals} == {402}
    first_refused_at = min(nanos(error["handoff"]["blocked_by"]["used"]) for _, error in refusals)
    print(f"calls {provider.calls}, bill {provider.bill_nanos} nanos, first 402 at {first_refused_at}")
    assert first_refused_at >= nanos("0.099")
    assert settled(key) == provider.bill_nanos <= nanos("0.10")
    assert key.account()["spent"]["tokens"] == provider.bill_tokens
    assert len({error["handoff"]["id"] for _, error in refusals}) == 1
    assert farebox.admin.get("/api/audit")["ok"]


async def test_two_replicas_racing_to_create_a_task_keep_its_cap(start_farebox, provider, settled):
    replicas = [start_farebox(provider.config()) for _ in range(2)]
    key = replicas[0].admin.open("acme", task_caps={"credits": "0.01"})
    wordy = {"max_tokens": 200, "metadata": {"tokens": 200, "seconds": 0.01}}
    refusals = await race(
        lambda number: replicas[number % 2].url, key, 50, lambda _: wordy, {"X-Farebox-Task": "new"}
    )
    assert {error["handoff"]["blocked_by"]["account"] for _, error in refusals} == {"acme/new"}
    assert nanos("0.009") < settled(key) == provider.bill_nanos <= nanos("0.01")


async def test_2500_charges_of_four_tenths_of_a_cent_are_exactly_ten_dollars(farebox, admin, root, provider):
    key = admin.open(root)
    for _ in range(2_500):
        provider.answer(completion(usage=usage(2, 1_999)))

    async def client(session):
        for _ in range(50):
            async with session.post(
                f"{farebox.url}/v1/chat/completions", json={"model": "sim/m", "messages": HELLO}
            ) as response:
                assert response.headers["x-farebox-cost"] == "0.004"

    async with aiohttp.ClientSession(headers=key.headers) as session:
        await asyncio.gather(*(client(session) for _ in range(50)))
    assert key.account()["spent"]["credits"] == "10"
