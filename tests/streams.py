"""Tables with a time column, for the tests of monitoring."""

import numpy as np

from tests.helpers import regression_table

START = np.datetime64("2025-01-01", "us")
DAY = 86_400 * 10**6


def stream(rng, days, first_day=0, rows=200, shift=(0, 0), scale=1.0, **columns):
    """Days of standard normal errors in two outputs, in time order, with ids that no other day has."""
    count = days * rows
    offsets = first_day * DAY + np.arange(count) * DAY // rows
    scores = rng.normal(size=(count, 2)) * scale + shift
    return regression_table(scores, rng, id=offsets // 1000, time=START + offsets, **columns)


def label_table(rng, rows, **columns):
    """Well-calibrated probabilities for cat and dog, and for a giraffe that never turns up."""
    cat = rng.beta(0.1, 0.1, rows)
    label = np.where(rng.random(rows) < cat, "cat", "dog")
    return {
        "id": np.arange(rows),
        "label": label,
        "p_cat": cat,
        "p_dog": 1 - cat,
        "p_giraffe": 0 * cat,
        **columns,
    }
