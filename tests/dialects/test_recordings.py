"""Real providers' traffic, replayed without a server. `pytest -s` prints the figures in docs/pricing.md."""

import itertools
import json
import math
import random
import statistics
from collections import Counter
from decimal import Decimal
from functools import cache

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from gateway.dialects import DIALECTS
from gateway.errors import GatewayError
from gateway.pricing.rates import UNITS_PER_NANO
from tests.support.plans import answered, router_for, streamed
from tests.support.recordings import models_config, needs_recordings, recordings

pytestmark = needs_recordings
EXTRACTORS = {
    "/messages": ("anthropic", "default"),
    "/responses": ("openai", "responses"),
    "/responses/compact": ("openai", "responses"),
    "/embeddings": ("openai", "embeddings"),
}


@cache
def router():
    return router_for(**models_config("http://127.0.0.1:9"))


def plan_of(recording):
    dialect = DIALECTS[recording.path]
    request = dialect.parse(json.dumps(recording.request).encode())
    (route,) = router().resolve(request.model)
    assert dialect.serves(route), recording.id
    return dialect.plan(request, route)


@pytest.fixture(scope="module")
def calls():
    """Each admitted recording with its plan and outcome, as if every open-ended feature were allowed."""
    admitted, refused = [], Counter()
    for each in recordings():
        if each.is_count:
            continue
        try:
            plan = plan_of(each)
        except GatewayError as error:
            refused[error.code] += 1
            assert error.code in ("unpriced_model", "unbounded_input") or each.status != 200, each.id
            continue
        outcome = (
            streamed(plan, [each.response])[1]
            if each.is_stream
            else answered(plan, each.response, each.status)
        )
        admitted.append((each, plan, outcome))
    print("\nrefused", dict(refused), "admitted", len(admitted), Counter(o.basis for _, _, o in admitted))
    print("open-ended", sum(bool(plan.open_ended) for _, plan, _ in admitted))
    assert len(admitted) > 10 * refused.total()
    return admitted


def covers(plan, charge):
    """Also at the lowest limit under which this same answer could have come."""
    output = charge.usage["output_tokens"] - plan.added_output_tokens
    limit = max(0, math.ceil(output / max(plan.step_tokens, 1)))
    return (
        (plan.client_limit is None or limit <= plan.client_limit)
        and charge.nanos <= plan.base_nanos + limit * plan.step_nanos
        and charge.tokens <= plan.base_tokens + limit * plan.step_tokens
    )


def test_the_hold_covers_the_charge_before_and_after_counting(calls, counter):
    uncovered, ratios = [], {"cheap": [], "counted": [], "cheap, 1,000+ tokens": []}
    for each, plan, outcome in calls:
        if outcome.basis != "usage":
            continue
        tight, used = plan_of(each), outcome.charge.usage["input_tokens"]
        if counted := tight.count(counter):
            tight.tighten(counted)
        if not (covers(plan, outcome.charge) and covers(tight, outcome.charge)):
            uncovered.append(each.id)
        if used and not plan.open_ended:
            inputs = {k: v for k, v in outcome.charge.usage.items() if k.startswith(("input", "cache"))}
            cost = plan.route.card.rates(used).cost(inputs | {"output_tokens": 0}) / UNITS_PER_NANO
            for name, held in (
                ("cheap", plan),
                ("counted", counted and tight),
                ("cheap, 1,000+ tokens", used >= 1_000 and plan),
            ):
                if held and cost:
                    ratios[name].append(held.base_nanos / cost)
    print(
        {
            name: (len(values), round(statistics.median(values), 1))
            for name, values in ratios.items()
            if values
        }
    )
    assert uncovered == []


def reported_by(recording):
    """The answer's own model, tier and usage, read apart from the gateway's code."""
    lines = recording.response.splitlines() if recording.is_stream else [b"data:" + recording.response]
    found = {"usage": {}}
    for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
        if data.startswith(b"{"):
            value = json.loads(data)
            value = value.get("response") or value.get("message") or value
            usage = value.get("usage") or (value.get("x_groq") or {}).get("usage") or {}
            found |= {key: value[key] for key in ("model", "service_tier", "output") if value.get(key)}
            found["usage"] |= {key: count for key, count in usage.items() if count is not None}
    return found


