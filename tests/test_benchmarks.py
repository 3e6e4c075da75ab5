"""The benchmarks are run by hand, so this finds one that a change in the code has left behind."""

import importlib
import os
import pkgutil

import pytest

import tests.bench

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
MODULES = [module.name for module in pkgutil.walk_packages(tests.bench.__path__, "tests.bench.")]


@pytest.mark.skipif(CORES < 2, reason="they need Linux and two cores")
@pytest.mark.parametrize("name", MODULES)
def test_it_imports_and_says_what_it_is_for(name):
    assert importlib.import_module(name).__doc__


async def test_the_reports_benchmark_can_fill_a_store(redis_server, tmp_path, root):
    reports = importlib.import_module("tests.bench.reports")
    assert await reports.fill(redis_server.url, tmp_path, root, 30) > 0
