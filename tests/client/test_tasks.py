"""Tasks, their handoffs and their holds, with the real SDKs."""

import asyncio
import contextlib
import threading
from decimal import Decimal

import anthropic
import openai
import pytest

from gateway.client import AsyncFarebox, BudgetExceeded, Farebox, FareboxError, Handoff
from tests.support.servers import ADMIN_TOKEN, nanos

CHAT = {"model": "sim/m", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 100}
TOO_LITTLE = "0.000001"
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [{"type": "text", "text": "ok"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 10, "output_tokens": 5},
}


def with_openai(task):
    return openai.OpenAI(**task.openai).chat.completions.create(**CHAT)


def with_anthropic(task):
    return anthropic.Anthropic(**task.anthropic).messages.create(**CHAT)


def with_a_hold(task):
    with task.hold(credits="0.01"):
        pass


def ending(admin, task):
    account = admin.account(task.path)
    return account["state"], account["outcome"]


def test_a_task_pays_for_its_calls_sub_tasks_and_holds(client, admin, agent, provider):
    with client.task("fix-1234", budget="$0.50", kind="fix", goal="Fix it", caps={"calls": 5}) as task:
        with_openai(task)
        with task.task("reviewer", budget=0.1) as reviewer:
            with_openai(reviewer)
        with task.hold(credits="0.05") as hold:
            hold.settle(credits="0.02")
        task.finish(value="5")
    account = admin.account(f"{agent.path}/fix-1234")
    assert [account[name] for name in ("task", "kind", "goal")] == [True, "fix", "Fix it"]
    assert (account["outcome"], account["value"]) == ("done", "5")
    assert {name: cap["limit"] for name, cap in account["caps"].items()} == {"credits": "0.5", "calls": 5}
    assert nanos(account["spent"]["credits"]) == provider.bill_nanos + nanos("0.02")
    assert (reviewer.path, ending(admin, reviewer)) == (f"{task.path}/reviewer", ("closed", "done"))


