from functools import reduce
from operator import add

import numpy as np
import pytest

from otcp_dist.monitoring.diagnosis import diagnose, profile, standardize
from otcp_dist.monitoring.interval import coverage_interval
from otcp_dist.monitoring.slab import worst_slab
from otcp_dist.monitoring.tally import Tally, encode


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("reach", [20, 10**12])
def test_tallies_of_parts_add_up_to_the_tally_of_the_whole(rng, reach):
    keys, values = rng.integers(-reach, reach, 40)[rng.integers(40, size=500)], rng.integers(1000, size=500)

    def tally(part):
        distinct, codes = encode(keys[part])
        return Tally(distinct, {"n": np.bincount(codes), "sum": np.bincount(codes, values[part])})

    merged = reduce(add, map(tally, np.split(np.arange(500), [1, 8, 300])))
    assert merged.sums["n"].tolist() == [(keys == key).sum() for key in np.unique(keys)]
    assert merged.sums["sum"].tolist() == [values[keys == key].sum() for key in np.unique(keys)]


@pytest.mark.parametrize(("threshold_rows", "rows"), [(199, 100_000), (9999, 200), (499, 500)])
def test_the_interval_holds_the_level_nineteen_times_in_twenty(rng, threshold_rows, rows):
    places = threshold_rows + 1
    measured = rng.binomial(rows, rng.beta(0.9 * places, 0.1 * places, 2000)) / rows
    intervals = np.array([coverage_interval(each, rows, threshold_rows) for each in measured])
    assert 0.93 <= np.mean((intervals[:, 0] <= 0.9) & (intervals[:, 1] >= 0.9)) <= 0.97


def test_the_worst_slab_finds_a_weak_corner_and_invents_none(rng):
    features, search = rng.normal(size=(20_000, 4)), rng.random(20_000) < 0.5
    weak = features[:, 1] + features[:, 2] > 1.1
    assert worst_slab(features, rng.random(20_000) < np.where(weak, 0.6, 0.95), search).coverage < 0.66
    even = worst_slab(features, rng.random(20_000) < 0.9, search)
    assert even.coverage == pytest.approx(0.9, abs=3 * 0.3 / np.sqrt(even.rows))
    assert worst_slab(features[:50], weak[:50], search[:50]) is None


@pytest.mark.parametrize(
    ("shift", "scale", "expected"),
    [
        (0, 1, []),
        (0.5, 1, [("c", "bias", "up")]),
        (-50, 1, [("c", "bias", "down")]),
        (0, 1.6, [("c", "spread", "wider")]),
        (0, 0.5, [("c", "spread", "narrower")]),
    ],
)
def test_the_diagnosis_names_only_the_output_that_moved(rng, shift, scale, expected):
    def draw():
        return rng.standard_t(3, (3000, 1)) + 0.3 * rng.standard_t(3, (3000, 4))

    units = np.array([1, 1e6, 1e-3, 0])
    reference, scores = profile(draw() * units, bounded=False), draw()
    scores[:, 2] = scores[:, 2] * scale + shift
    standard = standardize(scores * units, reference)
    sums = np.array([each.sum(axis=0) for each in (standard, standard**2, 0 * standard)])
    findings = diagnose("abcd", 3000, sums, reference)
    assert [(f["output"], f["change"], f["direction"]) for f in findings if f["change"]] == expected
