import math

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.stats import kstest

from otcp_dist import InputError, fit_region
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.volume import estimate, log_ball_volume
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.keys import Keys
from tests.helpers import assert_follows_the_coverage_law

METHODS = ["otcp", "density", "ellipsoid", "box", "auto"]


def skewed(rng, rows, d):
    return np.exp(rng.normal(size=(rows, d)) / 1.5) @ np.triu(np.ones((d, d)))


@pytest.mark.parametrize("solver", ["exact", "sinkhorn"])
@pytest.mark.parametrize(("d", "freedom"), [(1, 30), (2, 1), (3, 2), (8, 3), (16, 30), (16, 1)])
def test_covered_counts_follow_the_law_for_sorted_heavy_tailed_rows(rng, solver, d, freedom):
    scores, new = np.split(rng.standard_t(freedom, (13_000, d)), [3000])
    region = fit_region(scores[np.argsort(scores[:, 0])], solver=solver)
    for level in (0.5, 0.9, 0.99):
        assert_follows_the_coverage_law(region.contains(new, level), region.order_statistics.rows[0], level)


@pytest.mark.parametrize("options", [{"method": method} for method in METHODS] + [{"smoothing": 0}], ids=str)
def test_every_method_follows_the_law_and_its_bounds_and_volume_are_true(rng, options):
    region = fit_region(skewed(rng, 4000, 2), **options)
    assert_follows_the_coverage_law(region.contains(skewed(rng, 20_000, 2)), 2000)
    for level in (0.05, 0.6, 0.9, 0.995):
        lower, upper = region.bounds(confidence_level=level)
        points = rng.uniform(1.25 * lower - 0.25 * upper, 1.25 * upper - 0.25 * lower, (400_000, 2))
        inside = points[region.contains(points, level)]
        assert ((lower <= inside) & (inside <= upper)).all()
        counted, volume = len(inside) / len(points) * np.prod(1.5 * (upper - lower)), region.volume(level)
        assert abs(volume.value - counted) <= 4 * math.hypot(volume.stderr, counted / math.sqrt(len(inside)))
        if level == 0.9:
            assert (upper - lower <= 1.3 * np.ptp(inside, axis=0)).all()


@pytest.mark.parametrize("method", METHODS[:4])
def test_mean_coverage_over_many_tiny_calibrations_is_exact(rng, method):
    # 19 threshold rows at 0.8 cover 16 in 20 on average. One leaked row or one rank less would show.
    new = skewed(rng, 1000, 3)
    found = [
        fit_region(skewed(rng, 38, 3), 0.8, method=method, grid_size=16).contains(new).mean()
        for _ in range(150)
    ]
    assert np.mean(found) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("method", METHODS[:4])
def test_nothing_fitted_depends_on_a_threshold_row(rng, method):
    from otcp_dist.runtime.hashing import hashed

    scores, probe = skewed(rng, 1000, 2), skewed(rng, 500, 2)
    changed = scores.copy()
    changed[np.argsort(hashed(np.arange(1000), 0))[500:]] *= 7
    first, second = fit_region(scores, method=method), fit_region(changed, method=method)
    np.testing.assert_array_equal(first.shape.values(probe), second.shape.values(probe))
    assert second.thresholds() > first.thresholds()


@pytest.mark.parametrize("options", [{}, {"smoothing": 0}, {"method": "density"}], ids=str)
@pytest.mark.parametrize("d", [1, 2, 8, 16])
def test_no_far_point_is_covered_at_any_level(rng, d, options):
    region = fit_region(rng.normal(size=(1200, d)), **options)
    directions = np.vstack([rng.normal(size=(3000, d)), np.eye(d), -np.eye(d)])
    for distance in (1e4, 1e30, 1e300):
        far = directions / np.linalg.norm(directions, axis=1, keepdims=True) * distance
        assert not region.contains(far, region.max_confidence).any()
        assert np.isfinite(region.rank(far)).all()


@pytest.mark.parametrize("options", [{}, {"method": "density"}, {"reference": "simplex"}], ids=str)
@pytest.mark.parametrize("d", [1, 2, 8])
def test_the_shortcut_for_rows_near_the_centre_changes_no_answer(rng, d, options):
    groups = rng.integers(3, size=24_000)
    scores = skewed(rng, 24_000, d) * (1 + groups[:, None] / 4)
    region = fit_region(scores[:4000], groups=groups[:4000], **options)
    new = np.vstack([scores[4000:14_000], rng.uniform(0, scores.mean(axis=0) * 2, (10_000, d))])
    values = region.values(RegionCases.of_scores(new, Keys.of(groups[4000:])))
    for level in (0.1, 0.85, 0.9, 0.99):
        expected = values <= region.thresholds(level)[region.groups.codes(map(str, groups[4000:]))]
        np.testing.assert_array_equal(region.contains(new, level, groups=groups[4000:]), expected)


