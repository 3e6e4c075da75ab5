"""The fault run, with each kind of fault once or twice."""

from tests.chaos.run import check_money, run


def test_the_bill_stays_under_every_cap_through_every_kind_of_fault(tmp_path):
    figures, problems = run(tmp_path, calls=6000, faults=10, seed=1)
    assert problems == [], figures
    assert len(figures["faults by kind"]) == 9
    assert figures["lots traded"] > 0


def test_the_check_notices_a_lost_charge_a_passed_cap_and_a_stuck_hold():
    def account(spent, held="0"):
        return {"spent": {"credits": spent}, "held": {"credits": held}, "balances": {}}

    assert check_money({"a": account("0.001")}, {"a": 1_000_000}) == []
    accounts = {"a": account("0.001"), "b": account("1"), "c": account("0", held="0.1")}
    problems = check_money(accounts, {"a": 1_000_001, "d": 1})
    assert sorted(problem[0] for problem in problems) == list("abcd")
