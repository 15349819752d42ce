"""Calls whose cost is mostly overhead, against MAPIE's; and `quantile` against `rank`."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from mapie.regression import SplitConformalRegressor
from sklearn.linear_model import LinearRegression

from benchmarks.figures import Figure, main
from benchmarks.measure import seconds, skewed_scores
from otcp_dist import OTConformalRegressor, fit_region


def run(data: Path | None) -> Iterator[Figure]:
    rng = np.random.default_rng()
    yield _quantile(rng)
    yield _conformalize(rng)
    yield from _one_row(rng)


def _each(work: Callable[[], object], calls: int) -> float:
    """Return the seconds for one call, in the fastest of five runs of them."""
    return seconds(lambda: [work() for _ in range(calls)], 5) / calls


def _quantile(rng: np.random.Generator, rows: int = 200_000) -> Figure:
    region, new = fit_region(skewed_scores(16_000, 5, rng)), np.ascontiguousarray(skewed_scores(rows, 5, rng))
    ranks = rng.standard_normal((rows, 5))
    ranks *= rng.random((rows, 1)) / np.linalg.norm(ranks, axis=1, keepdims=True)
    forward, back = seconds(lambda: region.rank(new)), seconds(lambda: region.quantile(ranks))
    error = np.linalg.norm(region.rank(region.quantile(ranks)) - ranks, axis=1).mean()
    note = f"{rows / back / 1e6:.1f}M against {rows / forward / 1e6:.1f}M rows/s; mean error {error:.0e}"
    return Figure("`quantile` over `rank`, d=5", back / forward, at_most=20, note=note)


def _conformalize(rng: np.random.Generator) -> Figure:
    X = rng.standard_normal((10_000, 5))
    y = X.sum(axis=1) + skewed_scores(len(X), 1, rng)[:, 0]
    model = LinearRegression().fit(X, y)
    ours = _each(lambda: OTConformalRegressor(model, adapt=False).conformalize(X, y), 20)
    theirs = _each(lambda: SplitConformalRegressor(model, prefit=True).conformalize(X, y), 20)
    note = f"{ours * 1e3:.1f} against {theirs * 1e3:.2f} ms"
    return Figure(
        "`conformalize`, one output, 10,000 rows, over MAPIE's", ours / theirs, at_most=10, note=note
    )


def _one_row(rng: np.random.Generator) -> Iterator[Figure]:
    X = rng.standard_normal((10_000, 5))
    model = LinearRegression().fit(X, X[:, 0])
    mapie = SplitConformalRegressor(model, prefit=True).conformalize(X, X[:, 0] + rng.standard_normal(len(X)))
    theirs = _each(lambda: mapie.predict_interval(X[:1]), 200) - _each(lambda: model.predict(X[:1]), 200)
    # The errors grow with the predictions, so that the region has a frame.
    region = fit_region(skewed_scores(len(X), 5, rng) * np.exp(X / 2), prediction=X)
    for what, subject, target in (("with a frame", region, 1), ("with none", region.plain, None)):
        ours = _each(lambda subject=subject: subject.bounds(X[:1]), 200)
        yield Figure(
            f"`bounds` for one row {what}, d=5, over MAPIE's `predict_interval` less its model",
            ours / theirs,
            at_most=target,
            note=f"{ours * 1e6:.0f} against {theirs * 1e6:.0f} µs",
        )


if __name__ == "__main__":
    main(run)
