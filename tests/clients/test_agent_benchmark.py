"""The benchmark of agent runs: a short run of it, and the rules by which it fails."""

import contextlib
import dataclasses
import json

import pytest

from tests.bench.agents.figures import Case, Figures
from tests.bench.agents.observed import Observed, interference
from tests.bench.agents.rig import Rig
from tests.support.provider import Seen

CAP = 10**9
SOUND = Figures(
    case=Case("codex", "1"),
    turns=20,
    hit_share=0.9,
    bill=CAP,
    ledger=CAP,
    team_cap=2 * CAP,
    team_ledger=CAP,
    largest_miss=100,
    worst_case=CAP // 10,
    allowance=0,
    refusal={},
    problems=[],
)
COVERED = {"case": Case("codex", "1", cover="on")}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with contextlib.closing(Rig(tmp_path_factory.mktemp("rig"), "counted")) as started:
        yield started


def test_an_observed_loop_is_left_alone_and_the_report_names_the_call_that_enforcing_refuses(rig):
    run = rig.observe(Case("agents-sdk", "0.03"))
    assert run.faults() == []
    assert run.calls > run.reported_call >= 5 and run.bill > CAP * 0.03
    assert CAP * 0.03 < run.bill_under_team <= run.team_cap


def test_an_agents_sdk_loop_is_charged_the_providers_bill_and_stops_under_its_cap(rig):
    run = rig.run(Case("agents-sdk", "0.05"))
    assert run.problems == []
    assert run.bill == run.ledger == run.team_ledger <= run.cap
    assert run.turns >= 5 and run.hit_share > 0


@pytest.mark.parametrize(
    ("bill", "changes", "fault"),
    [
        (CAP, {}, None),
        (CAP + 1, {}, "passed the cap"),
        (CAP + 100, COVERED, None),
        (CAP + 101, COVERED, "more than one miss"),
        (CAP + 100, COVERED | {"team_cap": CAP + 99}, "team's cap"),
        (CAP, {"ledger": CAP - 1}, "not the bill"),
        (890_000_001, {}, None),
        (890_000_000, {}, "worst case"),
        (890_000_000, {"allowance": 1}, None),
        (950_000_000, COVERED, None),
        (949_999_999, COVERED, "95%"),
        (949_999_999, {"case": Case("codex", "1", cache="misses", cover="on")}, "95%"),
        (949_999_999, COVERED | {"allowance": 1}, None),
        (949_999_999, COVERED | {"turns": 18}, None),
    ],
)
def test_each_rule_fails_a_run_just_past_its_edge(bill, changes, fault):
    money = dict.fromkeys(("bill", "ledger", "team_ledger"), bill)
    faults = dataclasses.replace(SOUND, **money | changes).faults()
    assert len(faults) == bool(fault) and all(fault in each for each in faults)


def sent(path="/v1/messages", **body):
    return Seen(path, {}, json.dumps(body).encode())


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, None),
        ({"reported": 11}, None),
        ({"reported": 12}, "more than a call away"),
        ({"reported": None}, "names no call"),
        ({"bill": CAP + 1}, "team's enforced cap"),
        ({"status": 429}, "refused"),
        ({"forwarded": [sent(max_tokens=63_999)]}, "lowered"),
        ({"asked": sent(), "forwarded": [sent(max_tokens=16_384)]}, "lowered"),
        ({"forwarded": [sent("/v1/messages/count_tokens?beta=true"), sent(max_tokens=64_000)]}, "counted"),
        ({"id": "call_2"}, "not the first"),
    ],
)
def test_each_rule_fails_an_observed_run(changes, fault):
    asked = sent(max_tokens=64_000)
    run = {
        "asked": asked,
        "forwarded": [asked],
        "status": 200,
        "id": "call_1",
        "reported": 10,
        "bill": CAP,
    } | changes
    headers = {"x-farebox-would-block": "budget_exceeded", "x-farebox-call-id": "call_1"}
    problems = interference([(run["asked"], run["status"], headers)], run["forwarded"], {"id": run["id"]})
    faults = Observed(SOUND.case, 10, run["reported"], 15, CAP, CAP, run["bill"], problems).faults()
    assert len(faults) == bool(fault) and all(fault in each for each in faults)
