import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otcp_dist.conformal.thresholds.order_statistics import TOLERANCE, OrderStatistics, threshold_position
from tests.helpers import select_one


def order_statistics_of(values, groups, confidence, cuts=(), claimed_rows=None):
    parts = list(zip(np.split(values, cuts), np.split(groups, cuts), strict=True))

    def scan(binning):
        return reduce(operator.add, (binning(*part) for part in parts))

    return select_one(
        scan, claimed_rows or len(values), groups.max() + 1, confidence, lambda order_statistics: None
    )


def exact(values, confidence):
    return np.sort(values)[threshold_position(len(values), confidence) - 1]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 3, 400]),
    st.sampled_from([0.5, 0.55, 0.9, 0.95]),
    st.booleans(),
)
def test_every_group_gets_its_exact_order_statistic_however_the_rows_are_cut(seed, count, confidence, tied):
    rng = np.random.default_rng(seed)
    values = np.exp(rng.normal(size=120_000) * rng.choice([1e-3, 1, 8])).astype("f4")
    values[: 60_000 * tied] = np.quantile(values, 0.8)
    groups = rng.integers(count, size=len(values), dtype="i4")
    # Claiming a huge table makes the summaries coarse, so that further passes are needed.
    order_statistics = order_statistics_of(
        values, groups, confidence, np.sort(rng.integers(len(values), size=4)), 10**9
    )
    expected = [exact(values[groups == group], confidence) for group in range(count)]
    np.testing.assert_array_equal(order_statistics.values[order_statistics.places_at(confidence)], expected)
    whole = order_statistics_of(values, groups, confidence, claimed_rows=10**9)
    np.testing.assert_array_equal(order_statistics.values, whole.values)
    np.testing.assert_array_equal(order_statistics.counts, whole.counts)


@pytest.mark.parametrize(("error", "passes"), [(1, 1), (1.2, 2), (0.5, 2)])
def test_a_guess_spares_a_pass_if_good_and_never_changes_the_threshold(rng, error, passes):
    values, binnings = np.round(rng.exponential(size=400_000), 5).astype("f4"), []

    def scan(binning):
        binnings.append(binning)
        return reduce(
            operator.add,
            (binning(part, np.zeros(len(part), "i4")) for part in np.split(values, [9, 1000, 250_000])),
        )

    order_statistics = select_one(
        scan, 10**9, 1, 0.9, lambda order_statistics: None, lambda: error * values[:60_000]
    )
    assert order_statistics.values[order_statistics.places_at(0.9)] == exact(values, 0.9)
    assert len(binnings) == passes
    np.testing.assert_array_equal(
        order_statistics.counts, np.searchsorted(np.sort(values), order_statistics.values, "right")
    )


def test_p_values_are_found_in_each_group_at_any_magnitude(rng):
    values, groups = np.exp(rng.normal(size=6000) * 15).astype("f4"), rng.integers(3, size=6000, dtype="i4")
    values[::50] = 0
    new = np.append(values[:900] * rng.choice([0.5, 1, 3], 900), [0, np.inf]).astype("f4")
    alike = groups == groups[:902, None]
    expected = (
        1 + (alike & (np.minimum(values, 1e30) * np.float32(1 + TOLERANCE) >= new[:, None])).sum(axis=1)
    ) / (1 + alike.sum(axis=1))
    np.testing.assert_allclose(order_statistics_of(values, groups, 0.9).p_values(new, groups[:902]), expected)


@pytest.mark.parametrize("claimed_rows", [None, 10**9])
def test_other_levels_round_up_and_only_slightly(rng, claimed_rows):
    values = np.sort(rng.exponential(size=300_000).astype("f4"))
    order_statistics = order_statistics_of(
        values, np.zeros(len(values), "i4"), 0.9, claimed_rows=claimed_rows
    )
    assert len(order_statistics.values) < 20_000
    for level in [*rng.uniform(0.01, 0.999, 200).round(6), 0.99999]:
        [threshold] = order_statistics.thresholds(level)
        assert threshold >= exact(values, level)
        assert np.searchsorted(values, threshold) / len(values) <= level + 6e-4


def test_p_values_count_the_rows_at_least_as_unusual_and_agree_with_every_level(rng):
    values, groups = np.arange(1, 1000, dtype="f4"), np.zeros(2001, "i4")
    order_statistics, new = (
        order_statistics_of(values, groups[:999], 0.9),
        np.arange(0, 1000.5, 0.5, dtype="f4"),
    )
    p_values = order_statistics.p_values(new, groups)
    np.testing.assert_allclose(p_values, (1 + (values >= new[:, None]).sum(axis=1)) / 1000)
    for percent in range(1, 100):
        covered = new <= order_statistics.thresholds(percent / 100)
        np.testing.assert_array_equal(covered, p_values > 1 - percent / 100)
        np.testing.assert_array_equal(covered, p_values > (100 - percent) / 100)


def test_a_last_bit_does_not_drop_a_block_of_ties():
    [threshold] = order_statistics_of(np.full(50, 3, "f4"), np.zeros(50, "i4"), 0.9).thresholds(0.9)
    assert np.nextafter(np.float32(3), np.inf) <= threshold <= 3 * (1 + 2 * TOLERANCE)


@pytest.mark.parametrize("claimed_rows", [30_000, 10**9])
def test_weighted_values_give_the_threshold_of_their_repeats(rng, claimed_rows):
    values, groups = rng.exponential(size=30_000).astype("f4"), np.zeros(30_000, "i4")
    weights = np.resize([1, 2, 3], 30_000)
    like = replace(OrderStatistics.empty(), row_weight=6)
    found = select_one(lambda binning: binning(values, groups, weights), claimed_rows, 1, 0.9, id, like=like)
    assert found.rows == [10_000]
    assert found.values[found.places_at(0.9)] == np.sort(values.repeat(weights))[54_006 - 1]


def test_a_last_group_without_rows_takes_the_threshold_of_all_others_together(rng):
    groups = rng.integers(3, size=3000, dtype="i4")
    values = (rng.exponential(size=3000) * (1 + groups)).round(1).astype("f4")
    found = select_one(lambda binning: binning(values, groups), 3000, 4, 0.9, id, may_pool_last=True)
    expected = [*(exact(values[groups == group], 0.9) for group in range(3)), exact(values, 0.9)]
    assert (found.pooled, found.values[found.places_at(0.9)].tolist()) == (True, expected)
