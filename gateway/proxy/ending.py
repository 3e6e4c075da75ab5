"""How a call ended, and what that costs. It is decided once, from what was seen, without I/O."""

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from gateway.dialects import Outcome
from gateway.errors import GatewayError
from gateway.ledger.call_types import Charged, Held, Settlement
from gateway.ledger.quantities import NOTHING, Amounts
from gateway.names import new_id

REQUEST_ID_CHARS_MAX = 200
NOT_SENT = Outcome("released", None, True, False, False, None, "")
# However late, these say that the request was turned away. A 400 or a 403 can follow generation.
_NEVER_RAN = (401, 402, 404, 413, 429)


def timed(error: Outcome, status: int, *, is_quick: bool) -> Outcome:
    """For an error with neither output nor usage: the longer it took, the more the model may have done."""
    return replace(error, basis="released" if is_quick or status in _NEVER_RAN else "hold", charge=None)


class Reply(Struct):
    """A whole answer, or a stream's last events. An error replaces the first, and follows the second."""

    status: int
    headers: CIMultiDict[str]
    body: bytes
    error: GatewayError | None


class Ending(Struct):
    outcome: Outcome
    # Whether the gateway stopped listening, after which a provider may work on.
    abandoned: bool
    # The slice that ran out, if one did: "time" or "bytes".
    cut_by: str | None
    elapsed_ms: int
    sent_bytes: int
    received_bytes: int
    request_id: str | None
    # Whether the gateway closed the stream because the client had left.
    aborted: bool = False

    @property
    def is_lost(self) -> bool:
        """Whether the route failed in a way that is charged without the provider's own figures."""
        is_ours = self.cut_by or self.aborted
        return self.outcome.failed and not is_ours and self.basis in ("hold", "estimate")

    @property
    def basis(self) -> str:
        return "hold" if self.abandoned and self.outcome.basis != "usage" else self.outcome.basis

    def settlement(self, hold: Held) -> Settlement:
        settlement = Settlement(hold.id, self._entry(hold))
        if cut_by := self.cut_by or ("output" if self.outcome.truncated else None):
            settlement.cut_by, settlement.handoff_id = cut_by, new_id("handoff", hold.tag)
        if hold.wraps_up and self.outcome.text:
            settlement.note = self.outcome.text
        return settlement

    def _entry(self, hold: Held) -> Charged:
        basis, charge = self.basis, self.outcome.charge
        entry = Charged(basis, NOTHING, request_id=self.request_id and self.request_id[:REQUEST_ID_CHARS_MAX])
        if basis == "released":
            return entry
        nanos, tokens = hold.held.credits, hold.held.tokens
        if charge and basis != "hold":
            entry.model, entry.usage, entry.rates = charge.model, charge.usage, charge.rates
            is_capped = basis == "estimate"
            nanos = min(nanos, charge.nanos) if is_capped else charge.nanos
            tokens = min(tokens, charge.tokens) if is_capped else charge.tokens
        entry.charged = Amounts(
            credits=nanos,
            tokens=tokens,
            calls=1,
            compute_ms=min(self.elapsed_ms, hold.grants.time_ms or self.elapsed_ms),
            bandwidth_bytes=self.sent_bytes
            + min(self.received_bytes, hold.grants.answer_bytes or self.received_bytes),
        )
        return entry
