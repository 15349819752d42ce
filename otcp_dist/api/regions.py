"""Regions from arrays."""

from dataclasses import replace
from typing import Any, cast

from otcp_dist.api.arrays import as_columns, fit_table
from otcp_dist.conformal.region import Region


def fit_region(
    scores: Any, confidence_level: float = 0.9, *, groups: Any = None, features: Any = None, **options: Any
) -> Region:
    """Calibrate a region on (n, d) scores, such as `y - y_pred`. Rows with NaN are left out.

    `groups` gives each group a threshold, and `features` makes the region adapt. Options include `method`,
    `solver`, `smoothing`, `seed` and `reference="simplex"`, for scores where lower is better.

    >>> import numpy as np
    >>> scores = np.random.default_rng(0).normal(size=(2000, 2))
    >>> fit_region(scores).contains([[0.5, -0.5], [4.0, 4.0]]).tolist()
    [True, False]
    """
    names, columns = as_columns(scores, "scores", "s")
    options = {"reference": "ball", "score": tuple(columns)} | options
    feature_names: tuple[str, ...] = ()
    if features is not None:
        feature_names, more = as_columns(features, "features", "x")
        columns, options = columns | more, options | {"adapt": tuple(more)}
    region = cast(Region, fit_table(columns, confidence_level, groups, options))
    return replace(region, names=names, feature_names=feature_names)
