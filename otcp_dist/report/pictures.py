"""Pictures of regions, drawn from true membership."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.geometry.ranks import View
from otcp_dist.conformal.methods.published import Published
from otcp_dist.conformal.region import Region

_POINTS = 2500
_ROW_POINTS = 500
_PIXELS = 260
_MAX_OUTPUTS = 4
_BLUES = ("#dbe9f6", "#9ecae1", "#4292c6")
_OUTLINE, _INK = "#08519c", "#333333"


def region_figure(region: Region, scores: Floats | None = None) -> Figure:
    """Draw nested regions, with the scores if given: beside their ranks in two dimensions, by pairs beyond.

    Where each row or group has a region of its own, the shape that they share is drawn, without scores.
    """
    in_frame = region.adapter is not None or region.group_scales is not None
    scores = None if scores is None or in_frame else np.asarray(scores, np.float64)[:_POINTS]
    outputs = len(region.names)
    if outputs == 2 and scores is not None:
        figure, (data, ranks, nested) = _panels(3, 3)
        _draw_ranks(data, ranks, region, scores)
        _draw_pair(nested, region, (0, 1), scores, _levels(region))
        _label(nested, "Regions")
        data.set(xlim=nested.get_xlim(), ylim=nested.get_ylim())
    else:
        pairs = list(combinations(range(min(outputs, _MAX_OUTPUTS)), 2)) or [(0, 0)]
        figure, panels = _panels(len(pairs), 3)
        for axes, pair in zip(panels, pairs, strict=True):
            _draw_pair(axes, region, pair, None if outputs != 2 else scores, _levels(region))
        figure.suptitle(_caption(outputs, in_frame), fontsize="medium")
    keys = [
        Patch(color=blue, label=f"{100 * c:g}%") for c, blue in zip(_levels(region), _BLUES, strict=False)
    ]
    figure.legend(handles=keys, loc="outside lower right", ncols=3, fontsize="small", frameon=False)
    return figure


def methods_figure(regions: Mapping[str, Region], scores: Floats) -> Figure:
    """Draw two-dimensional regions side by side over the same scores, each with its area."""
    figure, panels = _panels(len(regions), len(regions))
    for axes, (name, region) in zip(panels, regions.items(), strict=True):
        _draw_pair(axes, region, (0, 1), scores[:_POINTS], [region.confidence])
        _label(axes, f"{name}: area {region.volume().value:.3g}")
        axes.set(xlim=panels[0].get_xlim(), ylim=panels[0].get_ylim())
    return figure


def rows_figure(region: Region, prediction: Floats, truths: Sequence[Floats]) -> Figure:
    """Draw the regions of some (n, 2) predictions, beside the plain region, over each one's true values."""
    figure, panels = _panels(2, 2)
    for axes, follows in zip(panels, (False, True), strict=True):
        for predicted, true in zip(prediction, truths, strict=True):
            _draw_row(axes, region, predicted, true, follows)
        _label(axes, "Regions that follow the prediction" if follows else "One region for all rows")
        _name_axes(axes, region, (0, 1))
    panels[1].sharex(panels[0])
    panels[1].sharey(panels[0])
    return figure


