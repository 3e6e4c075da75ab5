"""Accounts, inherited settings and keys, and the conventions of the API that they show."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import Api
from tests.support.tasks import call, handoff_of, refusal

LOOSER_AND_TIGHTER = {
    "models": (["sim/*"], ["sim/m"]),
    "open_ended": ("allow", ["web_search"]),
    "may_buy": (True, False),
    "output_limit": ("flexible", "strict"),
    "on_cap": ("wait", "stop"),
    "abandon_after_hours": (48, 24),
}


def patch(key, path, **fields):
    return key.request("PATCH", f"/api/accounts/{path}", fields).status_code


def test_patch_merges_and_null_removes(admin, root):
    admin.post(
        "/api/accounts",
        path=root,
        caps={" Credits / Day ": "$5", "calls": "10"},
        labels={"a": "1", "b": "2"},
        balances={"tokens": 0},
        goal="g",
        on_cap="STOP",
    )
    changed = admin.patch(
        f"/api/accounts/{root}", caps={"calls": None, "credits": 0.1}, labels={"a": None}, on_cap=None
    )
    assert {name: cap["limit"] for name, cap in changed["caps"].items()} == {
        "credits": "0.1",
        "credits/day": "5",
    }
    assert (changed["labels"], changed["goal"], changed["on_cap"]) == ({"b": "2"}, "g", "handoff")
    emptied = admin.patch(f"/api/accounts/{root}", caps=None, labels=None, balances=None, goal=None)
    assert [emptied[name] for name in ("caps", "labels", "balances", "goal")] == [{}, {}, {}, None]


def test_changes_at_once_are_all_kept(admin, root):
    admin.post("/api/accounts", path=root)
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(lambda number: patch(admin, root, labels={f"l{number}": "x"}), range(12))) == {
            200
        }
    assert len(admin.account(root)["labels"]) == 12


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"cap": {}}', "cap: there is no such field"),
        (b'{"caps": {"credits": "-1"}}', "is negative"),
        (b'{"caps": {"credits": "1,000"}}', "ambiguous"),
        (b'{"caps": {"credits": 1e400}}', "above the largest"),
        (b'{"caps": {"credits/year": 1}}', "not a period"),
        (b'{"caps": {"credits": 1, "Credits": 9}}', "given twice"),
        (b'{"caps": {"tokens": true}}', "not a number"),
        (b'{"timezone": "Mars/Base"}', "not a time zone"),
        (b'{"kind": "a\\u001b[2J"}', "printable"),
        (b'{"goal": "\\ud800"}', "not valid JSON"),
        (b'{"caps": {"credits": NaN}}', "not valid JSON"),
        (b"[]", "JSON object"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(admin, root, body, cause):
    before = admin.post("/api/accounts", path=root, caps={"credits": "1"})
    response = admin.request("PATCH", f"/api/accounts/{root}", content=body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert admin.account(root) == before


@pytest.mark.parametrize("name", LOOSER_AND_TIGHTER)
def test_an_agent_only_tightens_and_a_manager_loosens_no_further_than_its_own(admin, root, name):
    loose, tight = ({name: value} for value in LOOSER_AND_TIGHTER[name])
    manager, agent, child = admin.open(root, "manager", **loose), admin.key(root), f"{root}/child"
    assert agent.post("/api/accounts", path=child)[name] == loose[name]
    assert patch(agent, child, **tight) == 200
    assert patch(agent, child, **loose) == patch(agent, child, **{name: None}) == 403
    assert agent.request("POST", "/api/accounts", {"path": f"{child}/x", **loose}).status_code == 403
    assert patch(manager, child, **{name: None}) == 200
    admin.patch(f"/api/accounts/{root}", **tight)
    assert patch(manager, child, **loose) == patch(manager, root, **loose) == 403
    assert patch(admin, child, **loose) == 200


@pytest.mark.parametrize("role", ["agent", "manager"])
def test_a_permission_that_a_key_granted_ends_with_its_own(admin, root, role):
    key = admin.open(root, role)
    child = key.open(f"{root}/child", models=["sim/m"])
    assert call(child).status_code == 200
    admin.patch(f"/api/accounts/{root}", models=["other"])
    assert refusal(call(child)) == (403, "model_not_allowed")


def test_what_an_agent_set_is_no_way_round_a_later_restriction_in_between(admin, root):
    deep = admin.open(root).open(f"{root}/team/deep", models=["sim/m"])
    admin.patch(f"/api/accounts/{root}/team", models=["other"])
    assert refusal(call(deep)) == (403, "model_not_allowed")


def test_a_key_is_shown_once_stored_as_a_hash_and_taken_in_three_headers(farebox, admin, root, redis_server):
    key = admin.open(root)
    assert admin.get(f"/api/keys/{key.id}")["last_used_at"] is None
    for header in (
        {"Authorization": f"bearer {key.secret}"},
        {"x-api-key": key.secret},
        {"api-key": key.secret},
    ):
        assert farebox.http.get(f"{farebox.url}/api/me", headers=header).json()["key_id"] == key.id
    [listed] = admin.get("/api/keys", account=root)["data"]
    assert listed["last_used_at"] and "key" not in listed
    mistyped = key.secret[:-1] + ("0" if key.secret[-1] != "0" else "1")
    assert refusal(call(Api(farebox, mistyped))) == (401, "invalid_api_key")
    written = b"".join(path.read_bytes() for path in redis_server.folder.rglob("*.aof"))
    assert key.id.encode() in written and key.secret[-40:].encode() not in written


def test_revoking_ends_the_keys_that_a_key_made_unless_they_are_kept(admin, root):
    top = admin.open(root)
    middle = top.open(f"{root}/a")
    bottom, independent = middle.open(f"{root}/a/b"), admin.key(f"{root}/a/b")

    def working():
        return [call(key).status_code == 200 for key in (top, middle, bottom, independent)]

    admin.delete(f"/api/keys/{top.id}", keep_children=True)
    assert working() == [False, True, True, True]
    admin.delete(f"/api/keys/{top.id}")
    assert working() == [False, False, False, True]
    admin.delete(f"/api/keys/{top.id}", keep_children=True)
    assert working() == [False, False, False, True]
    assert refusal(admin.request("POST", f"/api/keys/{bottom.id}/rotate")) == (409, "conflict")


@pytest.mark.parametrize("expiry", ["2001-01-01T00:00:00Z", "2999-01-01T00:00:00", "soon", 5])
def test_an_expiry_is_a_future_time_with_a_zone(admin, root, expiry):
    admin.post("/api/accounts", path=root)
    response = admin.request("POST", "/api/keys", {"account": root, "expires_at": expiry})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "expires_at")


def once(key, path, body, idempotency_key):
    return key.request("POST", path, body, headers={"Idempotency-Key": idempotency_key})


def test_a_repeated_post_gets_the_first_answer(admin, root):
    with ThreadPoolExecutor(5) as pool:
        body = {"path": root, "caps": {"credits": "0"}}
        answers = list(pool.map(lambda _: once(admin, "/api/accounts", body, root), range(5)))
    assert {(answer.status_code, answer.text) for answer in answers} == {(200, answers[0].text)}
    assert refusal(admin.request("POST", "/api/accounts", body)) == (409, "conflict")
    assert refusal(once(admin, "/api/accounts", {"path": f"{root}/x"}, root)) == (
        409,
        "idempotency_key_reused",
    )

    approve = f"/api/handoffs/{handoff_of(call(admin.key(root)))['id']}/approve"
    first, second = (once(admin, approve, {"increase": "1"}, f"{root}-approve") for _ in range(2))
    assert (second.status_code, second.json()) == (200, first.json())
    assert admin.account(root)["caps"]["credits"]["limit"] == "1"


def test_a_secret_is_never_replayed_and_each_credential_has_its_own_idempotency_keys(farebox, admin, root):
    manager, body = admin.open(root, "manager"), {"account": f"{root}/a"}
    assert once(manager, "/api/keys", body, root).status_code == 404
    admin.post("/api/accounts", path=f"{root}/a")
    first, replayed = (once(manager, "/api/keys", body, root).json() for _ in range(2))
    assert first["key"] and replayed == first | {"key": None}
    assert once(admin, "/api/keys", body, root).json()["id"] != first["id"]
    rotate = f"/api/keys/{first['id']}/rotate"
    rotated, replayed = (once(manager, rotate, {"grace_seconds": 0}, "r").json() for _ in range(2))
    assert replayed["key"] is None and call(Api(farebox, rotated["key"])).status_code == 200


def pages(key, route, limit, **query):
    rows, cursor = [], ""
    while cursor is not None:
        page = key.get(route, limit=limit, cursor=cursor, **query)
        assert len(page["data"]) <= limit
        rows, cursor = rows + page["data"], page["next"]
    return rows


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_pages_together_hold_every_row_once(admin, root, limit):
    key = admin.open(root)
    # These sort on either side of "a/".
    paths = [f"{root}/{name}" for name in ("a", "a/x", "a/x/y", "a-b", "a.b", "a0", "b")]
    for path in paths:
        handoff_of(call(key.open(path, caps={"credits": "0"} if path.count("/") == 1 else {})))

    def listed(route, field, **query):
        return sorted(row[field] for row in pages(key, route, limit, **query))

    children = sorted(path for path in paths if path.count("/") == 1)
    assert listed("/api/accounts", "path") == listed("/api/keys", "account") == sorted([root, *paths])
    assert listed("/api/accounts", "path", under=paths[0]) == paths[:3]
    assert listed("/api/accounts", "path", search="A/X") == paths[1:3]
    assert listed("/api/accounts", "path", children=True) == listed("/api/handoffs", "account") == children


def test_the_admin_pages_through_every_tree(admin, root):
    for suffix in "abc":
        admin.post("/api/accounts", path=f"{root}{suffix}/x")
    found = [row["path"] for row in pages(admin, "/api/accounts", 1, search=root)]
    assert found == [f"{root}{suffix}{child}" for suffix in "abc" for child in ("", "/x")]
