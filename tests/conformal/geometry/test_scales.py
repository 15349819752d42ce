"""Errors of any size keep their order."""

import math

import numpy as np
import pytest

from otcp_dist import fit_region
from otcp_dist.transport import far, kernels
from tests.helpers import assert_follows_the_coverage_law

METHODS = ["otcp", "box", "density", "ellipsoid"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "units", [[1e-300, 1e-300], [1e300, 1e300], [1e-300, 1e300], [1e-300], [1e300]], ids=str
)
def test_units_change_nothing(rng, method, units):
    scores, new = rng.gamma(4, size=(2, 1200, len(units)))
    plain, scaled = (fit_region(each, method=method, grid_size=16) for each in (scores, scores * units))
    assert (plain.contains(new) == scaled.contains(new * units)).mean() > 0.995
    np.testing.assert_allclose(np.divide(scaled.bounds(), units), plain.bounds(), rtol=0.02, atol=0.02)
    assert scaled.volume().log_value - np.log(units).sum() == pytest.approx(
        plain.volume().log_value, abs=0.05
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_large_bias_does_not_widen_the_region(rng, method):
    scores = rng.normal(size=(1200, 2))
    plain, biased = (fit_region(scores + bias, method=method, grid_size=16) for bias in (0, 1e11))
    assert biased.volume().value == pytest.approx(plain.volume().value, rel=0.05)


def test_an_output_with_no_error_has_no_width_in_the_others_units(rng):
    lower, upper = fit_region(rng.normal(size=(600, 2)) * [1e-200, 0], grid_size=16).bounds()
    assert 0 < upper[1] - lower[1] < 1e-6 * (upper[0] - lower[0])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [1, 3])
def test_far_errors_keep_their_order(rng, method, d):
    region = fit_region(rng.normal(size=(600, d)) * 1e-5, method=method, grid_size=16)
    values = region.shape.values(np.outer(10.0 ** np.arange(-3, 308, 5), np.ones(d)))
    assert np.isfinite(values).all()
    assert (np.diff(values) > 0).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fitted", [0.9, 0.98])
def test_a_level_among_the_wild_rows_is_exact_and_bounded(rng, method, fitted):
    def errors(rows):
        wild = rng.random((rows, 1)) < 0.05
        return rng.normal(size=(rows, 2)) * np.where(wild, 10 ** rng.uniform(15, 100, (rows, 1)), 1)

    region, new = fit_region(errors(4000), fitted, method=method, grid_size=16), errors(20_000)
    for level in (0.9, 0.98):
        covered = region.contains(new, level)
        assert_follows_the_coverage_law(covered, 2000, level)
        lower, upper = region.bounds(confidence_level=level)
        assert ((lower <= new[covered]) & (new[covered] <= upper)).all()
        assert math.isfinite(region.volume(level).log_value)
    assert np.ptp(region.bounds(confidence_level=0.9), axis=0).max() < 10


def test_the_kernel_draws_far_values_in_as_its_twin_does_and_they_come_back(rng):
    scores = rng.normal(size=(200, 2)) * 10 ** rng.uniform(-5, 300, (200, 2))
    centre, scale = np.zeros(2), np.array([1e-300, 3.0])
    expected = far.standardised(scores, centre, scale)
    np.testing.assert_allclose(kernels.whiten(scores, centre, scale, np.eye(2, dtype="f4")).T, expected, 1e-6)
    np.testing.assert_allclose(far.deviations(expected, scale), scores, rtol=1e-9)
