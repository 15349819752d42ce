"""Which outputs moved, which way, and whether it is bias or spread.

The mean rank says in which direction rows leave the region. Whitening mixes correlated outputs, so a shift
in one moves the ranks of its neighbours too. Each output is therefore also compared with its own fit rows.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from otcp_dist.arrays import Floats

Profile: TypeAlias = dict[str, Any]

_CLIP = 4.0
_CONSTANT = 1e-6
_LARGEST = 1e4
"""Standardized scores are cut here, so that they can be stored as float16."""
_SURE = 4.0
"""Standard errors that a change must exceed, which allows for dozens of outputs."""
_LEAST_BIAS = 0.1
_LEAST_LOG_SPREAD = 0.1


def profile(scores: Floats, bounded: bool) -> Profile:
    """Describe each output of the fit rows' signed scores, in plain JSON. Unbounded scores are clipped."""
    lowest, lower, centre, upper, highest = np.quantile(scores, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    reach = _CLIP * np.where(upper > lower, (upper - lower) / 1.349, highest - lowest)
    reach = np.full_like(reach, 2.0) if bounded else np.where(reach > 0, reach, 1.0)
    clipped = np.clip((scores - centre) / reach, -1, 1)
    mean, deviation = clipped.mean(axis=0), np.maximum(clipped.std(axis=0), _CONSTANT)
    columns = {"centre": centre, "reach": reach, "mean": mean, "deviation": deviation}
    return {"rows": len(scores), "bounded": bounded} | {name: c.tolist() for name, c in columns.items()}


def standardize(scores: Floats, reference: Profile) -> Floats:
    """Return scores that had mean 0 and variance 1 on the fit rows."""
    clipped = np.clip((scores - reference["centre"]) / reference["reach"], -1, 1)
    standard: Floats = np.clip((clipped - reference["mean"]) / reference["deviation"], -_LARGEST, _LARGEST)
    return standard


def diagnose(names: Sequence[str], rows: int, sums: Floats, reference: Profile) -> list[dict[str, Any]]:
    """Return a finding for each output, the one that moved most first.

    `sums` is (3, d): the totals of the standardized scores, their squares, and the ranks.
    """
    bias, squares, rank = sums / rows
    spread = np.sqrt(np.maximum(squares - bias**2, 1e-12))
    spread = np.maximum(spread, np.less_equal(reference["deviation"], _CONSTANT))
    error = math.sqrt(1 / rows + 1 / reference["rows"])
    biased = np.abs(bias) > np.maximum(_LEAST_BIAS, _SURE * error * np.maximum(spread, 1))
    # Clipping narrows a far-shifted output, and a class's spread only echoes its frequency.
    has_spread = ((spread > 1) | (np.abs(bias) < 1)) & (not reference["bounded"])
    log_spread = np.where(has_spread, np.log(spread), 0)
    stretched = np.abs(log_spread) > max(_LEAST_LOG_SPREAD, _SURE * error)
    # Twice the Gaussian divergence puts both kinds of change on one scale.
    by_bias, by_spread = biased * bias**2, stretched * (np.expm1(2 * log_spread) - 2 * log_spread)
    return [
        {
            "output": names[j],
            **_verdict(by_bias[j], by_spread[j], bias[j], spread[j]),
            "bias": round(float(bias[j]), 4),
            "spread": round(float(spread[j]), 4),
            "mean_rank": None if reference["bounded"] else round(float(rank[j]), 4),
        }
        for j in np.argsort(-(by_bias + by_spread), kind="stable")
    ]


def _verdict(by_bias: float, by_spread: float, bias: float, spread: float) -> dict[str, str | None]:
    if by_bias == by_spread == 0:
        return {"change": None, "direction": None}
    if by_bias >= by_spread:
        return {"change": "bias", "direction": "up" if bias > 0 else "down"}
    return {"change": "spread", "direction": "wider" if spread > 1 else "narrower"}


def in_words(finding: dict[str, Any], bounded: bool, predicted: bool) -> str:
    """Errors are `bounded` for labels. They are `predicted` if they are errors, not ready scores.

    >>> in_words({"output": "no2", "change": "bias", "direction": "up", "bias": 0.52}, False, True)
    'no2 is biased: true values run above the predictions, by 0.52 deviations more than at calibration'
    """
    name, up = finding["output"], finding["direction"] == "up"
    if finding["change"] == "spread":
        return f"{name} has {finding['spread']:.2f} times the spread that it had at calibration"
    if bounded:
        return f"class {name} occurs {'more' if up else 'less'} often than predicted"
    size = f"{abs(finding['bias']):.2f} deviations"
    if not predicted:
        return f"{name} is biased: it has {'risen' if up else 'fallen'} by {size} since calibration"
    side = "above" if up else "below"
    return f"{name} is biased: true values run {side} the predictions, by {size} more than at calibration"