def test_anthropics_sdk_spends_from_the_task(client, admin, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-users-own")
    provider.answer(MESSAGE)
    with client.task("t", budget="0.50") as task:
        assert with_anthropic(task).content[0].text == "ok"
    assert admin.account(task.path)["spent"]["tokens"] == 15


@pytest.mark.parametrize(
    ("error", "expected"), [(ValueError, ("closed", "failed")), (KeyboardInterrupt, ("open", None))]
)
def test_an_error_fails_the_task_and_an_interrupt_leaves_it(client, admin, error, expected):
    with pytest.raises(error), client.task("t") as task:
        raise error
    assert ending(admin, task) == expected


@pytest.mark.parametrize("spend", [with_openai, with_anthropic, with_a_hold])
def test_a_402_becomes_a_handoff_and_leaves_the_task_and_its_parent_open(client, admin, spend):
    with (
        pytest.raises(BudgetExceeded) as stop,
        client.task("t", budget=TOO_LITTLE) as task,
        task.task("sub") as sub,
    ):
        spend(sub)
    handoff = stop.value.handoff
    assert (handoff.status, handoff.account, handoff.blocking_account) == ("open", sub.path, task.path)
    assert (handoff.cap, handoff.limit, handoff.can_resume) == ("credits", Decimal(TOO_LITTLE), False)
    assert handoff.url in str(stop.value)
    assert ending(admin, task) == ending(admin, sub) == ("open", None)


def test_a_stopped_task_resumes_with_what_was_approved(client, admin):
    with pytest.raises(BudgetExceeded) as stop, client.task("t", budget=TOO_LITTLE) as first:
        with_openai(first)
    handoff = stop.value.handoff
    assert client.wait(handoff, timeout=0.05).status == "open"
    threading.Timer(0.1, admin.post, [f"/api/handoffs/{handoff.id}/approve"], {"increase": "1"}).start()
    assert client.wait(handoff).can_resume
    with client.task("t", budget=TOO_LITTLE) as second:
        with_openai(second)
    assert (first.resumed, second.resumed, ending(admin, second)) == (False, True, ("closed", "done"))


def test_a_wait_outlasts_lost_answers_and_reports_a_denial(relay, agent, admin):
    client = Farebox(relay.url, agent.secret, retries=0)
    with pytest.raises(BudgetExceeded) as stop, client.task("t", budget=0) as task:
        with_a_hold(task)
    admin.post(f"/api/handoffs/{stop.value.handoff.id}/deny", reason="Enough.")
    relay.lose = ["GET /api/handoffs/"]
    decided = client.wait(stop.value.handoff.id)
    assert (decided.status, decided.reason, decided.can_resume) == ("denied", "Enough.", False)


@pytest.mark.parametrize("on_cap", ["handoff", "stop"])
@pytest.mark.parametrize("capped", ["task", "team"])
def test_a_402_that_the_block_swallows_is_not_a_success(client, admin, root, on_cap, capped):
    admin.patch(f"/api/accounts/{root}", on_cap=on_cap, caps={"credits": "0" if capped == "team" else "1"})
    with (
        client.task("t", budget="0" if capped == "task" else "1") as task,
        contextlib.suppress(BudgetExceeded),
    ):
        with_a_hold(task)
    with client.task("sibling") as sibling:
        pass
    assert (ending(admin, task), ending(admin, sibling)) == (("open", None), ("closed", "done"))


def test_a_wrapped_402_keeps_its_wrapper_and_the_task_stays_open(client, admin):
    with pytest.raises(ExceptionGroup) as raised, client.task("t", budget=TOO_LITTLE) as task:
        try:
            with_openai(task)
        except openai.APIError as error:
            refused = error
        raise ExceptionGroup("agents", [ValueError(), refused])
    assert Handoff.from_error(raised.value).account == task.path
    assert Handoff.from_error(ValueError()) is None
    assert ending(admin, task) == ("open", None)


def test_an_error_is_put_down_to_a_402_only_while_that_stands(client, admin):
    with pytest.raises(RuntimeError), client.task("t", budget="0") as task:
        try:
            with_a_hold(task)
        except BudgetExceeded:
            raise RuntimeError from None
    assert ending(admin, task) == ("open", None)
    try:
        with_a_hold(task)
    except BudgetExceeded as stop:
        admin.post(f"/api/handoffs/{stop.handoff.id}/approve")
        with pytest.raises(RuntimeError) as raised, client.task("t"):
            raise RuntimeError  # noqa: B904
    assert Handoff.from_error(raised.value) is None
    assert ending(admin, task) == ("closed", "failed")


def test_a_paused_task_is_not_failed(client, admin):
    with pytest.raises(openai.PermissionDeniedError), client.task("t") as task:
        admin.patch(f"/api/accounts/{task.path}", state="paused")
        with_openai(task)
    assert ending(admin, task) == ("paused", None)


def test_only_an_open_task_is_resumed(client, admin, agent):
    admin.post("/api/accounts", path=f"{agent.path}/team")
    with client.task("over"):
        pass
    for name, cause in [
        ("team", "not a task"),
        ("over", r"closed \(done\)"),
        ("a b", "path"),
        ("", "path|own"),
    ]:
        with pytest.raises(FareboxError, match=cause), client.task(name):
            pytest.fail("it was entered")
    assert admin.account(f"{agent.path}/team")["state"] == agent.account()["state"] == "open"


def test_the_admin_names_a_task_by_its_path(farebox, admin, root):
    client = Farebox(farebox.url, ADMIN_TOKEN)
    with pytest.raises(FareboxError, match="by its path"), client.task(root):
        pytest.fail("it was entered")
    with client.task(f"{root}/t", budget="1") as task:
        assert task.request("GET", "/api/me")["role"] == "agent"
    assert ending(admin, task) == ("closed", "done")


def test_a_task_survives_the_loss_of_each_answer(relay, agent, admin):
    relay.lose = ["POST /api/accounts", "POST /api/keys", "POST /api/holds", "POST /api/outcomes"]
    with Farebox(relay.url, agent.secret).task("t", budget="1") as task:
        with_a_hold(task)
    account = admin.account(task.path)
    assert (task.resumed, account["outcome"]) == (False, "done")
    assert (account["spent"]["credits"], account["held"]["credits"]) == ("0.01", "0")


def test_a_hold_is_charged_in_full_unless_it_is_ended_otherwise(client, agent):
    with client.hold(credits="1", compute_ms=500, ttl_seconds=5, memo="job") as hold:
        assert agent.account()["held"]["compute_ms"] == 500
        before = agent.get(f"/api/holds/{hold.id}")["expires_at"]
        assert hold.extend(600)["expires_at"] > before
    with pytest.raises(ValueError), client.hold(credits="0.1"):
        raise ValueError
    with client.hold(credits="7") as hold:
        assert hold.release()["status"] == "released"
    with client.hold(credits="7", compute_ms=7) as hold:
        hold.settle(credits="0.01")
    with pytest.raises(FareboxError, match="more than"), client.hold(credits="0.001") as hold:
        hold.settle(credits="9")
    account = agent.account()
    assert (account["spent"]["credits"], account["spent"]["compute_ms"]) == ("1.111", 500)
    assert account["held"]["credits"] == "0"


def test_a_hold_that_ended_under_the_block_is_reported_without_hiding_its_error(client, agent):
    with pytest.raises(FareboxError, match="ended already"), client.hold(credits="1") as hold:
        agent.post(f"/api/holds/{hold.id}/release")
    with pytest.raises(ValueError, match="could not be settled"), client.hold(credits="1") as hold:
        agent.post(f"/api/holds/{hold.id}/release")
        raise ValueError


async def test_the_async_client_goes_the_same_way(farebox, agent, admin, provider):
    async def work():
        async with client.task("t", budget=TOO_LITTLE) as task, task.task("sub") as sub:
            await openai.AsyncOpenAI(**sub.openai).chat.completions.create(**CHAT)
            async with sub.hold(credits="0.05") as hold:
                await hold.extend(60)
                await hold.settle(credits="0.02")
            async with sub.hold(credits="0.05") as hold:
                await hold.release()

    async with AsyncFarebox(farebox.url, agent.secret) as client:
        with pytest.raises(BudgetExceeded) as stop:
            await work()
        waiting = asyncio.create_task(client.wait(stop.value.handoff))
        admin.post(f"/api/handoffs/{stop.value.handoff.id}/approve", increase="1")
        assert (await waiting).status == "approved"
        await work()
    account = admin.account(f"{agent.path}/t")
    assert account["outcome"] == "done"
    assert nanos(account["spent"]["credits"]) == provider.bill_nanos + nanos("0.02")


async def test_cancelling_settles_the_hold_and_leaves_the_task_open(farebox, agent, admin):
    async with AsyncFarebox(farebox.url, agent.secret) as client:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, client.task("t") as task, task.hold(credits="1"):
                limit.reschedule(0)
                await asyncio.sleep(60)
    account = admin.account(task.path)
    assert (account["state"], account["spent"]["credits"], account["held"]["credits"]) == ("open", "1", "0")