def _draw_row(axes: Axes, region: Region, predicted: Floats, truths: Floats, follows: bool) -> None:
    def contains(values: Floats) -> Bools:
        given = np.broadcast_to(predicted, values.shape) if follows else None
        return region.contains(values - predicted, prediction=given)

    lower, upper = region.bounds(predicted) if follows else predicted + np.array(region.bounds())
    lines = np.linspace(lower - 0.05 * (upper - lower), upper + 0.05 * (upper - lower), _PIXELS).reshape(
        -1, 2
    )
    x, y = np.meshgrid(*lines.T)
    inside = contains(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    axes.contourf(x, y, inside, [0.5, 1], colors=[_BLUES[0]])
    axes.contour(x, y, inside, [0.5], colors=[_OUTLINE], linewidths=1.2)
    axes.scatter(truths[:_ROW_POINTS, 0], truths[:_ROW_POINTS, 1], s=2, c=_INK, alpha=0.45, linewidths=0)
    axes.text(
        predicted[0],
        np.max(lines[:, 1]),
        f"{contains(truths).mean():.0%}",
        ha="center",
        va="bottom",
        color=_OUTLINE,
    )


def _caption(outputs: int, in_frame: bool) -> str:
    lines = []
    if in_frame:
        lines.append("The shared shape, which each row moves and stretches")
    if outputs > 2:
        lines.append("Slices by pairs of outputs, with the others at their centre")
    if outputs > _MAX_OUTPUTS:
        lines[-1] += f" (the first {_MAX_OUTPUTS} of {outputs})"
    return "\n".join(lines)


def _window(shape: Shape, threshold: float) -> tuple[Floats, Floats]:
    """Return the corners of what is worth drawing. The published recipe's regions may be unbounded."""
    if isinstance(shape.ordering, Published):
        lower, upper = shape.ordering.spread.ball_bounds(np.array([3.0]))
    else:
        lower, upper = shape.bounds(np.array([threshold]))
    return lower[0], upper[0]


def _panels(count: int, across: int) -> tuple[Figure, list[Axes]]:
    across, down = min(count, across), -(-count // across)
    figure = Figure(figsize=(3.9 * across + 0.3, 3.4 * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _levels(region: Region) -> list[float]:
    return [region.confidence, *(level for level in (0.7, 0.4) if level < region.confidence)]


def _draw_pair(
    axes: Axes, region: Region, pair: tuple[int, int], scores: Floats | None, levels: list[float]
) -> None:
    shape, (first, second) = region.shape, pair
    thresholds = np.array([region.thresholds(level)[-1] for level in levels], np.float64)
    lower, upper = _window(shape, thresholds[0])
    margin = 0.2 * (upper - lower)
    lines = np.linspace(
        np.maximum(lower - margin, 0 if shape.ranks.simplex else -np.inf), upper + margin, _PIXELS
    )
    x, y = np.meshgrid(lines[:, first], lines[:, second])
    mesh = np.tile(shape.ranks.whitening.centre, (x.size, 1))
    mesh[:, second], mesh[:, first] = y.ravel(), x.ravel()
    values = shape.values(mesh).reshape(x.shape)
    for threshold, blue in zip(thresholds, _BLUES, strict=False):
        axes.contourf(x, y, values, [-1, threshold], colors=[blue])
    if values.min() < thresholds[0] < values.max():
        axes.contour(x, y, values, thresholds[:1], colors=[_OUTLINE], linewidths=1.2)
    if scores is not None:
        axes.scatter(scores[:, first], scores[:, second], s=2, c=_INK, alpha=0.45, linewidths=0)
    axes.set(xlim=lines[[0, -1], first], ylim=lines[[0, -1], second])
    _name_axes(axes, region, pair)


def _draw_ranks(data: Axes, disc: Axes, region: Region, scores: Floats) -> None:
    ranks = View(region.shape.ranks, scores).ranks
    angle, radius = np.arctan2(ranks[:, 1], ranks[:, 0]), np.minimum(np.hypot(*ranks.T), 1)
    colours = hsv_to_rgb(np.column_stack([angle / (2 * np.pi) % 1, radius, np.full(len(ranks), 0.8)]))
    for axes, points, title in ((data, scores, "Scores, coloured by rank"), (disc, ranks, "Ranks")):
        axes.scatter(points[:, 0], points[:, 1], s=4, c=colours, linewidths=0)
        _label(axes, title)
    disc.set_aspect("equal")
    _name_axes(data, region, (0, 1))


def _name_axes(axes: Axes, region: Region, pair: tuple[int, int]) -> None:
    plain: dict[str, Any] = {"parse_math": False}  # A dollar sign in a column's name is not mathematics.
    axes.set_xlabel(region.names[pair[0]][:40], **plain)
    axes.set_ylabel(region.names[pair[1]][:40], **plain)
    axes.yaxis.set_visible(pair[0] != pair[1])


def _label(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize="medium", parse_math=False)
