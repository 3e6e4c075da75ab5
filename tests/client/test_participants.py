"""The participant's cycle, against a provider whose answers are scripted."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import BaseModel, Field

from gateway.client import AsyncFarebox, Farebox, FareboxError, Participant
from tests.support.provider import INPUT_NANOS, OUTPUT_NANOS, completion, usage
from tests.support.servers import ADMIN_TOKEN, clean_environment, nanos

ANSWER_NANOS = 50 * INPUT_NANOS + 10 * OUTPUT_NANOS
FINISH = {"name": "finish", "arguments": {"summary": "All done."}}
SELL = {"name": "sell", "arguments": {"resource": "tokens", "lots": 2, "price": "0.01"}}
OFFER = {"name": "offer_result", "arguments": {"title": "Mine", "content": {"a": 1}, "price": 0.25}}


class Notes(BaseModel):
    count: int = Field(0, ge=0)
    score: float = 0
    owner: str = Field("me", frozen=True)
    seen_pages: list[str] = Field([], alias="seenPages")


class Line(BaseModel):
    text: str


def write(text, **more):
    return {"name": "write", "arguments": {"text": text, **more}}


def says(provider, *actions, **state):
    provider.answer(completion(json.dumps({"state": state, "actions": actions}), usage=usage(50, 10)))


def shown(provider):
    """What the model was last told of its situation."""
    return json.loads(provider.seen[-1].body["messages"][-1]["content"])


def writer(handler=None, goal="Write.", **options):
    participant = Participant(goal=goal, model="sim/m", state=Notes(), options={"max_tokens": 200})
    participant.action("write", Line, **options)(handler or (lambda line, key: line.text.upper()))
    return participant


@pytest.fixture
def owner(admin, root):
    return admin.open(f"{root}/owner", balances={"credits": "1", "tokens": 100_000})


@pytest.fixture
def in_a_process(farebox, agent, tmp_path):
    def run(**env):
        command = [sys.executable, Path(__file__).with_name("runner.py"), run.file]
        env = clean_environment(FAREBOX_URL=farebox.url, FAREBOX_API_KEY=agent.secret, **env)
        ended = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert ended.returncode == (9 if "DIE_AFTER" in env else 0), ended.stderr
        return ended.stdout.split()

    run.file = tmp_path / "lines"
    run.lines = lambda: [line.split() for line in run.file.read_text().splitlines()]
    return run


def test_it_runs_to_its_goal_and_a_second_run_costs_nothing(client, agent, provider):
    says(provider, write("a"), count=1, seenPages=["x"])
    says(provider, FINISH, count=2)
    run = client.run(writer())
    assert (run.status, run.summary, run.steps, run.invalid) == ("finished", "All done.", 2, ())
    assert run.state == Notes(count=2, seenPages=["x"])
    assert (shown(provider)["goal"], shown(provider)["state"]["count"]) == ("Write.", 1)
    assert shown(provider)["last_results"] == [{"name": "write", "result": "A"}]
    again = client.run(writer())
    assert (again.status, again.steps, again.state) == ("finished", 0, run.state)
    assert nanos(agent.account()["spent"]["credits"]) == 2 * ANSWER_NANOS


def test_a_new_goal_goes_on_from_the_state(client, provider):
    says(provider, FINISH, count=2)
    says(provider, count=3)
    client.run(writer())
    run = client.run(writer(goal="Write more."), max_steps=1)
    assert (run.status, run.summary, run.state.count, shown(provider)["state"]["count"]) == (
        "step_limit",
        None,
        3,
        2,
    )


GOOD = {"state": {"count": 5}, "actions": [write("a")]}
INVALID = [
    ("Sure! Here you go.", "Invalid JSON"),
    ("[" * 5000, "Invalid JSON"),
    ("[]", "object"),
    (None, "no text"),
    (GOOD | {"thoughts": "hm"}, "thoughts"),
    (GOOD | {"state": {"score": 2, "count": -1}}, "state.count"),
    (GOOD | {"state": {"cuont": 1}}, "no field 'cuont'"),
    (GOOD | {"state": {"owner": "you"}}, "can't be changed"),
    (GOOD | {"state": {"score": float("nan")}}, "state.score"),
    (GOOD | {"actions": [write("a"), {"name": "rm"}]}, "no action 'rm'"),
    (GOOD | {"actions": [write("a"), {"name": "write"}]}, "write.text"),
    (GOOD | {"actions": [FINISH, write("a")]}, "last"),
    (GOOD | {"actions": [write("a")] * 101}, "at most 100"),
]


def test_an_invalid_answer_is_paid_for_and_changes_nothing(client, agent, provider):
    says(provider, count=1)
    participant = writer(lambda *_: pytest.fail("an invalid answer's action was taken"))
    client.run(participant, max_steps=1)
    before = agent.request("GET", f"/api/state/{agent.path}")
    for answer, _ in INVALID:
        provider.answer(
            completion(json.dumps(answer) if isinstance(answer, dict) else answer, usage=usage(50, 10))
        )
    provider.answer(completion(json.dumps(GOOD), "length", usage=usage(50, 10)))

    run = client.run(participant, max_invalid=len(INVALID) + 1)

    assert (run.status, run.state) == ("invalid_answers", Notes(count=1))
    for fault, cause in zip(run.invalid, [*(cause for _, cause in INVALID), "cut off"], strict=True):
        assert cause in fault
    assert shown(provider)["your_last_answer_was_invalid"] == run.invalid[-2]
    after = agent.request("GET", f"/api/state/{agent.path}")
    assert (after.headers["ETag"], after.text) == (before.headers["ETag"], before.text)
    assert nanos(agent.account()["spent"]["credits"]) == (len(INVALID) + 2) * ANSWER_NANOS


def test_an_answer_may_be_fenced_and_may_follow_an_invalid_one(client, provider):
    for text in ["no", "{}", "no", '```json\r\n{"state": null, "actions": [{"name": "Finish"}]}\r\n```\n']:
        provider.answer(completion(text, usage=usage(50, 10)))
    run = client.run(writer(), max_invalid=2)
    assert (run.status, len(run.invalid)) == ("finished", 2)


def test_it_sees_the_market_and_trades(farebox, admin, root, owner, provider):
    other = admin.open(f"{root}/other", balances={"credits": "0", "tokens": 5_000})
    other.post("/api/orders", side="sell", resource="tokens", lots=5, price="0.002")
    listed = other.post("/api/results", title="Answer", content="42", price="0.10")["id"]
    buy = {"name": "buy", "arguments": {"resource": "tokens", "lots": 3, "price": "0.005"}}
    too_many = {"name": "sell", "arguments": SELL["arguments"] | {"lots": 10**6}}
    purchases = [
        {"name": "buy_result", "arguments": {"id": id, "max_price": "1"}} for id in (listed, "../..")
    ]
    says(provider, buy, SELL, OFFER, too_many, *purchases)
    says(provider, FINISH)

    assert Farebox(farebox.url, owner.secret).run(writer()).status == "finished"

    told = shown(provider)
    bought, sold, offered, refused, purchased, astray = told["last_results"]
    assert (bought["result"]["filled_credits"], sold["result"]["status"]) == ("0.006", "open")
    assert (offered["result"]["price"], purchased["result"]["content"]) == ("0.25", "42")
    assert "available" in refused["error"]
    assert astray["error"].startswith("No result")
    assert told["balances"]["tokens"] == 100_000 + 3_000 - 2_000 - 60
    assert told["market"]["tokens"]["asks"][0] == {"price": "0.002", "lots": 2, "orders": 1}
    assert [order["lots"] for order in told["open_orders"]] == [2]
    assert [result["title"] for result in told["results_on_offer"]] == ["Mine", "Answer"]
    assert other.account()["balances"]["credits"]["total"] == "0.106"


@pytest.mark.parametrize("content", ["x" * 200_000, json.loads("[" * 199 + "]" * 199)], ids=["long", "deep"])
def test_a_bought_result_cannot_jam_its_buyer(client, admin, root, provider, content):
    listed = admin.open(f"{root}/other").post("/api/results", title="Big", content=content, price="0")["id"]
    says(provider, {"name": "buy_result", "arguments": {"id": listed, "max_price": "0"}})
    says(provider, FINISH)
    assert [client.run(writer(), max_steps=1).status for _ in range(2)] == ["step_limit", "finished"]
    assert 0 < len(shown(provider)["last_results"][0]["start_of_result"]) <= 100_000


def test_a_402_saves_the_state_and_a_new_process_repeats_nothing(admin, agent, provider, in_a_process):
    admin.patch(f"/api/accounts/{agent.path}", caps={"credits": "0.10"})
    says(provider, write("first"), write("dear", credits="1"), write("last"), count=7)
    says(provider, FINISH)

    status, count, handoff = in_a_process()
    assert (status, count, [text for text, _ in in_a_process.lines()]) == ("handoff", "7", ["first"])
    admin.post(f"/api/handoffs/{handoff}/approve", increase="1")

    assert in_a_process() == ["finished", "7"]
    texts, keys = zip(*in_a_process.lines(), strict=True)
    assert (texts, len(set(keys)), len(provider.seen)) == (("first", "dear", "last"), 3, 2)


def test_a_402_on_thinking_leaves_the_task_open_until_it_is_finished(client, admin, provider):
    says(provider, write("a"), count=1)
    says(provider)
    says(provider, FINISH)
    done = []
    participant = writer(lambda line, key: done.append(line.text))
    with client.task("t", caps={"calls": 1}) as task:
        run = task.run(participant)
    assert (run.status, run.state.count, run.handoff.cap) == ("handoff", 1, "calls")
    admin.post(f"/api/handoffs/{run.handoff.id}/approve", increase=5)
    for status, outcome in [("step_limit", None), ("finished", "done")]:
        with client.task("t") as task:
            assert task.run(participant, max_steps=1).status == status
        assert admin.account(task.path)["outcome"] == outcome
    assert done == ["a"]


@pytest.mark.parametrize("idempotent", [False, True])
def test_after_a_crash_only_an_idempotent_action_is_tried_again(provider, in_a_process, idempotent):
    env = {"IDEMPOTENT": "1"} if idempotent else {}
    says(provider, write("a"), write("b"), write("c"))
    says(provider, FINISH)
    in_a_process(DIE_AFTER="b", **env)
    assert in_a_process(**env)[0] == "finished"
    lines = in_a_process.lines()
    assert "".join(text for text, _ in lines) == ("abbc" if idempotent else "abc")
    assert len({key for _, key in lines}) == 3
    assert ("may or may not" in str(shown(provider)["last_results"][1])) != idempotent


@pytest.mark.parametrize(("action", "route"), [(SELL, "/api/orders"), (OFFER, "/api/results")])
@pytest.mark.parametrize("later", ["same key", "other key", "next day"])
def test_a_built_in_action_cut_off_before_its_record_happens_once(
    relay, admin, owner, provider, action, route, later
):
    says(provider, action)
    says(provider, FINISH)
    relay.lose = [f"POST {route}"]
    with pytest.raises(FareboxError, match="did not answer"):
        Farebox(relay.url, owner.secret, retries=0).run(writer())
    if later == "next day":
        record = owner.get(f"/api/state/{owner.path}")
        owner.request(
            "PUT", f"/api/state/{owner.path}", record | {"written_at": record["written_at"] - 86_400}
        )
    key = admin.key(owner.path) if later == "other key" else owner

    assert Farebox(relay.url, key.secret).run(writer()).status == "finished"

    assert len(owner.get(route)["data"]) == 1
    assert ("result" in shown(provider)["last_results"][0]) == (later == "same key")


def test_a_write_whose_answer_is_lost_is_not_taken_for_another_runners(relay, agent, provider):
    says(provider, write("a"), FINISH, count=1)
    relay.lose, done = ["PUT /api/state"], []
    run = Farebox(relay.url, agent.secret).run(writer(lambda line, key: done.append(line.text)))
    assert (run.status, done) == ("finished", ["a"])


@pytest.mark.parametrize("earlier_steps", [0, 1])
async def test_of_two_runners_that_think_at_once_only_one_acts(farebox, agent, provider, earlier_steps):
    both, done = asyncio.Barrier(2), []

    def thinks(count):
        async def handler(request, seen):
            await both.wait()
            answer = {"state": {"count": count}, "actions": [write(str(count)), FINISH]}
            return web.json_response(completion(json.dumps(answer), usage=usage(50, 10)))

        return handler

    async def handler(line, key):
        done.append(int(line.text))

    async with AsyncFarebox(farebox.url, agent.secret) as client:
        for _ in range(earlier_steps):
            says(provider)
            await client.run(writer(), max_steps=1)
        provider.script(thinks(1), thinks(2))
        runs = await asyncio.gather(client.run(writer(handler)), client.run(writer(handler)))
    assert sorted(run.status for run in runs) == ["finished", "superseded"]
    assert done == [runs[0].state.count] == [runs[1].state.count]


def test_a_runner_that_starts_during_an_action_takes_over_without_repeating_it(client, provider):
    says(provider, write("a"), write("b"), FINISH)
    done, second = [], []

    def handler(line, key):
        done.append(line.text)
        if len(done) == 1:
            second.append(client.run(writer(handler)).status)

    assert (client.run(writer(handler)).status, second, done) == ("superseded", ["finished"], ["a", "b"])


def test_an_action_is_recorded_as_done_even_without_room_for_its_result(client, admin, agent, provider):
    admin.patch(f"/api/accounts/{agent.path}", caps={"storage_bytes": 1_000})
    says(provider, write("a"), FINISH)
    done = []
    participant = writer(lambda line, key: done.append(key) or "x" * 2_000, idempotent=True)
    run = client.run(participant)
    assert (run.status, run.handoff.cap) == ("handoff", "storage_bytes")
    assert (client.run(participant).status, len(done)) == ("finished", 1)


def test_a_handlers_bug_is_raised_and_the_state_stays(client, provider):
    says(provider, write("a"), FINISH, count=4)
    with pytest.raises(ZeroDivisionError):
        client.run(writer(lambda *_: 1 / 0))
    assert client.run(writer(lambda *_: 1 / 0)).state.count == 4


def test_an_async_action_is_refused_by_the_sync_client_before_anything_is_paid(client, provider):
    async def handler(line, key):
        pytest.fail("it was called")

    with pytest.raises(TypeError, match="AsyncFarebox"):
        client.run(writer(handler))
    assert not provider.seen


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"mine": True}, "no participant's record"),
        ({"format": 1, "id": "x", "state": {"count": "many"}}, "state.count"),
        ({"format": 1, "id": "x", "state": {}, "pending": [{"name": "gone"}]}, "gone"),
    ],
)
def test_a_stored_record_that_cannot_be_used_is_named_and_kept(client, agent, stored, cause):
    agent.request("PUT", f"/api/state/{agent.path}", stored)
    with pytest.raises(FareboxError, match=cause):
        client.run(writer())
    assert agent.get(f"/api/state/{agent.path}") == stored


def test_mistakes_in_setting_up_are_named(farebox):
    for name in ("write", "finish", "Two words"):
        with pytest.raises(ValueError, match=name):
            writer().action(name, Line)
    with pytest.raises(TypeError, match="instance"):
        Participant(goal="", model="m", state=Notes)
    with pytest.raises(ValueError, match="stream"):
        Participant(goal="", model="m", state=Notes(), options={"stream": True})
    with pytest.raises(FareboxError, match="account's key"):
        Farebox(farebox.url, ADMIN_TOKEN).run(writer())
