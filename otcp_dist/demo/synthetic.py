"""Made-up predictions, for the demo and the benchmarks."""

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Floats

_MEANS = np.array([[-4.5, 0.0], [4.5, 0.0], [0.0, 0.0]])
_COVARIANCES = np.array([[[6.0, -4.0], [-4.0, 6.0]], [[6.0, 4.0], [4.0, 6.0]], [[2.0, 0.0], [0.0, 2.0]]])


def mixture_residuals(rows: int, rng: np.random.Generator) -> Floats:
    """Draw from the three Gaussians of Thurin, Nadjahi and Boyer's example (arXiv:2501.18991)."""
    which = rng.integers(3, size=rows)
    noise = np.einsum("nab,nb->na", np.linalg.cholesky(_COVARIANCES)[which], rng.standard_normal((rows, 2)))
    residuals: Floats = (_MEANS[which] + noise) / 10
    return residuals


def prediction_table(residuals: Floats, rng: np.random.Generator, first_id: int = 0) -> pa.Table:
    """Return a table of two outputs, `east` and `north`, with these errors."""
    x = rng.uniform(0, 2, len(residuals))
    east, north = 2 * x**2, (x + 1) ** 2
    columns = {
        "y_east": east + residuals[:, 0],
        "y_north": north + residuals[:, 1],
        "pred_east": east,
        "pred_north": north,
    }
    return pa.table({"id": np.arange(first_id, first_id + len(x)), **columns})
