"""Region sizes at 90%, as multiples of the textbook conformal ellipsoid's."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baselines import ellipsoid_volume
from benchmarks.figures import Figure, main
from benchmarks.tables import REGRESSIONS, SEEDS, geometric_mean, halves, residuals
from otcp_dist import fit_region
from otcp_dist.conformal.geometry.volume import Proposal, estimate, log_ball_volume
from otcp_dist.demo.synthetic import mixture_residuals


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
        ratio = np.mean([_ratios(_correlated(rows, seed), seed, ["otcp"])[0] for seed in SEEDS])
        yield Figure(f"Correlated Gaussian, d=8, {rows:,} rows: `otcp`", ratio, at_most=1.05)
    yield from _known_volumes()


def _real_tables(data: Path) -> Iterator[Figure]:
    methods = {
        "otcp": (1.05, 0.85),
        "auto": (1.0, 0.68),
        **dict.fromkeys(["density", "ellipsoid", "box"], (None, None)),
    }
    ratios, slack = {}, []
    for name in REGRESSIONS:
        samples = [residuals(halves(data, name, seed)[0]) for seed in SEEDS]
        ratios[name] = np.mean([_ratios(s, seed, list(methods)) for seed, s in enumerate(samples)], axis=0)
        if samples[0].shape[1] == 2:
            slack += [_bounds_over_extent(fit_region(samples[0], method=method)) for method in methods]
    for place, (method, (each, overall)) in enumerate(methods.items()):
        found = {name: ratios[name][place] for name in REGRESSIONS}
        listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in found.items())
        yield Figure(
            f"`{method}`, geometric mean", geometric_mean(found.values()), at_most=overall, note=listed
        )
        if each:
            yield Figure(f"`{method}`, worst table", max(found.values()), at_most=each)
    yield Figure("Bounds over the region's true extent, d=2, worst table and method", max(slack), at_most=1.3)


def _ratios(scores: np.ndarray, seed: int, methods: list[str]) -> np.ndarray:
    volumes = [fit_region(scores, method=method, seed=seed).volume().value for method in methods]
    return np.array(volumes) / ellipsoid_volume(scores, seed)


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
