"""Farebox's Python client, and the project's only public Python package. It speaks only HTTP."""

from gateway.client._async import AsyncFarebox
from gateway.client._errors import BudgetExceeded, FareboxError, Handoff
from gateway.client._sync import Farebox

__all__ = ["AsyncFarebox", "BudgetExceeded", "Farebox", "FareboxError", "Handoff"]
