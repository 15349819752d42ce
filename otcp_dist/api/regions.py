"""Regions from arrays."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from otcp_dist.api.arrays import as_columns, fit_table
from otcp_dist.conformal.inputs import as_matrix, require_finite
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_inputs import split_columns
from otcp_dist.errors import InputError
from otcp_dist.settings.regression import AUTO, OFF, AdaptColumns


def fit_region(
    scores: Any,
    confidence_level: float = 0.9,
    *,
    prediction: Any = None,
    groups: Any = None,
    features: Any = None,
    **options: Any,
) -> Region:
    """Calibrate a region on (n, d) scores, such as `y - y_pred`. Rows with NaN are left out.

    The region follows `prediction` and `features`, where that makes it smaller, and `groups` gives each group
    its own. Options include `method`, `seed`, `min`, `max`, `adapt="off"`, and `reference="simplex"` for
    scores where lower is better.

    >>> import numpy as np
    >>> scores = np.random.default_rng(0).normal(size=(2000, 2))
    >>> fit_region(scores).contains([[0.5, -0.5], [4.0, 4.0]]).tolist()
    [True, False]
    """
    names, columns = as_columns(scores, "scores", "s")
    own = AdaptColumns.parse(
        {name: options.pop(name) for name in AdaptColumns.model_fields if name in options}
    )
    if own.adapt_columns:
        raise InputError('adapt takes "auto" or "off" here. Pass the columns to follow as features=.')
    if prediction is None:
        options = {"reference": "ball", "score": tuple(columns), "min": own.min, "max": own.max} | options
    else:
        columns = _as_regression(columns, as_matrix(prediction, "predictions", names, ("", "pred_")))
        for flag, limits in zip(("min", "max"), own.limits(names), strict=True):
            options[flag] = {place: limit for place, limit in enumerate(limits) if limit is not None}
    given = {} if features is None or OFF in own.adapt else split_columns(features, "features")
    named = {f"the feature {name}": column for name, column in given.items()}
    options["adapt"] = OFF if OFF in own.adapt else (AUTO, *named)
    region = cast(Region, fit_table(columns | named, confidence_level, groups, options))
    own_names = dict(zip(named, given, strict=True))
    return replace(
        region,
        names=names,
        plain=region.plain and replace(region.plain, names=names),
        feature_names=tuple(given),
        text_features=tuple(own_names[name] for name in region.text_features),
    )


def _as_regression(scores: dict[str, Any], prediction: Any) -> dict[str, Any]:
    """Return the columns of true values and predictions that have these errors."""
    require_finite(prediction, "predictions")
    columns = {}
    for place, errors in enumerate(scores.values()):
        if len(errors) != len(prediction):
            raise InputError(f"There are {len(errors):,} scores, but {len(prediction):,} predictions.")
        columns[f"y_{place}"] = np.add(prediction[:, place], errors)
        columns[f"pred_{place}"] = prediction[:, place]
    return columns
