"""Transfers, orders and results."""

import pytest


@pytest.fixture
def owners(admin, root):
    return (
        admin.open(f"{root}/seller", balances={"credits": "0", "tokens": 50_000}),
        admin.open(f"{root}/buyer", balances={"credits": "5", "tokens": 0}),
    )


def owned(owner):
    return {name: balance["total"] for name, balance in owner.account()["balances"].items()}


def test_nothing_is_issued_by_leaving_out_from(cli, owners):
    seller, buyer = owners
    assert "--issue" in cli("transfer", "1", "credits", "--to", seller.path, code=2).stderr
    cli("transfer", "$2", "credits", "--to", seller.path, "--issue")
    cli("transfer", "1000", "tokens", "--from", seller.path, "--to", buyer.path)
    cli.as_key(buyer)("transfer", "0.5", "credits", "--to", seller.path)
    cli.as_key(buyer)("transfer", "99", "credits", "--to", seller.path, code=6)
    assert owned(seller) == {"credits": "2.5", "tokens": 49_000}


def test_an_order_is_placed_filled_in_part_and_cancelled(cli, owners, root):
    seller, buyer = owners
    id = cli.as_key(seller).json("orders", "place", "sell", "10", "tokens", "--price", "0.002")["id"]
    bought = cli("orders", "place", "buy", "4", "tokens", "--price", "0.003", "--account", buyer.path).stdout
    assert "4 filled, for $0.008" in bought
    assert cli("book", root).stdout.splitlines()[-1].split() == ["│", "$0.002", "6", "1"]
    assert f"{seller.path} → {buyer.path}" in cli("trades", root).stdout
    assert id in cli("orders", "list", root).stdout
    assert "cancelled" in cli("orders", "cancel", id).stdout
    assert cli.json("orders", "list", root) == []
    assert f"from {seller.path}" in cli("journal", root, "--kind", "trade").stdout
    hidden = cli.as_key(buyer)("journal", "--kind", "trade").stdout
    assert "4 lots" in hidden
    assert "from" not in hidden
    assert "order_ended" in cli("journal", root).stdout


def test_a_result_is_sold_and_read_back_unchanged(cli, owners, root):
    seller, buyer = (cli.as_key(owner) for owner in owners)
    content = "Größe\r\n\x1b[31mred\n".encode()
    id = seller.json("results", "offer", "Sizes", "--file", "-", "--price", "1", input=content)["id"]
    assert "Sizes" in buyer("results", "list").stdout
    assert "results buy" in buyer("results", "show", id, "--content", code=4).stderr
    assert "│ Größe\n│ red" in buyer("results", "buy", id, "--max-price", "1").stdout
    assert buyer("results", "show", id, "--content").stdout_bytes == content
    assert owned(owners[0])["credits"] == "1"
    seller("results", "delete", id)
    assert "farebox results list" in buyer("results", "show", id, code=5).stderr
    assert (
        "UTF-8"
        in seller("results", "offer", "x", "--file", "-", "--price", "1", input=b"\xff", code=2).stderr
    )
