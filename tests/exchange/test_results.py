"""The results market, over HTTP."""

import pytest

from tests.support.economy import assert_audit_clean, at_once, every_row, figures, message, owned, refusal


@pytest.fixture
def author(admin, root):
    yield admin.open(f"{root}/author", balances={"credits": 0, "storage_bytes": 100})
    assert_audit_clean(admin, root)


@pytest.fixture
def buyer(admin, root):
    return admin.open(f"{root}/buyer", balances={"credits": 10})


def offer(api, price="2", content="the answer", **fields):
    return "/api/results/" + api.post("/api/results", title="T", content=content, price=price, **fields)["id"]


def try_buy(api, result, **body):
    return api.request("POST", f"{result}/buy", body)


def test_the_tree_sees_a_title_and_only_buyers_the_content(admin, root, author, buyer):
    result, other = offer(author), admin.open(f"{root}/other")
    assert author.get(result)["content"] == "the answer"
    for view in (buyer.get(result), *buyer.get("/api/results")["data"]):
        assert (view["title"], view["readable"], "content" in view) == ("T", False, False)
    bought = buyer.post(f"{result}/buy")
    assert (bought["content"], bought["paid"]) == ("the answer", "2")
    assert (owned(buyer, "credits"), owned(author, "credits")) == (("8", "0"), ("2", "0"))
    assert "content" in buyer.get(result) and "content" not in other.get(result)
    assert other.request("GET", result, params={"account": buyer.path}).status_code == 404
    stranger = admin.open(f"{root}-other", balances={"credits": 10})
    assert (
        refusal(stranger.request("GET", result)) == refusal(try_buy(stranger, result)) == (404, "not_found")
    )


@pytest.mark.parametrize("content", [" text é\n", "", {"a": [1, 0.1, None], "n": 2**70}, [], None, 0])
def test_content_comes_back_as_it_was_offered(author, buyer, content):
    assert buyer.post(f"{offer(author, content=content)}/buy")["content"] == content


def test_racing_purchases_by_one_buyer_pay_once(author, buyer):
    result = offer(author)
    assert sorted(at_once(10, lambda _: buyer.post(f"{result}/buy")["paid"])) == ["0"] * 9 + ["2"]
    assert (owned(buyer, "credits"), author.get(result)["sales"]) == (("8", "0"), 1)


def test_a_refused_purchase_gives_no_access_and_moves_nothing(admin, root, author, buyer):
    result, pauper = offer(author, "11"), admin.open(f"{root}/pauper")
    assert refusal(try_buy(buyer, result)) == (402, "budget_exceeded")
    before = figures(admin, root)
    assert "above max_price" in message(try_buy(buyer, result, max_price="10.99"))
    assert "no balance of credits" in message(try_buy(pauper, result))
    assert "never trades with itself" in message(try_buy(author, result))
    assert refusal(try_buy(buyer, result, max_price=-1)) == (400, "invalid_request")
    assert refusal(buyer.request("DELETE", result)) == (404, "not_found")
    assert figures(admin, root) == before
    assert not buyer.get(result)["readable"]
    assert owned(buyer, "credits") == ("10", "0")


def test_an_account_under_an_owner_needs_may_buy(admin, author, buyer):
    result, task = offer(author), admin.open(f"{buyer.path}/team/task")
    assert "may_buy" in message(try_buy(task, result))
    assert task.post(f"{offer(author, '0')}/buy")["content"] == "the answer"
    admin.patch(f"/api/accounts/{buyer.path}/team", may_buy=True)
    assert task.post(f"{result}/buy")["paid"] == "2"
    assert owned(buyer, "credits") == ("8", "0")
    assert refusal(try_buy(task, offer(buyer))) == (409, "conflict")


def test_an_agent_cannot_pay_itself_from_a_balance_below_it(admin, author):
    child = admin.open(f"{author.path}/child", balances={"credits": 5})
    assert refusal(try_buy(author, offer(author), account=child.path)) == (403, "forbidden")
    assert owned(child, "credits") == ("5", "0")


def test_a_purchase_counts_from_the_buyer_up_to_its_owner_and_no_further(admin, root, author, buyer):
    admin.patch(f"/api/accounts/{root}", caps={"credits": "0.01"})
    admin.patch(f"/api/accounts/{buyer.path}", caps={"credits/day": "5"}, may_buy=True)
    task = admin.open(f"{buyer.path}/task", caps={"credits": "3"})
    task.post(f"{offer(author)}/buy")
    assert try_buy(task, offer(author)).json()["error"]["handoff"]["blocked_by"]["account"] == task.path
    assert try_buy(buyer, offer(author, "4")).json()["error"]["handoff"]["blocked_by"]["cap"] == "credits/day"
    assert [admin.account(path)["spent"]["credits"] for path in (task.path, buyer.path, root)] == list("220")
    assert admin.get("/api/reports/spend", under=root)["data"] == []


def test_what_a_sub_agent_buys_from_outside_with_its_own_credits_is_part_of_the_tasks_cost(
    admin, root, author
):
    one, two = (admin.open(f"{root}/task/{name}", balances={"credits": 9}) for name in ("one", "two"))
    one.post(f"{offer(author)}/buy")
    one.post(f"{offer(two, '5')}/buy")
    admin.post("/api/outcomes", account=f"{root}/task", outcome="done")
    assert admin.get("/api/reports/tasks", under=root)["data"][0]["cost"] == "2"


def test_a_sale_after_its_author_closed_pays_the_owner_above(admin, root, author, buyer):
    task = admin.open(f"{author.path}/task", balances={"credits": 0})
    result = offer(task)
    task.post("/api/outcomes", outcome="done")
    buyer.post(f"{result}/buy")
    assert (owned(task, "credits"), owned(author, "credits")) == (("0", "0"), ("2", "0"))


def test_withdrawing_frees_the_storage_and_ends_the_sale(author, buyer):
    results = [offer(author, content="é" * 10) for _ in range(5)]
    assert [row["id"] for row in every_row(buyer, "/api/results", limit=2)] == [
        result.rpartition("/")[2] for result in reversed(results)
    ]
    assert owned(author, "storage_bytes") == (100, 100)
    author.delete(results[0])
    assert owned(author, "storage_bytes") == (100, 80)
    assert refusal(try_buy(buyer, results[0])) == refusal(author.request("GET", results[0]))


def test_bad_offers_move_no_figure(admin, root, author):
    unpaid = admin.open(f"{root}/unpaid")
    before = figures(admin, root)
    for fields, status in [
        ({"price": "-1"}, 400),
        ({"price": 10**8}, 400),
        ({"price": "0.0000000001"}, 400),
        ({"title": " "}, 400),
        ({"title": "a\x1b[2J"}, 400),
        ({"content": "x" * 8_000_001}, 413),
    ]:
        body = {"title": "T", "content": "c", "price": 1, **fields}
        assert author.request("POST", "/api/results", body).status_code == status
    assert "no balance" in message(unpaid.request("POST", "/api/results", {**body, "content": "c"}))
    assert figures(admin, root) == before
