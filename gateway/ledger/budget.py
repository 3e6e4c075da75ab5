"""An agent's own view of its budget, and its request for more."""

from msgspec.structs import asdict

from gateway.ledger.authority import Actor, no_account
from gateway.ledger.call_types import TaskHeaders
from gateway.ledger.decoding import Map, Record, empty_map
from gateway.ledger.ledger import SCRIPTS, Ledger
from gateway.ledger.replies import HandoffDetails, Limit
from gateway.names import new_id, tag_of


class Outlook(Record):
    account: str
    # Of each resource that anything limits.
    remaining: Map[int] = empty_map()
    # The limit that will stop its calls first.
    binding: Limit | None = None
    calls_left: int | None = None
    last_cost: int | None = None


async def read(ledger: Ledger, path: str, task: TaskHeaders) -> Outlook:
    found = await ledger.find(Outlook, SCRIPTS["read_budget"], tag_of(path), account=path, **asdict(task))
    if found is None:
        raise no_account(path)
    return found


async def ask(
    ledger: Ledger,
    actor: Actor,
    path: str,
    task: TaskHeaders,
    reason: str,
    resource: str | None = None,
    increase: int | None = None,
) -> HandoffDetails:
    tag = tag_of(path)
    return await ledger.change(
        actor,
        HandoffDetails,
        SCRIPTS["ask_for_budget"],
        tag,
        top=actor.account,
        account=path,
        handoff_id=new_id("handoff", tag),
        reason=reason,
        resource=resource,
        increase=increase,
        **asdict(task),
    )
