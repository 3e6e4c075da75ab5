"""`farebox demo`."""

import re
import signal
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest


@pytest.fixture
def scratch():
    # Shorter than pytest's own directories, since the store's socket goes inside.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_the_runaway_is_stopped_inside_its_budget(offline, scratch):
    # The user's own settings must not reach the scratch server.
    with offline.using(TMPDIR=scratch, FAREBOX_REDIS_URL="nonsense").start("demo") as demo:
        out, err = demo.communicate()
    assert (demo.returncode, err) == (0, "")
    assert "402 Payment Required" in out
    assert Decimal("0.09") < Decimal(re.search(r"Spent +\$([\d.]+)", out)[1]) <= Decimal("0.10")
    assert list(scratch.iterdir()) == []


def test_the_console_demo_fills_every_page_and_cleans_up(offline, scratch):
    with offline.using(TMPDIR=scratch).start("demo", "--console") as demo:
        try:
            shown = ""
            while "Ctrl-C" not in shown:
                line = demo.stdout.readline()
                assert line, demo.stderr.read()
                shown += line
            url, token = re.search(r"Console +(\S+)/console\nToken +(\S+)", shown).groups()
            cli = offline.using(FAREBOX_URL=url, FAREBOX_ADMIN_TOKEN=token)
            handoffs = cli.json("handoffs", "list", "--status", "all")
            assert {each["status"] for each in handoffs if each["notes"]} == {"open", "approved", "denied"}
            assert len(cli.json("report", "tasks", "--by", "model")["data"]) == 3
            assert all(len(cli.json("book")[side]) > 5 for side in ("bids", "asks"))
            assert cli.json("trades")
            assert all(result["sales"] for result in cli.json("results", "list"))
            cli("audit")
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, list(scratch.iterdir())) == (0, [])
    cli("audit", code=3)
