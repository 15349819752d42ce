"""The arguments of a region's methods, as the rows that it works on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.inputs import as_keys, as_matrix, column_names, require_finite
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys

if TYPE_CHECKING:
    from otcp_dist.conformal.region import Region


def cases_of(
    region: "Region", scores: Floats | None, prediction: Any, groups: Any, features: Any
) -> RegionCases:
    """Return as many rows as the arguments have, or else one. What the region does not follow is ignored."""
    lengths = {} if scores is None else {"scores": len(scores)}
    if prediction is not None:
        prediction = as_matrix(prediction, "predictions", region.names, ("", "pred_"))
        lengths["predictions"] = len(require_finite(prediction, "predictions"))
    numbers = None
    texts: dict[str, Keys] = {}
    if region.adapter is not None:
        numbers, texts = _features(region, features, prediction)
        lengths["features"] = len(numbers)
    keys = None
    if groups is not None and (region.groups.grouped or not lengths):
        keys = as_keys(groups, "groups")
        lengths["groups"] = len(keys)
    rows = _common_length(lengths)
    zeros = zeros_view((rows, len(region.names)))
    return RegionCases(
        Keys.single(rows) if keys is None else keys,
        zeros if scores is None else scores,
        zeros if prediction is None else prediction,
        np.empty((rows, 0)) if numbers is None else numbers,
        texts,
    )


def split_columns(values: Any, what: str) -> dict[str, Any]:
    """Return each column of a data frame or an array as it is. An array's are named by their places."""
    names = column_names(values)
    if len(set(names)) < len(names):
        raise InputError(f"The {what} have two columns of one name. Rename or drop one.")
    if names:
        labels = getattr(values, "column_names", values.columns)
        return {name: values[label] for name, label in zip(names, labels, strict=True)}
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError(f"The {what} must have the shape (rows, columns); got {array.shape}.")
    return {str(place): column for place, column in enumerate(array.reshape(len(array), -1).T)}


def _common_length(lengths: dict[str, int]) -> int:
    first, rows = next(iter(lengths.items()), ("", 1))
    for what, length in lengths.items():
        if length != rows:
            raise InputError(
                f"There are {rows:,} rows of {first}, but {length:,} of {what}. Give one for each row."
            )
    return rows


def _features(region: "Region", features: Any, prediction: Floats | None) -> tuple[Floats, dict[str, Keys]]:
    if region.follows_prediction and prediction is None:
        raise InputError("This region follows the predictions too. Pass prediction=, as at calibration.")
    if not region.feature_names and prediction is not None:
        return prediction, {}
    numbers, texts = _named(region, features, prediction)
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).any(axis=1).argmax())
        raise InputError(f"Row {row + 1:,} of the features has an infinite value. Fix the row.")
    if region.follows_prediction and prediction is not None:
        _common_length({"predictions": len(prediction), "features": len(numbers)})
        numbers = np.hstack([numbers, prediction])
    return numbers, texts


def _named(region: "Region", features: Any, prediction: Floats | None) -> tuple[Floats, dict[str, Keys]]:
    """Read the features that have names. Those that are predictions may come from `prediction=`."""
    names = region.feature_names
    known = {}
    if prediction is not None:
        known = {name: prediction[:, output] for name, output in region.predicted_features.items()}
    if features is None and len(known) < len(names):
        raise InputError("This region adapts to each row. Pass features=, as at calibration.")
    if not known and not region.text_features:
        return as_matrix(features, "features", names), {}
    columns = known | ({} if features is None else _by_name(features, names, known))
    _common_length({name: len(columns[name]) for name in names})
    texts = {name: as_keys(columns[name], "features") for name in region.text_features}
    numbers = [as_matrix(columns[name], "features", 1) for name in names if name not in texts]
    return np.hstack([np.empty((len(columns[names[0]]), 0)), *numbers]), texts


def _by_name(features: Any, names: Sequence[str], known: dict[str, Any]) -> dict[str, Any]:
    needed = [name for name in names if name not in known]
    is_one_row = len(needed) > 1 and not column_names(features) and np.ndim(features) == 1
    columns = split_columns([list(features)] if is_one_row else features, "features")
    if any(all(name.isdecimal() for name in either) for either in (columns, names)):
        # One side has no names to go by.
        for wanted in (names, needed):
            if len(columns) == len(wanted):
                return dict(zip(wanted, columns.values(), strict=True))
        raise InputError(f"The features must have {len(names)} columns; got {len(columns)}.")
    missing = [name for name in needed if name not in columns]
    if missing:
        raise InputError(
            f"The features lack {', '.join(missing)}. Name the columns so, or pass a plain array."
        )
    return columns
