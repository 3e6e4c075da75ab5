"""Every tree gets its turn, at a cost that doesn't grow with the number of idle trees."""

import math

from gateway.ledger import accounts, housekeeping
from gateway.ledger.authority import ADMIN
from gateway.names import tag_of


async def test_idle_trees_are_visited_in_turn(ledger, monkeypatch):
    roots = [f"tree{number}" for number in range(120)]
    for root in roots:
        await accounts.create(ledger, ADMIN, root, accounts.Change())
    housekeeper = housekeeping.Housekeeper(ledger, on_events=lambda tag: None)
    await housekeeper.round()
    rounds, run = [], ledger.store.run

    def counted(script, tag, *more):
        rounds[-1].append(tag)
        return run(script, tag, *more)

    monkeypatch.setattr(ledger.store, "run", counted)
    for _ in range(math.ceil(len(roots) / housekeeping.IDLE_TREES_PER_ROUND)):
        rounds.append([])
        await housekeeper.round()
    assert {tag for tags in rounds for tag in tags} == set(map(tag_of, roots))
    most = housekeeping.IDLE_TREES_PER_ROUND + housekeeping.RECENT_TREES_MAX
    assert max(len(set(tags)) for tags in rounds) <= most
