"""The journal's filter by kind."""

import re
from pathlib import Path

import pytest

from gateway.ledger.journal import KINDS

STORE_PAGE = Path(__file__).parents[2] / "docs" / "store.md"


@pytest.mark.parametrize("kind", ["calls", "call,calls", ","])
def test_an_unknown_kind_is_refused_with_the_known_ones(admin, kind):
    answer = admin.request("GET", "/api/journal", params={"kind": kind})
    error = answer.json()["error"]
    assert (answer.status_code, error["param"]) == (400, "kind")
    assert "is not a kind of entry; use any of call, hold" in error["message"]


def test_every_kind_can_be_asked_for_at_once(admin, root):
    admin.open(root)
    found = admin.get("/api/journal", account=root, kind=" , ".join(KINDS).upper() + ",")["data"]
    assert [entry["kind"] for entry in found] == ["key_created", "account_created"]


def test_the_kinds_are_those_of_the_stored_format():
    table = STORE_PAGE.read_text("utf-8").partition("| `kind` | Also has |")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| ([^|]+) \|", table, re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(KINDS)
