"""Made-up tables of each task. They span 100 days, and have a group and two features."""

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from benchmarks.measure import skewed_scores


def regression(rows: int, outputs: int, rng: np.random.Generator) -> pa.Table:
    """Errors grow with the predictions and with `x_a`, so the default calibration keeps a frame."""
    columns = _shared(rows, rng)
    for k, errors in enumerate(skewed_scores(rows, outputs, rng).T):
        prediction = rng.standard_normal(rows, np.float32)
        scale = np.exp(prediction / 2) * (0.5 + columns["x_a"])
        columns |= {f"pred_{k}": prediction, f"y_{k}": (prediction + errors * scale).astype(np.float32)}
    return pa.table(columns)


def labels(rows: int, classes: int, rng: np.random.Generator) -> pa.Table:
    probabilities = rng.dirichlet(np.full(classes, 1 / classes), rows)
    return _classified(probabilities, "p", probabilities, rng)


def logits(rows: int, classes: int, rng: np.random.Generator) -> pa.Table:
    """The model is twice as sure as it should be, so a temperature helps."""
    true_logits = 2 * rng.standard_normal((rows, classes))
    return _classified(softmax(true_logits, axis=1), "logit", 2 * true_logits, rng)


def tags(rows: int, count: int, rng: np.random.Generator) -> pa.Table:
    probabilities = expit(2 * rng.standard_normal((rows, count)) - np.log(count))
    owners, held = np.nonzero(rng.random(probabilities.shape) < probabilities)
    offsets = np.searchsorted(owners, np.arange(rows + 1))
    lists = pa.ListArray.from_arrays(offsets, pa.array([f"t{k}" for k in range(count)]).take(held))
    predicted = {f"p_t{k}": column for k, column in enumerate(probabilities.T)}
    return pa.table(_shared(rows, rng) | {"labels": lists} | predicted)


def forecasts(rows: int, steps: int, rng: np.random.Generator, first_day: str = "2030-01-01") -> pa.Table:
    """A long table with up to 100 daily cutoffs. Errors grow with the series' level, and along the path."""
    cutoffs = min(100, rows // steps)
    series, cutoff, step = np.indices((rows // steps // cutoffs, cutoffs, steps)).reshape(3, -1)
    level = rng.lognormal(size=series[-1] + 1)[series]
    errors = rng.standard_normal((len(step) // steps, steps)).cumsum(axis=1).ravel()
    served = np.datetime64(first_day, "s") + cutoff * 86_400
    return pa.table(
        {
            "unique_id": series,
            "ds": served + (step + 1) * 1800,
            "cutoff": served,
            "y": level * (10 + errors),
            "pred": level * 10,
        }
    )


def later_forecasts(rows: int, steps: int, rng: np.random.Generator) -> pa.Table:
    return forecasts(rows, steps, rng, "2031-01-01")


def _shared(rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "id": np.arange(rows),
        "when": np.datetime64("2030-01-01", "s") + np.arange(rows) * 8_640_000 // rows,
        "site": rng.integers(min(100, rows // 200), size=rows),
        "x_a": rng.random(rows),
        "x_b": rng.random(rows),
    }


def _classified(
    probabilities: np.ndarray, prefix: str, shown: np.ndarray, rng: np.random.Generator
) -> pa.Table:
    label = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(shown), 1))).sum(axis=1)
    predicted = {f"{prefix}_{k}": column for k, column in enumerate(shown.T)}
    return pa.table(_shared(len(shown), rng) | {"label": label} | predicted)
