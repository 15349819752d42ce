"""Draw the manual's pictures: `python -m benchmarks.picture`."""

import numpy as np
import pandas as pd

from otcp_dist import fit_region
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.report.pictures import methods_figure, rows_figure


def errors_at(prediction: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Skewed errors that grow with the first prediction, and turn from one correlation to its opposite."""
    along = prediction[:, :1] / 30
    angle = 1.9 * along - 0.9
    long = rng.normal(size=along.shape)
    short = 0.3 * rng.normal(size=along.shape) + 0.17 * (long**2 - 1)
    turned = [long * np.cos(angle) - short * np.sin(angle), long * np.sin(angle) + short * np.cos(angle)]
    return np.hstack(turned) * 0.45 * 6**along


def draw_frames(rng: np.random.Generator) -> None:
    prediction = rng.uniform(0, [30, 20], (60_000, 2))
    errors = pd.DataFrame(errors_at(prediction, rng), columns=["output 1", "output 2"])
    region = fit_region(errors, prediction=prediction)
    shown = np.array([[2.0, 3.0], [8.0, 15.0], [17.0, 5.0], [28.0, 13.0]])
    truths = [row + errors_at(np.tile(row, (4000, 1)), rng) for row in shown]
    rows_figure(region, shown, truths).savefig("docs/frames.png", dpi=110)


def draw_methods(rng: np.random.Generator) -> None:
    scores = mixture_residuals(20_000, rng)
    named = pd.DataFrame(scores, columns=["error in output 1", "error in output 2"])
    regions = {method: fit_region(named, method=method) for method in ("otcp", "ellipsoid", "box")}
    methods_figure(regions, scores).savefig("docs/regions.png", dpi=90)


if __name__ == "__main__":
    draw_frames(np.random.default_rng(0))
    draw_methods(np.random.default_rng(0))
