"""Farebox beside a bare relay and two other gateways. `make bench` runs it."""
