"""Text columns and groups as numbers, so that any adapter can follow them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt.encoding import evenly
from otcp_dist.conformal.adapt.group_scales import GroupScales, KeyTable, frequent
from otcp_dist.keys import Keys

_MIN_ROWS = 20
"""A rarer value counts as unseen. Its statistics would be its own rows' errors, for a network to memorise."""
_MAX_NAMED = 32
"""Up to so many values are also told apart by name, so that other inputs can act differently under each."""
_MAX_COLUMNS = 256
"""For all text columns together."""
_LEAST_DIFFERENCE = 0.03
"""Statistics that differ less between the values could shrink no region by a percent."""
_SAMPLE_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class Coding:
    """Turns a row's numbers, texts and group into one vector."""

    texts: tuple[KeyTable, ...] = ()
    group: KeyTable | None = None
    in_group_units: tuple[int, ...] = ()
    """The numbers that are divided by their group's scale, as its errors are."""

    @classmethod
    def fit(
        cls, numbers: Floats, texts: Sequence[Keys], errors: Floats, group: Keys, levels: Floats | None
    ) -> Self:
        """`levels` are the (n, 1) overall scales of the rows' groups, which `errors` are already free of."""
        columns = min(max(2 * errors.shape[1], 6), _MAX_COLUMNS // max(len(texts), 1))
        tables = tuple(_statistics(keys, errors, columns) for keys in texts)
        if levels is None:
            return cls(tables)
        return cls(tables, _statistics(group, errors, 4), tuple(_in_proportion(numbers, levels).tolist()))

    def __call__(self, numbers: Floats, texts: Sequence[Keys], group: Keys, levels: Floats | None) -> Floats:
        coded = [table(keys) for table, keys in zip(self.texts, texts, strict=True)]
        if self.group is not None:
            coded.append(self.group(group))
        if not coded:
            return numbers
        inputs: Floats = np.concatenate([numbers.T, *(each.T for each in coded)]).T
        if levels is not None:
            inputs[:, self.in_group_units] /= levels
        return inputs


def _statistics(keys: Keys, errors: Floats, columns: int) -> KeyTable:
    """Describe each value by its rows' errors: by those scales, centres and correlations that differ most."""
    names, codes = frequent(keys, _MIN_ROWS)
    if len(names) == 0:
        return KeyTable((), np.empty((1, 0)))
    scales = GroupScales.fit(keys, errors, signed=True, min_rows=_MIN_ROWS)
    centre, scale = np.hsplit(scales.table.rows, 2)
    standardised = np.clip(scales.frame(keys).standardise(errors), -3, 3)
    products = standardised[:, 1:] * standardised[:, :-1] / 2
    correlation = centre[:, :0]
    if products.size:
        correlation, _ = np.hsplit(GroupScales.fit(keys, products, True, _MIN_ROWS).table.rows, 2)
    level = scales.levels.rows
    candidates = np.hstack([level, scale, centre, correlation])
    # In these units, equal differences matter about equally. The overall scale wins a tie.
    effects = np.hstack([1.01 * np.log(level), np.log(scale), centre / np.median(scale, axis=0), correlation])
    named = codes[codes >= 0]
    differences = effects[named[evenly(len(named), _SAMPLE_ROWS)]].std(axis=0)
    largest = np.argsort(-differences, kind="stable")[:columns]
    rows = candidates[:, largest[differences[largest] > _LEAST_DIFFERENCE]]
    if 1 < len(names) <= _MAX_NAMED and columns > 2:
        angles = 2 * np.pi * np.arange(len(names)) / len(names)
        rows = np.hstack([rows, np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]), [0, 0]])])
    return KeyTable(names, np.ascontiguousarray(rows))


def _in_proportion(numbers: Floats, levels: Floats) -> Ints:
    """Return the numbers whose size is mostly their group's, as the predictions of unlike series are."""
    sample = evenly(len(numbers), _SAMPLE_ROWS)
    with np.errstate(divide="ignore"):
        logs = np.ma.masked_invalid(np.log(abs(numbers[sample])))
    is_steadier = (logs - np.log(levels[sample])).var(axis=0) < logs.var(axis=0) / 2
    return np.flatnonzero(np.ma.filled(is_steadier, False))
