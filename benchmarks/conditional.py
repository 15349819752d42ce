"""Regions that follow the input, at 90%: their size, and how evenly they cover. Nothing here is timed."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import chi2

import otcp_dist
from benchmarks.baselines import ellipsoid_volume
from benchmarks.figures import Figure, main
from benchmarks.tables import (
    HALF_ROWS,
    REGRESSIONS,
    SEEDS,
    by_table,
    columns,
    geometric_mean,
    halves,
    predictions,
    residuals,
)
from otcp_dist import fit_region

_TIMED = ("flights", "beijing_air", "beijing_no2_by_station")


def run(data: Path | None) -> Iterator[Figure]:
    if data:
        yield from _default(data)
        yield from _with_features(data)
        yield from _forward(data)
    worst = np.mean([_groups(seed) for seed in SEEDS], axis=0).max()
    yield Figure(
        "Five groups whose scales differ 4,000-fold: largest volume over the true region's", worst, 1.3
    )


def _default(data: Path) -> Iterator[Figure]:
    found = _measured(data, with_features=False)
    yield _overall("Default: volume over the textbook ellipsoid's", found["typical"], at_most=0.28)
    yield _overall("The same, by each table's arithmetic mean", found["mean"])
    yield _worst("Default over `--adapt off`: volume, worst table", found["typical"] / found["plain"], 1.02)
    yield _worst("The same: mean width of the bounds", found["width"], 1.0)
    yield _fifths("`--adapt off`", found["plain fifth"], None)
    yield _fifths("Default", found["fifth"], 0.85)


def _with_features(data: Path) -> Iterator[Figure]:
    found = _measured(data, with_features=True, method="auto")
    yield _overall("`--adapt 'x_*,pred_*' --method auto`: volume", found["typical"], at_most=0.18)
    yield _overall("The same, by each table's arithmetic mean", found["mean"], at_most=0.55)
    yield _fifths("With features", found["fifth"], 0.87)


def _overall(what: str, found: pd.Series, at_most: float | None = None) -> Figure:
    return Figure(what, geometric_mean(found), at_most, note=by_table(dict(found)))


def _worst(what: str, found: pd.Series, at_most: float) -> Figure:
    return Figure(what, found.max(), at_most, note=by_table(dict(found)))


def _fifths(what: str, found: pd.Series, at_least: float | None) -> Figure:
    return Figure(
        f"{what}: coverage of the worst fifth of any input",
        found.mean(),
        None,
        at_least,
        by_table(dict(found)),
    )


def _measured(data: Path, with_features: bool, **options) -> pd.DataFrame:
    """Return each table's figures, as the mean over the seeds."""
    means = {}
    for name in REGRESSIONS:
        found = [
            _one_split(*halves(data, name, seed, HALF_ROWS), seed, with_features, options) for seed in SEEDS
        ]
        means[name] = pd.DataFrame(found).mean()
    return pd.DataFrame(means).T


def _one_split(
    first: pd.DataFrame, second: pd.DataFrame, seed: int, with_features: bool, options: dict
) -> dict:
    def inputs(table: pd.DataFrame) -> dict:
        return {"prediction": predictions(table), "features": columns(table, "x_") if with_features else None}

    region = fit_region(residuals(first), seed=seed, **inputs(first), **options)
    textbook = ellipsoid_volume(residuals(first), seed)
    ratios = region.sizes(**inputs(second)) / textbook
    (lower, upper), (plain_lower, plain_upper) = region.bounds(**inputs(second)), region.bounds()
    return {
        "typical": geometric_mean(ratios),
        "mean": ratios.mean(),
        "plain": region.volume().value / textbook,
        "width": ((upper - lower).mean(axis=0) / (plain_upper - plain_lower)).mean(),
        "fifth": _worst_fifth(region.contains(residuals(second), **inputs(second)), second),
        "plain fifth": _worst_fifth(region.contains(residuals(second)), second),
    }


def _worst_fifth(covered: np.ndarray, table: pd.DataFrame) -> float:
    orders = (np.argsort(column, kind="stable") for column in columns(table, "x_", "pred_").to_numpy(float).T)
    return min(fifth.mean() for order in orders for fifth in np.array_split(covered[order], 5))


def _forward(data: Path) -> Iterator[Figure]:
    """Calibrate on the first 55%, 70% and 85% of a table in time order, and cover the next 15%."""
    for name in _TIMED:
        table = pd.read_parquet(data / f"{name}.parquet")
        found = [
            np.mean([_next_rows(table, share, seed) for seed in SEEDS], axis=0) for share in (0.55, 0.7, 0.85)
        ]
        note = "; ".join(
            f"{framed:.3f} against {plain:.3f}, volume {ratio:.2f}" for framed, plain, ratio in found
        )
        loss = max(plain - framed for framed, plain, _ in found)
        yield Figure(f"{name}, the next 15% of rows: most coverage lost to the frame", loss, 0.03, note=note)


def _next_rows(table: pd.DataFrame, share: float, seed: int) -> tuple[float, float, float]:
    past, ahead = table.iloc[: int(share * len(table))], table.iloc[int(share * len(table)) :]
    ahead = ahead.iloc[: int(0.15 * len(table))]
    with tempfile.TemporaryDirectory() as store:
        otcp_dist.calibrate(past, store, seed=seed)
        region = otcp_dist.load(store)
    errors, prediction = residuals(ahead), predictions(ahead)
    ratio = geometric_mean(region.sizes(prediction=prediction)) / region.volume().value
    return region.contains(errors, prediction=prediction).mean(), region.contains(errors).mean(), ratio


def _groups(seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    scales, centres = np.array([0.25, 2, 30, 300, 1000]), np.array([0, 5, -100, 300, 300])
    groups = rng.integers(5, size=10_000)
    errors = rng.normal(size=(len(groups), 2)) * scales[groups, None] + centres[groups, None]
    region = fit_region(errors, groups=groups, seed=seed)
    true = math.pi * chi2.ppf(0.9, 2) * scales**2
    return [region.volume(group=group).value / true[group] for group in range(5)]


if __name__ == "__main__":
    main(run)
