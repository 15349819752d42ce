"""Coverage and width over time, with alarms and versions. Its size does not grow with the windows."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from otcp_dist.arrays import Array

_MOST_POINTS = 1200
_MOST_MARKS, _MOST_LABELS = 60, 12
_BLUE, _RED, _GREY, _GREEN = "#2563a8", "#c2362b", "#6b7280", "#23804f"


def coverage_chart(windows: Sequence[dict[str, Any]], target: float) -> Figure:
    """Draw windows that have true values. Beyond some hundreds, neighbours share a point."""
    firsts = np.arange(0, len(windows), -(-len(windows) // _MOST_POINTS))

    def pooled(values: Sequence[Any]) -> Array:
        sums: Array = np.add.reduceat(np.array(values, float), firsts)
        return sums

    starts = _starts(windows)
    x, rows = starts[firsts], pooled([w["rows"] for w in windows])
    covered = pooled([w["rows"] * w["coverage"] for w in windows])
    level = pooled([w["rows"] * w["confidence"] for w in windows]) / rows
    alarm = pooled([w["alarm"] for w in windows]) > 0
    figure = Figure(figsize=(10, 3.7), layout="constrained")
    sized = pooled([w["rows"] * (w["mean_width"] is not None) for w in windows])
    if sized.any():
        figure.set_figheight(5.4)
        axes, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        widths = pooled([w["rows"] * (w["mean_width"] or 0) for w in windows])
        _draw_width(below, x[sized > 0], widths[sized > 0] / sized[sized > 0])
    else:  # Windows of format 1 have no sizes.
        axes = figure.add_subplot()
    dot = 22 if len(x) <= 150 else 7
    axes.scatter(x[~alarm], (covered / rows)[~alarm], dot, _BLUE, alpha=0.5, linewidths=0, label="window")
    if alarm.any():
        axes.scatter(x[alarm], (covered / rows)[alarm], dot, _RED, linewidths=0, label="in alarm", zorder=3)
        whole = axes.get_xaxis_transform()
        axes.fill_between(x, 0, 1, where=alarm.tolist(), transform=whole, color=_RED, alpha=0.07, lw=0)
    span = min(30, len(x) // 8)
    if span > 1:
        trailing = [np.convolve(values, np.ones(span), "valid") for values in (covered, rows)]
        label = f"last {span * int(firsts[1])} windows"
        axes.plot(x[span - 1 :], trailing[0] / trailing[1], color=_BLUE, lw=1.8, label=label, zorder=4)
    if np.abs(level - target).max() > 1e-6:
        axes.plot(x, level, color="#d99a1b", lw=0.7, alpha=0.6, label="level asked", zorder=0)
    axes.axhline(target, color="#111827", lw=1, ls="--", label=f"level {target:g}")
    _mark_versions(axes, windows, starts)
    _dress(axes)
    if starts.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))  # type: ignore[no-untyped-call]
    else:
        figure.axes[-1].set_xlabel("row")
    return figure


def as_bytes(figure: Figure, kind: str, dpi: float = 110) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi)
    return buffer.getvalue()


def _starts(windows: Sequence[dict[str, Any]]) -> Array:
    if isinstance(windows[0]["start"], str):
        return np.array([w["start"].removesuffix("Z") for w in windows], "datetime64[s]")
    return np.array([w["start"] for w in windows])


def _mark_versions(axes: Axes, windows: Sequence[dict[str, Any]], starts: Array) -> None:
    firsts = {w["version"]: index for index, w in reversed(list(enumerate(windows)))}
    label = "new version"
    if len(firsts) > _MOST_MARKS:
        firsts, label = {w["version"]: i for i, w in enumerate(windows) if w.get("refit")}, "new map"
    if not 1 < len(firsts) <= _MOST_MARKS:
        return
    place = axes.get_xaxis_transform()
    axes.vlines(
        starts[list(firsts.values())], 0, 1, transform=place, color=_GREY, lw=0.6, ls=":", label=label
    )
    for version, index in firsts.items() if len(firsts) <= _MOST_LABELS else ():
        axes.text(starts[index], 0.02, f" {version}", transform=place, color=_GREY, fontsize=9)


def _draw_width(axes: Axes, x: Array, widths: Array) -> None:
    axes.plot(x, widths, color=_GREEN, lw=1.2, marker="." if len(x) <= 150 else "")
    axes.set_ylabel("mean width")
    axes.set_ylim(0, 1.1 * widths.max() or 1)
    _plain_frame(axes)


def _plain_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb", lw=0.6)
    axes.set_axisbelow(True)


def _dress(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("coverage")
    axes.set_ylim(max(axes.get_ylim()[0] - 0.03, -0.02), 1.01)
    _plain_frame(axes)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, fontsize=9)
