"""Benchmarks. Each module runs as `python -m tests.bench.NAME` and prints what it measured."""
