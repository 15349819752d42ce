"""Fan charts: forecasts with their bands, and the true values that are known."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.forecasts.spacing import DAY
from otcp_dist.tasks.forecasts.task import Forecasts

_BLUES = ("#dbe9f6", "#9ecae1", "#5ba3d0")
_FORECAST, _TRUTH = "#08306b", "#1f2937"
_INNER_LEVEL = 0.5
_HORIZONS_BEFORE = 3
"""How much of a series' past is drawn."""


def fan_figure(calibration: Calibration, paths: Paths, pasts: Mapping[str, tuple[Ints, Floats]]) -> Figure:
    """Draw a panel for each path. `pasts` has the times and true values of some series, in time order."""
    predictor = cast(BandPredictor, calibration.predictor)
    numbered = cast(Forecasts, calibration.layout.task).form.spacing.numbered
    level, served = predictor.confidence, predictor.assess(paths)
    bands = {
        f"whole path, {100 * level:g}%": served.bounds,
        f"each step, {100 * level:g}%": served.step_bounds,
    }
    if level > _INNER_LEVEL:
        bands[f"each step, {100 * _INNER_LEVEL:g}%"] = predictor.assess(paths, _INNER_LEVEL).step_bounds

    columns = min(len(paths), 2)
    rows = -(-len(paths) // columns)
    figure = Figure(figsize=(10, 0.6 + 2.7 * rows), layout="constrained")
    for place, name in enumerate(paths.series_names.to_pylist()):
        axes, steps = figure.add_subplot(rows, columns, place + 1), slice(paths.length[place])
        times = paths.time[place, steps]
        x = _positions(times, numbered)
        for (label, (lower, upper)), blue in zip(bands.items(), _BLUES, strict=False):
            # The outline shows a band of one step, which has no area.
            axes.fill_between(x, lower[place, steps], upper[place, steps], color=blue, lw=2, label=label)
        axes.plot(x, paths.prediction[place, steps], color=_FORECAST, lw=1.5, label="forecast")
        axes.plot(x, paths.truth[place, steps], ".", color=_TRUTH, ms=5, label="true value")
        if name in pasts:
            earlier, values = pasts[name]
            shown = np.flatnonzero(earlier < times[0])[-_HORIZONS_BEFORE * predictor.horizon :]
            axes.plot(_positions(earlier[shown], numbered), values[shown], ".-", color=_TRUTH, lw=0.8, ms=3)
        _label(axes, name, numbered)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, fontsize="small", frameon=False)
    return figure


def _positions(times: Ints, numbered: bool) -> Array:
    return times // DAY if numbered else times.astype("M8[us]")


def _label(axes: Axes, name: str, numbered: bool) -> None:
    axes.set_title(name[:60], loc="left", fontsize="medium", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if numbered:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
