"""Stores of a test's own, and a gateway in front of one."""

import contextlib

import pytest

from tests.support.stores import Node, Tls


@pytest.fixture
def stack():
    with contextlib.ExitStack() as started:
        yield started


@pytest.fixture
def tls(tmp_path):
    return Tls(tmp_path / "tls")


@pytest.fixture
def start_node(tmp_path_factory, stack):
    def start(*lines, **options):
        folder = tmp_path_factory.mktemp("store") / "node"
        return stack.enter_context(contextlib.closing(Node(folder, *lines, **options)))

    return start


@pytest.fixture
def gateway_on(stack, start_farebox, provider):
    def start(url, **env):
        return start_farebox(provider.config(), FAREBOX_REDIS_URL=url, FAREBOX_REDIS_PREFIX=None, **env)

    return start
