"""Each of the six resources runs out, by a cap and by a balance."""

import pytest

from tests.support.economy import assert_audit_clean, message, owned, refusal


@pytest.fixture(params=["cap", "balance"])
def kind(request):
    return request.param


@pytest.fixture
def limited(admin, root, kind):
    """Makes an account with a limit on one resource, and gives a key to an account below it."""

    def make(resource, amount):
        admin.post("/api/accounts", path=f"{root}/team", **{f"{kind}s": {resource: amount}})
        return admin.open(f"{root}/team/agent")

    yield make
    assert_audit_clean(admin, root)


def blocker(response):
    assert refusal(response) == (402, "budget_exceeded")
    blocked_by = response.json()["error"]["handoff"]["blocked_by"]
    return blocked_by["kind"], blocked_by["cap"]


@pytest.mark.parametrize(
    ("resource", "amount"),
    [
        ("credits", "0.002"),
        ("tokens", 1_000),
        ("calls", 3),
        ("compute_ms", 1_000),
        ("bandwidth_bytes", 5_000),
    ],
)
def test_calls_use_a_resource_up_and_go_on_once_there_is_more(
    admin, root, provider, limited, kind, resource, amount
):
    agent = limited(resource, amount)
    wishes = {"tokens": "100", "seconds": "0.2" if resource == "compute_ms" else "0"}
    responses = [agent.chat(metadata=wishes) for _ in range(10)]
    assert responses[0].status_code == 200
    assert blocker(responses[-1]) == (kind, resource)
    team = admin.account(f"{root}/team")
    spent, limit = float(team["spent"][resource]), team[f"{kind}s"][resource]
    assert float(amount) / 2 < spent <= float(amount)
    assert float(limit["available"]) == pytest.approx(float(amount) - spent)
    assert provider.calls == team["spent"]["calls"] < 10
    [handoff] = admin.get("/api/handoffs", account=root, status="open")["data"]
    admin.post(f"/api/handoffs/{handoff['id']}/approve", increase=amount)
    assert agent.chat(metadata=wishes).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("resource", "amount", "wishes"),
    [("compute_ms", 400, {"seconds": "2"}), ("bandwidth_bytes", 2_000, {"tokens": "2000"})],
)
def test_a_call_that_outruns_its_slice_is_cut_and_charged_no_more(
    admin, root, limited, kind, resource, amount, wishes, stream
):
    agent = limited(resource, amount)
    cut = agent.chat(metadata=wishes, stream=stream, max_tokens=2_000)
    assert "budget_slice_exceeded" in cut.text and "[DONE]" not in cut.text
    assert stream or cut.status_code == 402
    account = agent.account()
    assert (account["spent"][resource], account["held"][resource]) == (amount, 0)
    assert len(admin.get("/api/handoffs", account=root, status="open")["data"]) == 1
    assert blocker(agent.chat()) == (kind, resource)


def test_time_and_bytes_are_metered_where_nothing_limits_them(admin, root, provider):
    agent = admin.open(root)
    response = agent.chat(metadata={"seconds": "0.05"})
    charged = agent.call_of(response)["charged"]
    assert charged["bandwidth_bytes"] == len(response.request.content) + len(response.content)
    assert charged["compute_ms"] >= 50


def test_storage_fills_up_and_deleting_frees_it(limited, kind):
    agent = limited("storage_bytes", 100)
    state, offer = f"/api/state/{agent.path}", {"title": "T", "content": "x" * 40, "price": 0}

    def store(size):
        return agent.request("PUT", state, "x" * (size - 2))

    result = agent.post("/api/results", **offer)
    assert store(60).status_code == store(60).status_code == 200
    assert (
        blocker(store(61)) == blocker(agent.request("POST", "/api/results", offer)) == (kind, "storage_bytes")
    )
    assert agent.chat().status_code == 200
    agent.delete(f"/api/results/{result['id']}")
    assert store(100).status_code == 200
    agent.delete(state)
    account = agent.account()
    assert account["held"]["storage_bytes"] == account["spent"]["storage_bytes"] == 0
    assert agent.get("/api/handoffs", status="open")["data"] == []


def test_a_cap_binds_an_owner_with_a_full_balance(admin, root):
    owner = admin.open(f"{root}/owner", balances={"calls": 100}, caps={"calls": 1})
    assert owner.chat().status_code == 200
    assert "of its 1 calls cap" in message(owner.chat())
    assert owned(owner, "calls") == (99, 0)
