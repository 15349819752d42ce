"""A region that is served at another level, that has one output, or that has few rows."""

import math

import numpy as np
import pytest

from otcp_dist import fit_region
from tests.helpers import assert_follows_the_coverage_law


def mostly_exact(rng, rows, d):
    """The first output is exact in 97% of rows. The third and later ones follow the second."""
    scores = rng.normal(size=(rows, d))
    scores[:, 0] *= rng.random(rows) > 0.97
    scores[:, 2:] += 3 * scores[:, 1:2]
    return scores


def all_mostly_exact(rng, rows, d):
    return rng.normal(size=(rows, d)) * (rng.random((rows, d)) > 0.97)


def one_heavy_tail(rng, rows, d):
    return np.column_stack([rng.standard_t(1, rows), rng.normal(size=(rows, d - 1))])


def widths(region, level=None):
    lower, upper = region.bounds(confidence_level=level)
    return upper - lower


@pytest.mark.parametrize("method", ["otcp", "box", "density", "ellipsoid"])
@pytest.mark.parametrize(("errors", "d"), [(mostly_exact, 2), (mostly_exact, 4), (one_heavy_tail, 2)])
def test_another_level_is_nearly_as_narrow_as_a_refit(rng, method, errors, d):
    scores, new = errors(rng, 6000, d), errors(rng, 5000, d)
    fits = {level: fit_region(scores, level, method=method, grid_size=32) for level in (0.9, 0.99)}
    for fitted, served in ((0.9, 0.99), (0.99, 0.9)):
        region, refit = fits[fitted], fits[served]
        assert math.exp((region.volume(served).log_value - refit.volume().log_value) / d) < 1.5
        assert (widths(region, served) < 1.5 * widths(refit)).all()
        assert region.contains(new, served).mean() > served - 0.025


@pytest.mark.parametrize("fitted", [0.9, 0.99])
def test_a_spliced_region_has_true_bounds_volumes_and_coverage(rng, fitted):
    region = fit_region(one_heavy_tail(rng, 6000, 2), fitted, grid_size=32)
    assert region.shape.ordering.splices
    for level in (0.5, 0.9, 0.97, 0.99):
        assert_follows_the_coverage_law(region.contains(one_heavy_tail(rng, 10_000, 2), level), 3000, level)
        lower, upper = region.bounds(confidence_level=level)
        points = rng.uniform(1.25 * lower - 0.25 * upper, 1.25 * upper - 0.25 * lower, (100_000, 2))
        inside = points[region.contains(points, level)]
        assert ((lower <= inside) & (inside <= upper)).all()
        counted = len(inside) / len(points) * np.prod(1.5 * (upper - lower))
        assert region.volume(level).value == pytest.approx(counted, rel=0.05)


@pytest.mark.parametrize("method", ["otcp", "box"])
def test_a_region_that_is_one_point_still_grows_to_a_higher_level(rng, method):
    scores = all_mostly_exact(rng, 6000, 2)
    region, refit = (fit_region(scores, level, method=method, grid_size=32) for level in (0.9, 0.99))
    assert region.volume().width < 0.01
    assert region.volume(0.99).width < 1.5 * refit.volume().width
    assert (widths(region, 0.99) < 1.5 * widths(refit)).all()


def test_gaussian_errors_need_no_splice(rng):
    assert not fit_region(rng.normal(size=(4000, 3)), grid_size=32).shape.ordering.splices


@pytest.mark.parametrize("method", ["otcp", "box", "ellipsoid", "density", "auto"])
@pytest.mark.parametrize("rows", [40, 200, 3000])
def test_the_bounds_of_one_output_are_the_region(rng, method, rows):
    region = fit_region(rng.gamma(3, size=rows), method=method)
    for level in (0.8, 0.9):
        [lower], [upper] = region.bounds(confidence_level=level)
        line = np.linspace(2 * lower - upper, 2 * upper - lower, 30_001)
        inside = line[region.contains(line, level)]
        assert lower <= inside.min() < inside.max() <= upper
        # A density's region may come in pieces, and a new piece appears between two boxes.
        assert upper - lower <= np.ptp(inside) * (1.1 if region.method == "density" else 1.001)


def test_one_skewed_output_gets_about_the_shortest_interval(rng):
    ordered = np.sort(rng.lognormal(size=200_000))
    shortest = (ordered[180_000:] - ordered[:20_000]).min()
    assert widths(fit_region(rng.lognormal(size=40_000)))[0] == pytest.approx(shortest, rel=0.04)


@pytest.mark.parametrize("method", ["otcp", "density", "auto", "box"])
@pytest.mark.parametrize("d", [1, 2, 4])
def test_thirty_rows_give_about_a_plain_boxs_volume(rng, method, d):
    excess = []
    for scores in rng.normal(size=(25, 30, d)):
        half_width = np.sort(abs(scores).max(axis=1))[27]  # The conformal box that knows the scales.
        volume = fit_region(scores, method=method, grid_size=8).volume()
        excess.append(volume.log_value - d * math.log(2 * half_width))
    assert math.exp(np.mean(excess)) < 1.35


def test_few_rows_still_learn_units_bias_and_correlation(rng):
    def errors(rows):
        return (rng.normal(size=(rows, 2)) + 5 * rng.normal(size=(rows, 1)) + 100) * [1, 1e6]

    few = np.mean([fit_region(errors(30), grid_size=8).volume().log_value for _ in range(20)])
    assert math.exp(few - fit_region(errors(4000)).volume().log_value) < 2


def test_an_output_that_is_exact_in_the_few_fit_rows_does_not_blow_up_the_others(rng):
    for _ in range(30):
        scores = rng.normal(size=(30, 2))
        scores[:, 0] *= rng.random(30) > 0.9
        assert widths(fit_region(scores, grid_size=8))[1] < 50