def test_the_inner_ball_does_not_fill_a_hollow_that_has_no_rows(rng):
    angles = rng.uniform(0, 2 * np.pi, 8000)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(size=(8000, 2)) / 20
    assert not fit_region(ring, method="density").contains(rng.uniform(-0.4, 0.4, (1000, 2))).any()


@pytest.mark.parametrize("smoothing", ["auto", 0, 1])
def test_rank_radii_are_close_to_uniform(rng, smoothing):
    region = fit_region(skewed(rng, 8000, 3), smoothing=smoothing)
    radii = np.linalg.norm(region.rank(skewed(rng, 5000, 3)), axis=1)
    assert radii.max() <= 1 + 1e-6
    assert kstest(radii, "uniform").statistic < 0.05


def test_otcp_and_density_follow_a_shape_that_an_ellipsoid_cannot(rng):
    scores = mixture_residuals(10_000, rng)
    area = {method: fit_region(scores, method=method).volume().value for method in METHODS}
    assert area["density"] < area["otcp"] < 0.92 * area["ellipsoid"]
    assert area["auto"] == area["density"]


@pytest.mark.parametrize("d", [2, 8, 16, 64])
def test_the_volume_estimate_matches_a_known_shape(d):
    axes = np.linspace(1 - 2 / (d + 2), 1, d)[:, None]
    found = estimate(
        lambda points: np.linalg.norm(points / axes, axis=0), Proposal.in_ball(1, d, False), np.ones(1)
    )
    assert found.errors[0] < 0.03
    assert abs(found.logs[0] - log_ball_volume(d) - np.log(axes).sum()) < 3 * found.errors[0]


def test_a_volume_beyond_the_range_of_floats_keeps_its_log(rng):
    scores = rng.normal(size=(6000, 64))
    small, huge = fit_region(scores).volume(), fit_region(scores * 1e10).volume()
    assert small.stderr < 0.03 * small.value
    assert huge.value == math.inf
    assert huge.log_value - small.log_value == pytest.approx(64 * math.log(1e10), abs=0.2)


@pytest.mark.parametrize("method", METHODS)
def test_scores_where_lower_is_better(rng, method):
    scores, new = np.split(rng.exponential([1, 100, 0.01], (14_000, 3)), [4000])
    region = fit_region(scores, reference="simplex", method=method)
    assert_follows_the_coverage_law(region.contains(new), 2000)
    lower, upper = region.bounds()
    assert (lower >= 0).all()
    assert (new[region.contains(new)] <= upper).all()
    if method in ("otcp", "box", "auto"):
        assert region.contains(np.zeros(3)).all()
        share = region.contains(rng.uniform(0, upper, (200_000, 3))).mean()
        assert region.volume().value == pytest.approx(share * upper.prod(), rel=0.05)
    with pytest.raises(InputError, match="--reference ball"):
        region.contains([[1, -1, 1]])


def test_a_data_frame_is_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(500, 2)) * [1, 100], columns=["a", "b"])
    region = fit_region(frame)
    np.testing.assert_array_equal(region.contains(frame[["b", "a"]]), region.contains(frame.to_numpy()))
    with pytest.raises(InputError, match="lack b"):
        region.contains(frame.rename(columns={"b": "c"}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda region: region.contains(np.zeros((4, 3))), r"shape \(rows, 2\)"),
        (lambda region: region.contains([[0, 0], [0, np.nan]]), "Row 2"),
        (lambda region: region.contains([[0, 0]], 0.999), "needs 999 threshold rows; there are 100"),
        (lambda region: region.contains([[0, 0]], 90), "between 0 and 1"),
        (lambda region: region.quantile([[1, 1]]), "unit ball"),
        (lambda region: fit_region(np.zeros((100, 2)), method="lac"), "not for"),
        (lambda region: fit_region(np.zeros((100, 2)), smothing=1), "no setting called 'smothing'"),
        (lambda region: fit_region(np.zeros((100, 2)), grid_size=16_000, chunk_rows=16_000), "too large"),
    ],
)
def test_bad_calls_say_what_is_wrong(rng, call, message):
    with pytest.raises(InputError, match=message):
        call(fit_region(rng.normal(size=(200, 2))))


def test_neighbors_sizes_do_not_depend_on_the_path_that_the_solver_takes(rng, monkeypatch):
    features = rng.normal(size=(420, 1))
    region = fit_region(skewed(rng, 400, 2), features=features[:400], adapt_method="neighbors", neighbors=48)
    before, emd = region.sizes(features=features[400:]), ot.emd

    def emd_in_another_order(rows, cells, cost, *arguments, **options):
        plan, log = emd(rows, cells[::-1].copy(), cost[::-1, ::-1].copy(), *arguments, **options)
        return plan[::-1, ::-1], log | {"v": log["v"][::-1]}

    monkeypatch.setattr(ot, "emd", emd_in_another_order)
    np.testing.assert_allclose(region.sizes(features=features[400:]), before, rtol=1e-6)
