"""A hold for work outside the gateway: placing it, and making sure that it ends."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gateway.client._errors import FareboxError
from gateway.client._plans import Plan
from gateway.client._wire import Amount, Wire, present


@dataclass
class OpenHold:
    wire: Wire
    id: str
    has_ended: bool = False

    def extend(self, ttl_seconds: float) -> Plan[dict[str, Any]]:
        return self._post("extend", {"ttl_seconds": ttl_seconds})

    def settle(self, used: Mapping[str, Amount]) -> Plan[dict[str, Any]]:
        return self._end("settle", {"amounts": dict(used)} if used else {})

    def release(self) -> Plan[dict[str, Any]]:
        return self._end("release", {})

    def leave(self, error: BaseException | None) -> Plan[None]:
        """Charges all of a hold that the block did not end: work that failed may have cost money too."""
        if self.has_ended:
            return
        try:
            yield from self.settle({})
        except FareboxError as second:
            if error is None:
                raise
            error.add_note(f"The hold {self.id} could not be settled: {second}")

    def _end(self, action: str, body: Mapping[str, Any]) -> Plan[dict[str, Any]]:
        record = yield from self._post(action, body)
        self.has_ended = True
        return record

    def _post(self, action: str, body: Mapping[str, Any]) -> Plan[dict[str, Any]]:
        return self.wire.request("POST", f"/api/holds/{self.id}/{action}", json=body)


def place_hold(
    wire: Wire,
    amounts: Mapping[str, Amount],
    account: str | None,
    ttl_seconds: float | None,
    memo: str | None,
) -> Plan[OpenHold]:
    body = present(account=account, amounts=dict(amounts), ttl_seconds=ttl_seconds, memo=memo)
    return OpenHold(wire, (yield from wire.request("POST", "/api/holds", json=body))["id"])
