from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.stats import clamp, kendall_tau, quantile, sen_slope, spread


def test_clamp():
    assert [clamp(value, 1, 3) for value in (0, 2, 4)] == [1, 2, 3]


def test_quantile_interpolates_and_reaches_both_ends():
    assert [quantile([10, 20, 40], share) for share in (0, 0.25, 0.75, 1)] == [10, 15, 30, 40]
    assert quantile([7], 0.9) == 7


def test_spread_leaves_out_the_tails():
    assert spread([-1000, *range(1, 10), 1000]) == 8


def test_sen_slope_ignores_an_outlier_and_uses_x():
    assert sen_slope([0, 2, 4, 10, 12], [0, 6, 500, 30, 36]) == 3


def test_sen_slope_is_zero_without_two_distinct_times():
    assert sen_slope([1, 1], [0, 5]) == 0


@pytest.mark.parametrize(
    ("values", "tau"), [([1, 2, 9], 1), ([3, 2, 1], -1), ([5, 5, 5], 0), ([0, 0, 1, 1], 4 / 6), ([1], 0)]
)
def test_kendall_tau_counts_ties_as_zero(values, tau):
    assert kendall_tau(values) == pytest.approx(tau)


@given(st.lists(st.integers(0, 9), min_size=2))
def test_kendall_tau_agrees_with_a_count_of_every_pair(values):
    signs = [(later > earlier) - (later < earlier) for earlier, later in combinations(values, 2)]
    assert kendall_tau(values) == pytest.approx(sum(signs) / len(signs))
