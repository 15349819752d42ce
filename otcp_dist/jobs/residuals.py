"""The signed error of each output or class, which the diagnosis compares with the fit rows'."""

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.monitoring.diagnosis import Profile, profile
from otcp_dist.tables.rows import Rows

_PROFILE_NUMBERS = 400_000


def residuals(rows: Rows) -> Floats:
    """Return the scores, or for labels `one_hot(label) - probabilities`."""
    if rows.scores is not None:
        return rows.scores
    assert rows.label is not None
    assert rows.prediction is not None
    signed: Floats = (rows.label[:, None] == np.arange(rows.prediction.shape[1])) - rows.prediction
    return signed


def profile_of(fit_rows: Rows) -> Profile:
    signed = residuals(fit_rows)
    return profile(signed[:: 1 + signed.size // _PROFILE_NUMBERS], bounded=fit_rows.scores is None)
