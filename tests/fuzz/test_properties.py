"""The fuzzer's properties on seeded random bytes, so that they are checked without atheris too."""

import random

import pytest

from tests.fuzz import properties


@pytest.mark.parametrize("holds", [properties.requests, properties.streams, properties.answers])
def test_the_parsers_survive_random_input(holds):
    for seed in range(1_500):
        try:
            holds(random.Random(seed).randbytes(300))
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
