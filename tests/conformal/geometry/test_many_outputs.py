"""Quantiles and volumes are right with dozens of outputs."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chi2, truncnorm

from otcp_dist import fit_region
from otcp_dist.conformal.geometry.proposal import Proposal, Window
from otcp_dist.conformal.geometry.volume import estimate


def at_radius(rng, radius, d, rows=300):
    directions = rng.normal(size=(rows, d))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (1, {}),
        (2, {}),
        (5, {}),
        (12, {}),
        (24, {}),
        (48, {}),
        (24, {"method": "box"}),
    ],
    ids=str,
)
def test_the_quantiles_of_a_gaussian_lie_on_its_contour(rng, d, options):
    region = fit_region(rng.normal(size=(6000, d)), **options)
    for radius in (0.5, 0.85):
        levels = chi2.cdf((region.quantile(at_radius(rng, radius, d)) ** 2).sum(axis=1), d)
        assert np.median(levels) == pytest.approx(radius, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"reference": "simplex"}, {"smoothing": 0.05}], ids=str)
def test_the_quantiles_of_skewed_errors_lie_on_the_regions_contour(rng, options):
    region, ranks = fit_region(rng.lognormal(size=(4000, 24)), **options), at_radius(rng, 0.85, 24)
    if region.shape.ranks.simplex:
        ranks = 0.85 * abs(ranks) / abs(ranks).sum(axis=1, keepdims=True)
    quantiles = region.quantile(ranks)
    assert region.contains(quantiles, 0.92).mean() > 0.95
    assert region.contains(quantiles, 0.75).mean() < 0.1


@pytest.mark.parametrize("d", [1, 2, 5])
def test_rank_undoes_quantile(rng, d):
    region = fit_region(rng.gamma(3, size=(4000, d)))
    ranks = at_radius(rng, 0.95 * rng.random((2000, 1)), d, 2000)
    assert np.linalg.norm(region.rank(region.quantile(ranks)) - ranks, axis=1).mean() < 0.005
    assert region.quantile(np.empty((0, d))).shape == (0, d)
    assert np.isfinite(region.quantile(np.vstack([np.eye(d), np.zeros(d)]))).all()


@pytest.mark.parametrize("d", [32, 48])
def test_the_volume_of_lognormal_errors_is_within_its_standard_error(rng, d):
    region = fit_region(rng.lognormal(size=(6000, d)))
    lower, upper = region.bounds()
    # Measured another way: independent normals, cut to the bounds, whose width is picked on a pilot.
    whitening = region.shape.ranks.whitening

    def log_weights(stretch, rows):
        scale = whitening.scale * stretch * region.thresholds()[0] / math.sqrt(d)
        law = truncnorm(
            (lower - whitening.centre) / scale, (upper - whitening.centre) / scale, whitening.centre, scale
        )
        points = law.rvs((rows, d), random_state=rng)
        return -law.logpdf(points[region.contains(points)]).sum(axis=1) - math.log(rows)

    def error(logs):
        return math.exp(logsumexp(2 * logs) / 2 - logsumexp(logs)) if len(logs) else math.inf

    stretch = min((1.0, 1.15, 1.3), key=lambda stretch: error(log_weights(stretch, 2000)))
    logs, volume = log_weights(stretch, 10_000), region.volume()
    assert volume.stderr < 0.03 * volume.value
    assert error(logs) < 0.06
    assert abs(volume.log_value - logsumexp(logs)) < 3.5 * math.hypot(
        volume.stderr / volume.value, error(logs)
    )


def test_draws_within_a_slanted_window_find_its_exact_volume(rng):
    d = 24
    unmixing = np.eye(d) + rng.normal(size=(d, d)) / 20
    lower, upper = -rng.uniform(0, 0.3, d), rng.uniform(0.5, 1, d)

    def values(points):
        outputs = (unmixing @ points).T
        return 2.0 * ((outputs < lower - 1e-6) | (outputs > upper + 1e-6)).any(axis=1)

    found = estimate(values, Proposal.in_ball(4.0, d, False), np.ones(1), Window(unmixing, lower, upper))
    exact = np.log(upper - lower).sum() - np.linalg.slogdet(unmixing)[1]
    assert found.errors[0] <= 0.02
    assert abs(found.logs[0] - exact) < 3.5 * found.errors[0]
