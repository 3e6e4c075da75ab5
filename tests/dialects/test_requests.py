"""What is refused, what is forwarded, and with which output limit."""

import copy
import json

import pytest

from gateway.dialects import DIALECTS, Context, Plan, Request
from gateway.errors import GatewayError
from tests.support.plans import (
    CHAT,
    DEFAULTS,
    MESSAGES,
    RESPONSES,
    every_kind,
    forwarded,
    plan_for,
)

START = b'{"model":"openai/gpt-4o-mini","messages":[]'


def plan_of(body):
    request = DIALECTS[CHAT].parse(body)
    return Plan(DIALECTS[CHAT], request, every_kind().resolve(request.model)[0], Context())


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"", "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"model":"\xff"}', "UTF-8"),
        (b'{"messages":[]}', "model"),
        (b'{"model":"m","messages":"hi"}', "messages"),
        (b'{"model":"gpt-4o","messages":["hi"]}', "objects"),
        (START + b',"max_tokens":NaN}', "not valid JSON"),
        (START + b',"max_tokens":1e999}', "not valid JSON"),
        (START + b',"max_tokens":-1}', "max_tokens"),
        (START + b',"max_tokens":0}', "no limit"),
        (START + b',"max_tokens":"5"}', "whole number"),
        (START + b',"max_tokens":true}', "whole number"),
        (START + b',"n":1000}', "128"),
        (START + b',"stream":"true"}', "true or false"),
        (START + b',"n_predict":-1}', "override"),
        (START + b',"options":{"num_predict":-1}}', "override"),
        (START + b',"max_output_tokens":9}', "override"),
        (START + b',"Max_Tokens":9}', '"max_tokens"'),
        (START + ',"max_to\u212aens":9}'.encode(), '"max_tokens"'),
        (START + b',"MODEL":"dear"}', '"model"'),
        (b'{"model":"gpt-4o","messages":[{"role":"user","content":"","Content":[]}]}', '"content"'),
        (START + b',"x":' + b"[" * 300 + b"]" * 300 + b"}", "nested"),
        (START + b',"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested"),
        (START + b"".join(b',"x%d":0' % n for n in range(1_000)) + b"}", "1,000 fields"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_bad_input_is_refused_by_its_cause(body, says):
    with pytest.raises(GatewayError) as refusal:
        plan_of(body)
    assert refusal.value.code == "invalid_request"
    assert says in refusal.value.message


def test_what_was_read_is_what_is_forwarded():
    fields = b',"n":100,"n":2,"max_tokens":9000,"max_completion_tokens":50.0,"seed":%d}' % (2**70 + 1)
    plan = plan_of(b"\xef\xbb\xbf" + START + fields)
    pairs = json.loads(plan.body(50), object_pairs_hook=sorted)
    expected = {
        "model": "gpt-4o-mini",
        "messages": [],
        "n": 2,
        "max_completion_tokens": 50,
        "seed": 2**70 + 1,
        "service_tier": "default",
    }
    assert pairs == sorted(expected.items())
    assert (plan.bound.wanted, plan.bound.step_tokens) == (50, 2)


def test_a_field_that_is_only_a_huge_integer_is_forwarded_exactly():
    assert forwarded(plan_for(prediction=2**70))["prediction"] == 2**70


@pytest.mark.parametrize(
    ("kind", "field", "asks_for_usage"),
    [
        ("openai", "max_completion_tokens", True),
        ("openrouter", "max_completion_tokens", False),
        ("deepseek", "max_tokens", True),
        ("mistral", "max_tokens", False),
        ("ollama", "max_tokens", True),
        ("compatible", "max_tokens", True),
    ],
)
@pytest.mark.parametrize("given", ["max_tokens", "max_completion_tokens"])
def test_the_limit_goes_in_the_field_that_the_provider_obeys(kind, field, asks_for_usage, given):
    body = forwarded(plan_for(model=f"{kind}/small", stream=True, **{given: 500}), 200)
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {field: 200}
    assert body.get("stream_options") == ({"include_usage": True} if asks_for_usage else None)


@pytest.mark.parametrize(
    ("path", "fields", "wanted", "minimum"),
    [
        (CHAT, {}, 16_384, 128),
        (CHAT, {"max_tokens": 5}, 5, 5),
        (CHAT, {"model": "compatible/bare"}, 4_096, 128),
        (CHAT, {"model": "compatible/bare", "max_tokens": 60_000}, 60_000, 128),
        (RESPONSES, {"model": "gpt-5"}, 128_000, 2_048),
        (MESSAGES, {"max_tokens": 0}, 0, 0),
        (
            MESSAGES,
            {"max_tokens": 9_000, "thinking": {"type": "enabled", "budget_tokens": 5_000}},
            9_000,
            5_128,
        ),
        (
            MESSAGES,
            {"max_tokens": 4_000, "thinking": {"type": "enabled", "budget_tokens": 5_000}},
            4_000,
            2_048,
        ),
        ("/completions", {}, 16, 16),
        ("/embeddings", {}, 0, 0),
    ],
)
def test_wanted_and_minimum(path, fields, wanted, minimum):
    plan = plan_for(path, **fields)
    assert (plan.bound.wanted, plan.bound.minimum) == (wanted, minimum)


def test_a_limit_that_the_gateway_sets_is_valid_for_the_model():
    plan = plan_for(max_tokens=64_000)
    assert [forwarded(plan, n)["max_completion_tokens"] for n in (64_000, 30_000)] == [64_000, 16_384]
    unknown = plan_for(model="compatible/bare", max_tokens=64_000)
    assert unknown.bound.limit_sent(30_000) == 30_000
    crowded = plan_for(model="gpt-4", messages=[{"role": "user", "content": "word " * 5_000}])
    assert crowded.needs.limit_field not in forwarded(crowded)
    assert 0 < forwarded(crowded, crowded.bound.wanted - 1)[crowded.needs.limit_field] <= 8_192 - 5_000


def test_every_candidate_of_every_prompt_is_held():
    assert plan_for("/completions", prompt=["a", "b", "c"], n=2, best_of=5).bound.step_tokens == 15
    assert plan_for("/completions", prompt=[[1, 2], [3]]).bound.step_tokens == 2
    assert plan_for("/completions", prompt=[1, 2, 3]).bound.step_tokens == 1
    assert plan_for(model="compatible/small", n_cmpl=4).bound.step_nanos == 4 * 2_000


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"model": "openai/text-embedding-3-small"}),
        (CHAT, {"model": "openai/small", "service_tier": "priority"}),
        (MESSAGES, {"model": "anthropic/small", "speed": "fast"}),
        (MESSAGES, {"fallbacks": [{"model": "claude-opus-99"}]}),
    ],
)
def test_output_tiers_and_further_models_need_a_price(path, fields):
    with pytest.raises(GatewayError) as refusal:
        plan_for(path, **fields)
    assert refusal.value.code == "unpriced_model"


