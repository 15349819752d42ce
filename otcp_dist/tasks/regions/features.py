"""The columns that `--adapt` names: numbers, which may have gaps, and text."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.tables.arrow import decoded, is_text
from otcp_dist.tables.names import Columns
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices

MAX_FEATURES = 256
_SAMPLE_ROWS = 4096
_TEXT_SHARE = 0.1
"""A column is text if this share of its distinct values are not numbers. Fewer are taken for bad rows."""


def select_features(columns: Columns, patterns: Sequence[str]) -> tuple[str, ...]:
    features = tuple(column for _, column in columns.select(patterns, "--adapt"))
    if len(features) > MAX_FEATURES:
        raise InputError(
            f"--adapt names {len(features):,} columns; the limit is {MAX_FEATURES}. Name fewer, "
            "or add a column that sums them up."
        )
    return features


def text_among(table: Table, features: Sequence[str], skip: Collection[str] = ()) -> tuple[int, ...]:
    """Return the places of the features that are text, by their first values. A CSV file has no types."""
    undecided = [name for name in features if name not in skip and _may_be_text(table, name)]
    texts = set()
    for partition in table.partitions:
        for batch in partition.batches(list(undecided), _SAMPLE_ROWS) if undecided else ():
            for name in [name for name in undecided if name in batch.columns]:
                values = Values(batch, partition.spelling, skip_invalid=True)
                numbers = values.numbers(name)
                if values.invalid is not None:
                    words = pc.count_distinct(decoded(values.column(name)).filter(values.invalid)).as_py()
                    if words >= _TEXT_SHARE * (words + len(np.unique(numbers))):
                        texts.add(name)
                if values.invalid is not None or not np.isnan(numbers).all():
                    undecided.remove(name)
            if not undecided:
                break
    return tuple(place for place, name in enumerate(features) if name in texts)


def read_features(
    values: Values, features: Sequence[str], text: Sequence[int]
) -> tuple[Floats, dict[str, Keys]]:
    """Return the numbers as a matrix, and the text by its place."""
    numeric = [name for place, name in enumerate(features) if place not in text]
    numbers = matrices.stack(values, numeric)
    if np.isinf(numbers).any():
        for name, column in zip(numeric, numbers.T, strict=True):
            matrices.reject(values, np.isinf(column), f"{name} is infinite")
    return numbers, {str(place): values.keys(features[place]) for place in text}


def _may_be_text(table: Table, name: str) -> bool:
    kind = table.schema.field(name).type
    return bool(is_text(getattr(kind, "value_type", kind)))
