"""An amount of each resource. This is the only place in Python that knows their order in the store."""

from collections.abc import Sequence
from typing import NamedTuple


class Amounts(NamedTuple):
    """Packs as the list that Lua reads and stores, and a decoder makes one of such a list."""

    credits: int = 0
    tokens: int = 0
    calls: int = 0
    compute_ms: int = 0
    bandwidth_bytes: int = 0
    storage_bytes: int = 0

    def of(self, resource: str) -> int:
        amount: int = getattr(self, resource)
        return amount

    def overruns(self, held: "Amounts") -> bool:
        """As the journal flags a charge. A call that is bounded in other units holds no tokens."""
        return self.credits > held.credits or self.tokens > held.tokens > 0

    def by_resource(self) -> dict[str, int]:
        return self._asdict()


NOTHING = Amounts()


def add_up(several: Sequence[Amounts]) -> Amounts:
    return several[0] if len(several) == 1 else Amounts(*map(sum, zip(*several, strict=True)))
