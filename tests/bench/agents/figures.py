"""What a run measured, the rules that it must meet, and its row in the table. Money is in nanos."""

from dataclasses import dataclass
from fractions import Fraction

from tests.support.servers import nanos

MOST_SLACK, LEAST_COVERED_SHARE, ENOUGH_TURNS = Fraction("1.1"), Fraction("0.95"), 20
HEADINGS = (
    *("client", "cap", "route", "cache", "cover", "turns", "hits", "bill", "ledger", "used"),
    *("left", "worst", "ratio", "allowed", "top miss"),
)
LEGEND = """\
hits: the share of input read from the cache. used: the bill over the cap. left: of the cap, at the 402.
worst: the refused call's true worst case. ratio: left over worst. allowed: the byte bound of its new items,
where nothing can count them. top miss: the most that one miss of the cache added to a call."""


@dataclass(frozen=True)
class Case:
    client: str
    cap: str
    route: str = "counted"
    cache: str = "normal"
    cover: str = "off"


@dataclass(frozen=True)
class Figures:
    """`worst_case` is None if no 402 came. `problems` are of the run itself, such as a gateway's bug."""

    case: Case
    turns: int
    hit_share: float
    bill: int
    ledger: int
    team_cap: int
    team_ledger: int
    largest_miss: int
    worst_case: int | None
    allowance: int
    refusal: dict | None
    problems: list

    @property
    def cap(self):
        return nanos(self.case.cap)

    @property
    def left(self):
        return self.cap - self.ledger

    def faults(self):
        covered = self.case.cover == "on"
        # At the run's mean cost of a turn.
        worth_enough = self.turns > 0 and self.cap * self.turns >= ENOUGH_TURNS * self.bill
        rules = {
            "the bill passed the cap": not covered and self.bill > self.cap,
            "the bill passed the cap by more than one miss": covered
            and self.bill > self.cap + self.largest_miss,
            "the bill passed the team's cap": self.bill > self.team_cap,
            "the ledger is not the bill": not self.bill == self.ledger == self.team_ledger,
            "what was left is 1.1 times the worst case or more": (
                self.worst_case is not None and self.left >= MOST_SLACK * self.worst_case + self.allowance
            ),
            "under 95% of a covered cap was used": (
                covered and worth_enough and self.bill + self.allowance < LEAST_COVERED_SHARE * self.cap
            ),
        }
        return self.problems + [fault for fault, is_broken in rules.items() if is_broken]

    def cells(self):
        def dollars(amount):
            return f"{amount / 10**9:.4f}" if amount else "-"

        return (
            *(self.case.client, self.case.cap, self.case.route, self.case.cache, self.case.cover),
            *(self.turns, f"{self.hit_share:.0%}", dollars(self.bill), dollars(self.ledger)),
            *(f"{self.bill / self.cap:.1%}", dollars(self.left), dollars(self.worst_case)),
            f"{self.left / self.worst_case:.2f}" if self.worst_case else "-",
            *(dollars(self.allowance), dollars(self.largest_miss)),
        )


def row(cells):
    return (
        "{:<11} {:>5} {:<9} {:<6} {:<5} {:>5} {:>4} {:>7} {:>7} {:>6} {:>7} {:>7} {:>5} {:>7} {:>8}".format(
            *cells
        )
    )