def oracle_nanos(recording, route, answer):
    snapshot, listed_by = get_snapshot(), route.provider.catalogue_id
    extractor, flavor = EXTRACTORS.get(recording.path, ("openai", "chat"))
    if extractor == "openai" and flavor == "chat" and listed_by in ("deepseek", "mistral"):
        extractor, flavor = listed_by, "chat" if listed_by == "deepseek" else "default"
    usage = Usage(input_tokens=answer["usage"].get("total_tokens"))
    if flavor != "embeddings":
        usage = snapshot.find_provider(None, extractor, None).extract_usage(answer, api_flavor=flavor)[1]
    context = {"service_tier": answer.get("service_tier", ""), "speed": answer["usage"].get("speed", "")}
    for model in (answer.get("model", ""), route.names[-1]):
        try:
            return math.ceil(snapshot.calc(usage, model, listed_by, None, None, context).total_price * 10**9)
        except LookupError:
            continue
    raise AssertionError(f"{recording.id}: the oracle can't price {route.name}")


def billed_beyond_the_oracle(plan, answer):
    """Why the provider bills more than genai-prices reads from its usage, if it does."""
    usage = answer["usage"]
    if any(each["type"] != "message" for each in usage.get("iterations", ())):
        return "advisor or compaction"
    if usage.get("total_tokens", 0) > usage.get("prompt_tokens", math.inf) + usage.get(
        "completion_tokens", 0
    ):
        return "reasoning only in the total"
    if usage.get("inference_geo") == "us":
        return "US-only inference"
    if plan.route.provider.kind == "azure" and answer.get("service_tier") == "priority":
        return "Azure's priority tier"
    hosted = {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
    if plan.route.family.feature or hosted & {item["type"] for item in answer.get("output", ())}:
        return "tool fees"
    return None


def test_the_price_equals_the_oracle_or_a_rule_says_why_not(calls):
    verdicts, unexplained = Counter(), []
    for each, plan, outcome in calls:
        if outcome.basis != "usage":
            continue
        answer, nanos = reported_by(each), outcome.charge.nanos
        cost = Decimal(str(answer["usage"].get("cost", 0)))
        if answer["usage"].get("is_byok"):
            cost += Decimal(str(answer["usage"]["cost_details"]["upstream_inference_cost"] or 0))
        cost += Decimal(answer["usage"].get("cost_in_usd_ticks", 0)) / 10**10
        if cost and each.provider in ("openrouter", "xai"):
            verdict = nanos == math.ceil(cost * 10**9) and "the provider's own cost"
        elif plan.route.source == "config":
            verdict = "not in the catalogue"
        elif nanos == (expected := oracle_nanos(each, plan.route, answer)):
            verdict = "equal"
        else:
            verdict = nanos > expected and billed_beyond_the_oracle(plan, answer)
        verdicts[verdict] += 1
        if not verdict:
            unexplained.append((each.id, outcome.charge, answer["usage"]))
    print(dict(verdicts))
    assert unexplained == []


def test_every_stream_gives_the_same_output_and_charge_wherever_it_is_cut(calls):
    streams = [call for call in calls if call[0].is_stream]
    for each, plan, outcome in streams:
        stream, rng = each.response, random.Random(each.id)
        output, _ = streamed(plan, [stream])
        # Only a chunk of usage that the client didn't ask for may be missing.
        kept = output.split(b"\n\n")
        missing = [event for event in stream.split(b"\n\n") if event not in kept]
        assert output == stream or (plan.demand.drops_usage_chunk and len(missing) == 1), each.id
        assert all(not json.loads(event.removeprefix(b"data:"))["choices"] for event in missing)
        for most in (1 if len(stream) < 5_000 else 40, 300, 9_000):
            cuts = [0]
            while cuts[-1] < len(stream):
                cuts.append(cuts[-1] + rng.randint(1, most))
            chunks = [stream[start:end] for start, end in itertools.pairwise(cuts)]
            assert streamed(plan, chunks) == (output, outcome), each.id
    print(len(streams), "streams")
