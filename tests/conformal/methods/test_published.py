"""Method `published` against the recipe in plain POT, and its regions that have no bounds."""

import json
import math

import numpy as np
import ot
import pandas as pd
import pytest

import otcp_dist
from otcp_dist import InputError, fit_region
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.geometry.whitening import by_covariance
from otcp_dist.conformal.methods import published
from otcp_dist.settings.fit import FitSettings
from tests.helpers import assert_follows_the_coverage_law, regression_table


def errors(rng, rows, d):
    return rng.gamma(3, size=(rows, d)) * 3.0 ** np.arange(d)


def test_it_is_one_exact_solve_on_the_raw_scores(rng):
    scores, new = errors(rng, 300, 2), errors(rng, 2000, 2)
    problem = Problem.pose(scores, FitSettings(method="published"), by_covariance(scores), False)
    [[chunk]] = problem.chunks_by_fold()
    shape = published.fit(problem.solved([problem.solver(chunk)]))
    grid, potential = shape.ranks.transport.grid.astype(float), shape.ranks.transport.potential
    assert len(grid) == 300

    # In raw units the potential is optimal for POT's own problem: its dual value meets the best matching's.
    whitening = shape.ranks.whitening
    potential = potential * whitening.scale[0] + grid @ whitening.centre
    plan = ot.solve(ot.dist(scores, grid)).plan
    dual = (scores @ grid.T - potential).max(axis=1).mean() + potential.mean()
    assert dual == pytest.approx((plan * (scores @ grid.T)).sum(), rel=1e-6)
    radii = (np.argmax(new @ grid.T - potential, axis=1) + 1) / 300
    assert np.isclose(shape.values(new), radii, atol=1e-5).mean() > 0.995


@pytest.mark.parametrize(("d", "reference"), [(1, "ball"), (2, "ball"), (3, "ball"), (2, "simplex")])
def test_bounded_regions_have_true_bounds_and_volumes(rng, d, reference):
    region = fit_region(errors(rng, 1000, d), 0.6, method="published", reference=reference)
    assert_follows_the_coverage_law(region.contains(errors(rng, 5000, d)), 500, 0.6)
    lower, upper = region.bounds()
    low, high = 1.25 * lower - 0.25 * upper, 1.25 * upper - 0.25 * lower
    low = np.maximum(low, 0) if reference == "simplex" else low
    points = rng.uniform(low, high, (300_000, d))
    inside = points[region.contains(points)]
    assert ((lower <= inside) & (inside <= upper)).all()
    assert (upper - lower < 1.5 * np.ptp(inside, axis=0)).all()
    counted, volume = len(inside) / len(points) * np.prod(high - low), region.volume()
    assert abs(volume.value - counted) < 4 * math.hypot(volume.stderr, counted / math.sqrt(len(inside)))


@pytest.mark.parametrize("d", [3, 8])
def test_an_unbounded_region_says_so(rng, d):
    region = fit_region(errors(rng, 400, d), method="published")
    directions = rng.normal(size=(20_000, d))
    assert region.contains(1e9 * directions).any()
    lower, upper = region.bounds()
    assert np.isinf(upper - lower).any()
    assert not np.isnan([lower, upper]).any()
    volume = region.volume()
    assert (volume.value, volume.log_value) == (math.inf, math.inf)
    assert not math.isnan(volume.stderr)


def test_the_jobs_survive_an_unbounded_region(rng, tmp_path):
    def table():
        days = np.datetime64("2030-01-01") + np.arange(600) // 100
        return regression_table(errors(rng, 600, 4), rng, day=days.astype("datetime64[s]"))

    store = tmp_path / "store"
    results = [
        otcp_dist.calibrate(table(), store, method="published"),
        otcp_dist.score(table(), store, tmp_path / "out"),
        otcp_dist.evaluate(table(), store),
        otcp_dist.monitor(table(), store, time="day"),
        otcp_dist.write_report(store, tmp_path / "report.html"),
        otcp_dist.versions(store),
    ]
    json.dumps(results, allow_nan=False)
    assert results[0]["grid_size"] == results[0]["rows_fit"] == 300
    assert results[2]["coverage"] > 0.8
    scored = pd.read_parquet(tmp_path / "out")
    assert (scored[["size", "upper_a"]] == math.inf).all(axis=None)
    assert (scored["lower_a"] == -math.inf).all()


def test_a_dense_solve_past_the_limit_is_refused(rng):
    with pytest.raises(InputError, match="8,192"):
        fit_region(errors(rng, 20_000, 2), method="published", fit_rows=9000)


def test_auto_does_not_try_it(rng, monkeypatch):
    monkeypatch.setattr(Problem, "_as_published", None)
    monkeypatch.setitem(otcp_dist.conformal.methods.METHODS, "published", None)
    assert fit_region(errors(rng, 400, 2), method="auto").method != "published"
