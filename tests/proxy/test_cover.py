"""An account that covers cache misses lets its tasks use their caps, and loses at most one miss on each."""

import concurrent.futures
import contextlib

import pytest

from tests.support.caching_provider import CachingProvider
from tests.support.growing import Growing, GrowingChat
from tests.support.servers import Api, nanos

CLAUDE, CAP = "sim/claude-haiku-4-5", "0.1"


@pytest.fixture
def model():
    with contextlib.closing(CachingProvider()) as provider:
        yield provider


@pytest.fixture
def admin(start_farebox, model):
    return start_farebox(model.config_compatible()).admin


def task_under(admin, path="team/task", **team):
    admin.post("/api/accounts", path="team", **{"covers_cache_misses": True} | team)
    return admin.open(path, caps={"credits": CAP})


def run(key, conversation):
    """The answers until the 402."""
    answers = []
    while (response := conversation.grow(600).send(key)).status_code == 200:
        answers.append(response)
    assert response.status_code == 402, response.text
    return answers


def spent(account):
    return nanos(account["spent"]["credits"])


def run_until_only_cover_helps(admin, conversation):
    key = task_under(admin, covers_cache_misses=False)
    run(key, conversation)
    admin.patch("/api/accounts/team", covers_cache_misses=True)
    return key


def test_a_covered_task_uses_its_cap_and_costs_the_team_nothing_while_the_cache_holds(admin, model):
    conversation = Growing(CLAUDE)
    key = run_until_only_cover_helps(admin, conversation)
    assert model.bill_nanos < 0.85 * nanos(CAP)
    answers = run(key, conversation)
    assert model.calls >= 20 and 0.95 * nanos(CAP) <= model.bill_nanos == spent(key.account()) <= nanos(CAP)
    assert not any(key.call_of(answer)["covered"] for answer in answers)
    assert admin.account("team")["cover_cost"] == "0"


def test_a_miss_is_charged_flagged_and_reported_and_ends_the_task(admin, model):
    conversation = Growing(CLAUDE)
    key = run_until_only_cover_helps(admin, conversation)
    for _ in range(3):
        assert conversation.grow(600).send(key).status_code == 200
    model.miss_rate = 1
    (missed,) = run(key, conversation)
    over = model.bill_nanos - nanos(CAP)
    assert 0 < over <= model.billed[-1].miss_nanos and spent(key.account()) == model.bill_nanos
    call = key.call_of(missed)
    assert (call["covered"], call["overrun"], call["basis"]) == (True, False, "usage")
    assert nanos(admin.account("team")["cover_cost"]) == over
    (row,) = admin.get("/api/reports/spend", under="team", by="model")["data"]
    assert nanos(row["cover_cost"]) == over
    assert admin.get("/api/audit")["problems"] == []


def test_cover_outlasts_a_miss_at_a_provider_that_reports_no_writes(admin, model):
    key, conversation = task_under(admin), GrowingChat("sim/gpt-5.4-mini", 120_000)
    # Until, after one more miss, what is left is less than an uncached turn.
    while model.calls < 3 or nanos(CAP) - model.bill_nanos > 1.8 * model.billed[-1].used.inputs * 750:
        assert conversation.grow(600).send(key).status_code == 200
    model.miss_rate = 1
    assert conversation.grow(600).send(key).status_code == 200
    model.miss_rate, missed = 0, model.billed[-1]
    assert 0 < nanos(CAP) - model.bill_nanos < missed.nanos and not missed.used.reads
    assert run(key, conversation)
    assert 0.95 * nanos(CAP) <= model.bill_nanos <= nanos(CAP)


@pytest.mark.parametrize("team", [{"caps": {"credits": CAP}}, {"balances": {"credits": CAP}}], ids=str)
def test_the_covering_accounts_own_cap_and_balances_hold_the_worst_case(admin, model, team):
    conversation = Growing(CLAUDE)
    run(task_under(admin, **team), conversation)
    worst = model.worst_case(conversation.body() | {"model": "claude-haiku-4-5"})
    assert nanos(CAP) - model.bill_nanos > worst.nanos / 2


def test_cover_is_not_inherited_and_is_a_managers_to_give(admin):
    key = task_under(admin, "team/task")
    assert key.account()["covers_cache_misses"] is False
    agent, manager = admin.key("team"), admin.key("team", "manager")
    change = ("PATCH", "/api/accounts/team/task", {"covers_cache_misses": True})
    assert [each.request(*change).status_code for each in (key, agent, manager)] == [403, 403, 200]
    made = agent.request("POST", "/api/accounts", {"path": "team/new", "covers_cache_misses": True})
    assert made.status_code == 403


def test_one_covered_call_runs_at_a_time_for_a_cap(admin, model):
    conversation = Growing(CLAUDE)
    key = run_until_only_cover_helps(admin, conversation)
    model.miss_rate = 1
    with concurrent.futures.ThreadPoolExecutor(10) as threads:
        statuses = list(threads.map(lambda _: conversation.send(key).status_code, range(10)))
    assert sorted(statuses) == [200] + [402] * 9
    assert model.bill_nanos - nanos(CAP) <= model.billed[-1].miss_nanos


@pytest.mark.parametrize("team_cap", ["1.2", "100"])
def test_fifty_tasks_race_on_two_replicas_through_random_misses(start_farebox, model, team_cap):
    servers = [start_farebox(model.config_compatible()) for _ in range(2)]
    admin, model.miss_rate, cap = servers[0].admin, 0.2, nanos("0.025")
    admin.post("/api/accounts", path="team", covers_cache_misses=True, caps={"credits": team_cap})
    keys = [admin.open(f"team/{number}", caps={"credits": "0.025"}) for number in range(50)]

    def race(number):
        """Two copies of each task's agent, one on each replica."""
        key = Api(servers[number % 2], keys[number // 2].secret)
        conversation = Growing(CLAUDE, 10_000, start=number * 20_000)
        while (status := conversation.grow(300).send(key).status_code) in (200, 429):
            pass
        return status

    with concurrent.futures.ThreadPoolExecutor(100) as threads:
        assert set(threads.map(race, range(100))) == {402}
    overs, team = [spent(key.account()) - cap for key in keys], admin.account("team")
    assert max(overs) <= max(call.miss_nanos for call in model.billed)
    assert model.bill_nanos == spent(team) <= nanos(team_cap)
    assert nanos(team["cover_cost"]) == sum(over for over in overs if over > 0)
    # The tight team is stopped by its own cap; under the loose one, some task must have drawn on cover.
    assert spent(team) > 0.95 * nanos(team_cap) if team_cap == "1.2" else max(overs) > 0
    assert admin.get("/api/audit")["problems"] == []


@pytest.mark.parametrize(("output_limit", "goes_on"), [("flexible", True), ("strict", False)])
def test_a_covered_reasoning_model_goes_on_with_twice_its_last_answer(admin, model, output_limit, goes_on):
    admin.post("/api/accounts", path="team", covers_cache_misses=True, output_limit=output_limit)
    key, conversation = admin.open("team/task", caps={"credits": CAP}), Growing(CLAUDE)
    thinking = {"thinking": {"type": "adaptive"}, "max_tokens": 2_048}
    limits = []
    while (response := conversation.grow(600).send(key, **thinking)).status_code == 200:
        limits.append(int(response.headers.get("x-farebox-output-limit", 2_048)))
    assert response.status_code == 402 and model.bill_nanos <= nanos(CAP)
    assert (min(limits) < 2_048) is goes_on
    assert limits[-1] >= 2 * model.billed[-2].used.outputs
