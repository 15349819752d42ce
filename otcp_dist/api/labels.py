"""Label sets from arrays."""

from collections.abc import Sequence
from typing import Any, cast

from otcp_dist.api.arrays import as_columns, fit_table
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.errors import InputError
from otcp_dist.keys import as_text


def fit_label_sets(
    probabilities: Any,
    labels: Any,
    confidence_level: float = 0.9,
    *,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    **options: Any,
) -> LabelSets:
    """Calibrate label sets on (n, K) probabilities and the true labels.

    `classes` names the columns; by default a data frame's own names do, or else 0 to K - 1.
    `groups="label"` gives each class a threshold.
    """
    names, columns = as_columns(probabilities, "probabilities", "p")
    if classes is not None and len(classes) != len(names):
        raise InputError(f"There are {len(names)} columns of probabilities, but {len(classes)} classes.")
    spelled = [name.removeprefix("p_") for name in names] if classes is None else as_text(classes).to_pylist()
    columns = {f"p_{name}": column for name, column in zip(spelled, columns.values(), strict=True)}
    return cast(LabelSets, fit_table(columns | {"label": labels}, confidence_level, groups, options))
