"""Farebox. The only public Python package is `gateway.client`; every other module is internal."""
