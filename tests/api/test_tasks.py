"""Tasks and sub-agents, by header and by key."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import nanos
from tests.support.tasks import HELLO, call, handoff_of, hold, loop_until_stopped, refusal, sdk, spend


def limits(account):
    return {name: cap["limit"] for name, cap in account["caps"].items()}


def test_a_header_makes_a_task_with_the_parents_task_caps(admin, root):
    key = admin.open(root, task_caps={"credits": "0.5", "calls/day": 9})
    sdk(key, Task="fix-1/reviewer", Task_Kind="fix").chat.completions.create(**HELLO)
    task, reviewer = key.account(f"{root}/fix-1"), key.account(f"{root}/fix-1/reviewer")
    assert (limits(task), limits(reviewer)) == ({"credits": "0.5", "calls/day": 9}, {})
    assert (task["task"], task["kind"], task["spent"]["calls"]) == (True, "fix", 1)


@pytest.mark.parametrize(("budget", "cap"), [("0.25", "0.25"), ("$0.25", "0.25"), ("9", "0.5")])
def test_the_budget_header_only_lowers_and_only_at_creation(admin, root, budget, cap):
    key = admin.open(root, task_caps={"credits": "0.5"})
    for sent in (budget, "0.4", "0.1"):
        assert call(key, "t", Task_Budget=sent).status_code == 200
        assert limits(key.account(f"{root}/t")) == {"credits": cap}


@pytest.mark.parametrize(
    ("header", "value"),
    [
        *(
            ("Task", name)
            for name in ("", "..", "../x", "a b", "a//b", "/a", "x" * 129, "/".join("abcdefgh"))
        ),
        *(("Task-Budget", amount) for amount in ("", "-1", "NaN", "1e99", "0,50", "lots", "0.0000000001")),
        ("Task-Kind", "k" * 201),
        ("Wrap-Up", "perhaps"),
    ],
)
def test_a_bad_header_is_named_and_changes_nothing(admin, root, provider, header, value):
    key = admin.open(root)
    response = key.chat(headers={"X-Farebox-Task": "t", f"X-Farebox-{header}": value})
    assert refusal(response) == (400, "invalid_request")
    assert f"X-Farebox-{header} " in response.json()["error"]["message"]
    assert (provider.calls, key.account()["children"]) == (0, 0)


def test_task_header_names_the_task_and_follows_a_change(admin, root):
    key = admin.open(root, task_header="X-Run", task_caps={"calls": 1})
    headers = {"x-run": "one", "x-job": "two", "X-Farebox-Task": "ignored"}
    assert [key.chat(headers=headers).status_code for _ in range(2)] == [200, 402]
    admin.patch(f"/api/accounts/{root}", task_header="x-job")
    assert key.chat(headers=headers).status_code == 200
    assert [row["path"] for row in key.get("/api/accounts")["data"]] == [root, f"{root}/one", f"{root}/two"]
    secret = admin.request("PATCH", f"/api/accounts/{root}", {"task_header": "Authorization"})
    assert refusal(secret) == (400, "invalid_request")


def test_task_caps_bind_whatever_an_agent_makes(admin, root):
    key = admin.open(root, task_caps={"credits": "0.5"})
    assert limits(key.post("/api/accounts", path=f"{root}/a", caps={"credits": "9"})) == {"credits": "0.5"}
    key.post("/api/accounts", path=f"{root}/b/deep")
    assert limits(key.account(f"{root}/b")) == {"credits": "0.5"}
    assert limits(admin.post("/api/accounts", path=f"{root}/c", task=True)) == {"credits": "0.5"}
    assert limits(admin.post("/api/accounts", path=f"{root}/team")) == {}


def test_spawned_copies_together_stay_inside_the_cap(admin, root, provider):
    task = admin.open(f"{root}/task", caps={"credits": "0.005"})
    copies = [sdk(task, Task=f"h{number}/helper", Task_Budget="100") for number in range(8)]
    copies += [sdk(task.open(f"{task.path}/k{number}", caps={"credits": "100"})) for number in range(8)]
    with ThreadPoolExecutor(len(copies)) as pool:
        stops = [error["handoff"] for error in pool.map(loop_until_stopped, copies)]
    assert nanos("0.004") < provider.bill_nanos == nanos(task.account()["spent"]["credits"]) <= nanos("0.005")
    assert len({stop["id"] for stop in stops}) == 1 and stops[0]["blocked_by"]["account"] == task.path


def test_three_children_of_sixty_cents_share_a_dollar(admin, root):
    parent = admin.open(root, caps={"credits": "1"})
    a, b, c = (parent.open(f"{root}/{name}", caps={"credits": "0.60"}) for name in "abc")
    spend(a, "0.60")
    spend(b, "0.40")
    response = call(c)
    assert (handoff_of(response)["account"], handoff_of(response)["blocked_by"]["account"]) == (c.path, root)
    assert response.json()["error"]["message"].startswith(f"{root} has $0.00 left of its $1.00 cap")


def test_an_outcome_closes_the_task_and_its_sub_agents_for_good(admin, root):
    task = admin.open(f"{root}/task")
    helper = task.open(f"{task.path}/helper")
    closed = task.post("/api/outcomes", outcome=" Done ", value="$3")
    assert (closed["state"], closed["outcome"], closed["value"]) == ("closed", "done", "3")
    assert refusal(call(helper)) == refusal(call(task, "new")) == (403, "account_closed")
    assert (helper.account()["state"], helper.account()["outcome"]) == ("closed", None)
    assert task.post("/api/outcomes", outcome="done", value=3) == closed
    assert refusal(task.request("POST", "/api/outcomes", {"outcome": "failed"})) == (409, "conflict")
    assert admin.request("PATCH", f"/api/accounts/{task.path}", {"state": "open"}).status_code == 403


def test_an_outcome_without_an_account_does_not_close_the_team(admin, root):
    team = admin.open(root, task_caps={"credits": "1"})
    call(team, "t")
    response = team.request("POST", "/api/outcomes", {"outcome": "done"})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "account")
    assert team.post("/api/outcomes", account=f"{root}/t", outcome="done")["outcome"] == "done"
    assert call(team, "next").status_code == 200


def test_a_call_in_flight_when_its_task_closes_is_still_charged(admin, root, provider):
    task = admin.open(f"{root}/task")

    async def close_first(request, seen):
        task.post("/api/outcomes", outcome="failed")
        return await provider.honest(request, seen)

    provider.script(close_first)
    assert call(task).status_code == 200
    assert nanos(task.account()["spent"]["credits"]) == provider.bill_nanos > 0


def test_pausing_stops_a_subtree_until_a_manager_resumes_it(admin, root):
    manager, agent = admin.open(root, "manager"), admin.key(root)
    below, beside = admin.open(f"{root}/team/task"), admin.open(f"{root}/other")
    agent.patch(f"/api/accounts/{root}/team", state="paused")
    assert refusal(call(below)) == refusal(hold(below, "1")) == (403, "account_paused")
    assert refusal(call(agent, "team/new")) == (403, "account_paused")
    assert (below.account()["state"], call(beside).status_code) == ("paused", 200)
    assert agent.request("PATCH", f"/api/accounts/{root}/team", {"state": "open"}).status_code == 403
    manager.patch(f"/api/accounts/{root}/team", state="open")
    assert call(below).status_code == 200


def test_closing_a_large_subtree_reaches_every_account(admin, root):
    key = admin.open(f"{root}/team")
    for number in range(90):
        key.post("/api/accounts", path=f"{key.path}/t{number}", task=True)
        key.post("/api/accounts", path=f"{key.path}/t{number}/a/b/c/d/e")
    beside = admin.open(f"{root}/team-b")
    admin.patch(f"/api/accounts/{key.path}", state="closed")
    rows = key.get("/api/accounts", limit=1000)["data"]
    assert len(rows) == 541 and all(row["closed_at"] for row in rows)
    assert [row["outcome"] for row in rows if row["outcome"]] == ["abandoned"] * 90
    assert call(beside).status_code == 200

    admin.patch(f"/api/accounts/{key.path}", state="open")
    assert (call(key).status_code, call(key, "t1").status_code) == (200, 403)
