"""Region sizes at 90%, as multiples of the textbook conformal ellipsoid's."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.baselines import ellipsoid_volume
from benchmarks.figures import Figure, main
from benchmarks.tables import (
    HALF_ROWS,
    REGRESSIONS,
    SEEDS,
    by_table,
    geometric_mean,
    halves,
    predictions,
    residuals,
)
from otcp_dist import fit_region
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.volume import estimate, log_ball_volume
from otcp_dist.conformal.geometry.whitening import by_size
from otcp_dist.conformal.thresholds.order_statistics import threshold_position
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.runtime.hashing import hashed

_WHITENING = "Our whitening, with distance alone"
_METHODS = ("ellipsoid", "otcp", "density", "auto", "box")


def run(data: Path | None) -> Iterator[Figure]:
    if data:
        yield from _real_tables(data)
    mixtures = [mixture_residuals(2000, np.random.default_rng(seed)) for seed in range(20)]
    for method, target in (("otcp", 1.22), ("density", None), ("ellipsoid", None), ("box", None)):
        area = np.mean([fit_region(scores, method=method).volume().value for scores in mixtures])
        yield Figure(
            f"The paper's mixture, 2,000 rows: area of `{method}`", area, at_most=target, note="20 draws"
        )
    for rows in (2000, 20_000):
        ratio = np.mean([_over_ellipsoid(_correlated(rows, seed), seed) for seed in SEEDS])
        yield Figure(f"Correlated Gaussian, d=8, {rows:,} rows: `otcp`", ratio, at_most=1.05)
    yield from _known_volumes()


def _real_tables(data: Path) -> Iterator[Figure]:
    """Take the gain apart: what the whitening gives, what the transport adds, and what the frame does."""
    ratios, slack = {}, []
    for name in REGRESSIONS:
        tables = [halves(data, name, seed, HALF_ROWS) for seed in SEEDS]
        ratios[name] = pd.DataFrame([_ablation(*both, seed) for seed, both in enumerate(tables)]).mean()
        scores = residuals(tables[0][0])
        if scores.shape[1] == 2:
            slack += [_bounds_over_extent(fit_region(scores, method=method)) for method in _METHODS]
    table = pd.DataFrame(ratios)
    targets = {"`otcp`": 0.85, "`auto`": 0.68}
    for step, found in table.iterrows():
        yield Figure(
            f"{step}, geometric mean", geometric_mean(found), targets.get(step), note=by_table(dict(found))
        )
    yield Figure("`otcp`, worst table", table.loc["`otcp`"].max(), at_most=1.05)
    yield Figure("`auto`, worst table", table.loc["`auto`"].max(), at_most=1.0)
    gain = table.loc["`otcp`"] / table.loc[_WHITENING]
    yield Figure("`otcp` over its own whitening alone", geometric_mean(gain), note=by_table(dict(gain)))
    yield Figure("Bounds over the region's true extent, d=2, worst table and method", max(slack), at_most=1.3)


def _ablation(first: pd.DataFrame, second: pd.DataFrame, seed: int) -> pd.Series:
    scores = residuals(first)
    volumes, framed = {_WHITENING: _whitened_volume(scores, seed)}, {}
    for method in _METHODS:
        prediction = predictions(first) if method in ("ellipsoid", "otcp", "density") else None
        region = fit_region(scores, prediction=prediction, method=method, seed=seed)
        volumes[f"`{method}`"] = region.volume().value
        if prediction is not None:
            framed[f"`{method}` in a frame"] = geometric_mean(region.sizes(prediction=predictions(second)))
    return pd.Series(volumes | framed) / ellipsoid_volume(scores, seed)


def _whitened_volume(scores: np.ndarray, seed: int) -> float:
    """The ellipsoid that `otcp` starts from, with distance alone as the order, on the same split."""
    fit, rest = np.split(scores[np.argsort(hashed(np.arange(len(scores)), seed))], [len(scores) // 2])
    whitening, outputs = by_size(fit, 0.9), scores.shape[1]
    radius = float(np.sort(whitening.distances(rest))[threshold_position(len(rest), 0.9) - 1])
    return math.exp(whitening.log_volume + log_ball_volume(outputs)) * radius**outputs


def _over_ellipsoid(scores: np.ndarray, seed: int) -> float:
    return fit_region(scores, seed=seed).volume().value / ellipsoid_volume(scores, seed)


def _correlated(rows: int, seed: int) -> np.ndarray:
    covariance = 0.95 ** abs(np.subtract.outer(range(8), range(8)))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(8), covariance, rows)


def _bounds_over_extent(region) -> float:
    lower, upper = region.bounds()
    points = np.random.default_rng(0).uniform(lower, upper, (1_000_000, 2))
    return float(((upper - lower) / np.ptp(points[region.contains(points)], axis=0)).max())


def _known_volumes() -> Iterator[Figure]:
    misses, errors = [], []
    for d in (2, 8, 16):
        shapes = {2: (1.0, log_ball_volume(d)), np.inf: (math.sqrt(d), d * math.log(2))}
        for order, (reach, log_volume) in shapes.items():
            found = estimate(
                lambda points, order=order: np.linalg.norm(points, order, axis=0),
                Proposal.in_ball(reach, d, simplex=False),
                np.ones(1),
            )
            misses.append(abs(math.expm1(found.logs[0] - log_volume)) / found.errors[0])
            errors.append(100 * found.errors[0])
    yield Figure(
        "Volume of balls and cubes, d = 2, 8, 16: worst miss, in standard errors", max(misses), at_most=3
    )
    yield Figure("The same: largest standard error, %", max(errors), at_most=3)


if __name__ == "__main__":
    main(run)
