"""The model routes under /v1. `call.py` has one call from top to bottom."""
