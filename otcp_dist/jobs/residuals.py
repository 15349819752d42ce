"""The signed error of each output or class, which the diagnosis compares with the fit rows'."""

from otcp_dist.arrays import Floats
from otcp_dist.conformal.label_sets import label_errors
from otcp_dist.monitoring.diagnosis import Profile, profile
from otcp_dist.tasks.rows import Rows

_PROFILE_NUMBERS = 400_000


def residuals(rows: Rows) -> Floats:
    """Return the scores, or for labels `one_hot(label) - probabilities`."""
    if rows.scores is not None:
        return rows.scores
    assert rows.label is not None
    assert rows.prediction is not None
    return label_errors(rows.prediction, rows.label)


def profile_of(fit_rows: Rows) -> Profile:
    signed = residuals(fit_rows)
    return profile(signed[:: 1 + signed.size // _PROFILE_NUMBERS], bounded=fit_rows.scores is None)