def test_openrouter_is_told_the_price_that_was_held():
    plan = plan_for(model="openrouter/small", provider={"only": ["a"], "max_price": {"prompt": 0.5}})
    assert plan.bound.step_nanos == 4_000
    assert forwarded(plan)["provider"] == {"only": ["a"], "max_price": {"prompt": "0.5", "completion": "4"}}


@pytest.mark.parametrize("path", DEFAULTS)
def test_planning_leaves_the_request_for_the_next_route(path):
    extra = {"stream": True, "stream_options": {}, "provider": {"max_price": {}}}
    request = DIALECTS[path].parse(json.dumps(DEFAULTS[path] | extra).encode())
    before = copy.deepcopy(request.data)
    for name in ("openrouter/small", "openai/small"):
        assert (
            forwarded(Plan(DIALECTS[path], request, every_kind().resolve(name)[0], Context()))["model"]
            == "small"
        )
    assert request.data == before


def test_an_api_goes_only_to_providers_that_speak_it():
    (route,) = every_kind().resolve("mistral/small")
    assert [path for path, dialect in DIALECTS.items() if dialect.serves(route)] == [
        CHAT,
        "/embeddings",
        "/audio/transcriptions",
        "/audio/translations",
        "/moderations",
    ]


@pytest.mark.parametrize("text", ["", "x" * 100_000], ids=["short", "long"])
@pytest.mark.parametrize("is_parsed", [True, False])
@pytest.mark.parametrize(
    ("value", "is_there"),
    [
        ({"file_id": "f"}, True),
        ([[{"a": [1, {"file_ids": ["f"]}]}]], True),
        ([{}] * 500 + [{"file_id": "f"}], True),
        ([{"file": "a file_id"}, []], False),
    ],
)
def test_a_field_is_found_at_any_depth(text, is_parsed, value, is_there):
    request = Request({"model": "m", "text": text, "other": value}, ("model",))
    if not is_parsed:
        request.drop_parsed()
    assert request.may_have("file_id") is is_there
