"""Widths of forecast bands at 90%, over plain ones. Widths are geometric means over series.

`against_library` needs mlforecast, and so the environment of `make test-floors`.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, main
from benchmarks.tables import SEEDS, geometric_mean
from otcp_dist import fit_bands
from otcp_dist.conformal.thresholds.order_statistics import threshold_position

_PATH = ["unique_id", "cutoff"]
_FOLDS = 4


def run(data: Path | None) -> Iterator[Figure]:
    if data:
        yield from _air(pd.read_parquet(data / "forecasts_air.parquet"))
        yield from _m3(pd.read_parquet(data / "forecasts_m3.parquet"))
    for horizon in (24, 336):
        ratios, coverages = np.transpose([_nothing_to_learn(horizon, seed) for seed in SEEDS])
        what = f"Independent Gaussian paths of {horizon} steps: width over a max-norm band"
        yield Figure(what, ratios.mean(), at_most=1.03, note=f"covers {coverages.mean():.3f}")


def _threshold(values: pd.Series) -> float:
    return np.sort(values)[threshold_position(len(values), 0.9) - 1]


def _worst(table: pd.DataFrame, unit: pd.Series | float = 1.0) -> pd.Series:
    """Return each path's largest error."""
    return table.assign(error=abs(table.y - table.pred) / unit).groupby(_PATH).error.max()


def _width(table: pd.DataFrame, widths: pd.Series) -> float:
    return geometric_mean(widths.groupby(table.unique_id).mean())


def _path_coverage(table: pd.DataFrame) -> float:
    return table.assign(inside=table.y.between(table.lower, table.upper)).groupby(_PATH).inside.all().mean()


def _air(table: pd.DataFrame) -> Iterator[Figure]:
    """Every fourth week is held out, in each of the four ways. The plain bands are not cut at zero."""
    week = (table.cutoff - table.cutoff.min()).dt.days // 7
    folds = []
    for fold in range(_FOLDS):
        past, new = table[week % _FOLDS != fold], table[week % _FOLDS == fold]
        new = fit_bands(past, min=0).predict(new)
        reach = new.unique_id.map(_worst(past).groupby("unique_id").agg(_threshold))
        total, plain = new.groupby(_PATH).y.transform("sum"), _width(new, 2 * reach)
        folds.append(
            {
                "path": _width(new, new.upper - new.lower) / plain,
                "covered": _path_coverage(new),
                "plain covered": (_worst(new, reach) <= 1).mean(),
                "total": _width(new, new.total_upper - new.total_lower) / (48 * plain),
                "total covered": total.between(new.total_lower, new.total_upper).mean(),
            }
        )
    found = pd.DataFrame(folds)

    def each(name: str) -> str:
        return ", ".join(f"{value:.3f}" for value in found[name])

    mean = found.mean()
    yield Figure(
        "forecasts_air: width over a max-norm band for each series", mean.path, 0.6, note=each("path")
    )
    note = f"{each('covered')}; the max-norm band: {each('plain covered')}"
    yield Figure("The same: paths covered", mean.covered, at_least=0.89, note=note)
    note = f"{each('total')}; covers {mean['total covered']:.3f}"
    yield Figure("The total's band over the summed max-norm band", mean.total, at_most=0.3, note=note)


def _m3(table: pd.DataFrame) -> Iterator[Figure]:
    last, size = table.cutoff == table.cutoff.max(), table.groupby(_PATH).pred.transform("mean")
    plain = _width(table[last], 2 * _threshold(_worst(table[~last], size[~last])) * size[last])
    found = [fit_bands(table[~last], min=0, seed=seed).predict(table[last]) for seed in SEEDS]
    ratios = [_width(new, new.upper - new.lower) / plain for new in found]
    coverages = [_path_coverage(new) for new in found]
    what = "forecasts_m3: width over a pooled max-norm band on relative errors"
    yield Figure(what, np.mean(ratios), at_most=0.5, note=f"at most {max(ratios):.3f}")
    steps = np.mean([new.y.between(new.step_lower, new.step_upper).mean() for new in found])
    totals = np.mean(
        [new.groupby(_PATH).y.transform("sum").between(new.total_lower, new.total_upper) for new in found]
    )
    note = f"at least {min(coverages):.3f}; steps {steps:.3f}, totals {totals:.3f}"
    yield Figure("The same: paths covered", np.mean(coverages), at_least=0.88, note=note)


def _nothing_to_learn(horizon: int, seed: int) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    series, step = np.indices((20, 150 * horizon)).reshape(2, -1)
    pred = 100 + 10 * rng.normal(size=len(step))
    columns = {"unique_id": series, "ds": step + 1, "cutoff": step // horizon * horizon, "pred": pred}
    table = pd.DataFrame(columns).assign(y=pred + rng.normal(size=len(step)))
    past, new = table[step < 100 * horizon], table[step >= 100 * horizon]
    new = fit_bands(past, min=0).predict(new)
    return _width(new, new.upper - new.lower) / (2 * _threshold(_worst(past))), _path_coverage(new)


def against_library(data: Path | None) -> Iterator[Figure]:
    """A linear model forecasts the real tables' true values. Both calibrate on the same windows."""
    if not (data and find_spec("mlforecast")):
        return
    from mlforecast import MLForecast
    from mlforecast.target_transforms import LocalStandardScaler
    from mlforecast.utils import PredictionIntervals
    from sklearn.linear_model import LinearRegression

    for name, freq, lags, horizon, windows, new_windows in [
        ("forecasts_air", "h", [1, 2, 3, 24], 8, 40, 20),
        ("forecasts_m3", "MS", [1, 2, 12], 3, 6, 3),
    ]:
        values = pd.read_parquet(data / f"{name}.parquet")[["unique_id", "ds", "y"]].drop_duplicates()
        model = MLForecast(
            {"M": LinearRegression()}, freq, lags=lags, target_transforms=[LocalStandardScaler()]
        )
        intervals = PredictionIntervals(n_windows=windows, h=horizon)
        new = model.cross_validation(
            values, new_windows, horizon, refit=False, prediction_intervals=intervals, level=[90]
        )
        past = model.cross_validation(values[values.ds <= new.cutoff.min()], windows, horizon, refit=False)
        new = fit_bands(past, min=0).predict(new)
        ours = new.y.between(new.step_lower, new.step_upper).mean()
        # The library's intervals are stretched until they cover as many steps, and are cut at zero too.
        reach = (new["M-hi-90"] - new["M-lo-90"]) / 2
        stretch = np.quantile(abs(new.y - new.M) / reach, ours)
        theirs = (new.M + stretch * reach).clip(0) - (new.M - stretch * reach).clip(0)
        ratio = _width(new, new.step_upper - new.step_lower) / _width(new, theirs)
        own = new.y.between(new["M-lo-90"], new["M-hi-90"]).mean()
        what = f"Step bands over mlforecast's conformal intervals at equal coverage, on the series of {name}"
        yield Figure(what, ratio, at_most=1, note=f"ours cover {ours:.3f}; unstretched, theirs {own:.3f}")


if __name__ == "__main__":
    main(run, against_library)
