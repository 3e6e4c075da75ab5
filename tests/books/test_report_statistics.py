"""The task report's arithmetic, against the standard library and against simulated tasks of known cost."""

import math
import random
import statistics

import pytest

from gateway.books.reports_statistics import TaskGroup, difference, t_quantile

TRIALS = 1_000
SPREAD = 0.8


def sample(chance, tasks, success, scale=1):
    """Costs with a long tail, where a failure costs twice what a success does."""
    group = TaskGroup()
    for _ in range(tasks):
        done = chance.random() < success
        cost = scale * (1 if done else 2) * 1e8 * chance.lognormvariate(0, SPREAD)
        group.add("done" if done else "failed", 1, round(cost))
    return group


def true_cost_per_done(success):
    return 1e8 * math.exp(SPREAD**2 / 2) * (2 - success) / success


@pytest.mark.parametrize(("tasks", "success"), [(10, 0.7), (30, 0.5), (30, 1), (200, 0.1), (200, 0.9)])
def test_the_interval_covers_the_truth_about_95_times_in_100(tasks, success):
    chance, truth = random.Random(tasks), true_cost_per_done(success)
    estimates = [sample(chance, tasks, success).cost_per_done() for _ in range(TRIALS)]
    covered = sum(found.value is not None and found.low <= truth <= found.high for found in estimates)
    # A handful of tasks often misses the tail, which no interval drawn from them can know of.
    assert (0.90 if tasks < 30 else 0.92) <= covered / TRIALS <= 0.975


@pytest.mark.parametrize(("scale", "least", "most"), [(1, 0.02, 0.07), (2, 0.7, 1)])
def test_noise_is_seldom_called_a_difference_and_a_real_one_mostly_is(scale, least, most):
    chance, called = random.Random(scale), 0
    for _ in range(TRIALS):
        gap = difference(
            sample(chance, 60, 0.8, scale).cost_per_done(), sample(chance, 90, 0.8).cost_per_done()
        )
        called += not gap.low <= 0 <= gap.high
    assert least <= called / TRIALS <= most


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (5, 2.571), (10, 2.228), (120, 1.980)])
def test_t_agrees_with_the_tables(freedom, tabled):
    assert t_quantile(freedom) == pytest.approx(tabled, abs=0.001)


@pytest.mark.parametrize("tasks", [2, 3, 10, 101])
def test_percentiles_agree_with_the_standard_library(tasks):
    chance, group = random.Random(tasks), TaskGroup()
    costs = [100 * chance.randrange(20) for _ in range(tasks)]
    for cost in costs:
        group.add("done", 1, cost)
    tenths = statistics.quantiles(costs, n=10, method="inclusive")
    assert group.percentiles(50, 90) == [tenths[4], tenths[8]]


def test_a_merged_row_counts_as_that_many_tasks_of_equal_cost():
    merged, single = TaskGroup(), TaskGroup()
    for outcome, tasks, each in [("done", 7, 100), ("failed", 3, 900), ("abandoned", 2, 50)]:
        merged.add(outcome, tasks, tasks * each, tasks * 5)
        for _ in range(tasks):
            single.add(outcome, 1, each, 5)
    assert merged == single


def test_figures_that_are_undefined_are_absent():
    group = TaskGroup()
    group.add("failed", 1, 10)
    assert group.cost_per_done() == (None, None, None)
    alone = TaskGroup()
    alone.add("done", 1, 10)
    assert alone.cost_per_done() == (10, None, None)
    assert difference(alone.cost_per_done(), group.cost_per_done()) == (None, None, None)
