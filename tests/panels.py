"""Made-up long tables of forecasts."""

import numpy as np
import pandas as pd

BANDS = ["lower", "upper", "step_lower", "step_upper", "total_lower", "total_upper"]


def panel(
    rng, series=5, cutoffs=40, horizon=6, *, every=None, freq="D", start="2024-01-01", first=0, errors=None
):
    """Series `s0` and on, with a cutoff `every` so many steps. `errors(shape)` may replace Gaussian ones.

    With `freq=None` the steps are numbered. Overlapping paths share their true values, as real ones do.
    """
    every = every or horizon
    which, cutoff, step = np.indices((series, cutoffs, horizon))
    cutoff = first + cutoff * every
    ds = cutoff + step + 1
    truth = 50 + 5 * rng.normal(size=(series, ds.max() + 1))[which, ds]
    error = errors(ds.shape) if errors else rng.normal(size=ds.shape)
    calendar = (
        np.arange(ds.max() + 1) if freq is None else pd.date_range(start, periods=ds.max() + 1, freq=freq)
    )
    return pd.DataFrame(
        {
            "unique_id": np.char.add("s", which.ravel().astype(str)),
            "ds": calendar[ds.ravel()],
            "cutoff": calendar[cutoff.ravel()],
            "y": truth.ravel(),
            "pred": (truth - error).ravel(),
        }
    )


def around_forecasts(table):
    """Keep the errors, but make them independent of the forecasts. Overlapping paths no longer agree."""
    return table.assign(pred=table.y, y=2 * table.y - table.pred)


def covered(table):
    """Return what is covered: each path, each step, and each path's total."""
    paths = [table.unique_id, table.cutoff]
    total = table.y.groupby(paths).transform("sum")
    return (
        table.y.between(table.lower, table.upper).groupby(paths).all(),
        table.y.between(table.step_lower, table.step_upper),
        total.between(table.total_lower, table.total_upper).groupby(paths).all(),
    )
