"""Forecasts as arrays. A path is one series' forecasts from one cutoff."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.base import Cases
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy


@dataclass(frozen=True, eq=False)
class Paths(Cases):
    """`n` paths, each padded to the horizon of `H` steps. A path's steps are next to each other in memory."""

    series: Ints
    """A hash of each path's series."""
    length: Ints
    time: Ints
    """(n, H) microseconds since 1970."""
    prediction: Floats
    """(n, H), and zero past a path's end."""
    truth: Floats
    """(n, H), and NaN where there is no true value."""
    features: Floats
    """(n, f, H) inputs that come with the forecast, such as the model's own interval. NaN is a gap."""
    series_names: pa.Array = None
    table_rows: pa.Array = None
    """For each path, a list of the rows that it was made of. Only the output needs them."""

    def take(self, which: Array) -> Self:
        indices = np.flatnonzero(which) if which.dtype == bool else which
        return self._combined([self], lambda columns: _take(columns[0], indices))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls._combined(parts, _join)

    @classmethod
    def _combined(cls, parts: Sequence[Self], combine: Callable[[list[Any]], Any]) -> Self:
        names = [each.name for each in fields(cls) if each.name != "group"]
        columns = {name: [getattr(part, name) for part in parts] for name in names}
        arrays = {name: combine(each) for name, each in columns.items() if each[0] is not None}
        return cls(Keys.single(len(arrays["series"])), **arrays)

    @lazy
    def error(self) -> Floats:
        return self.truth - self.prediction

    @property
    def step_values(self) -> Floats:
        return self.truth

    @property
    def known_steps(self) -> Ints:
        counts: Ints = np.count_nonzero(~np.isnan(self.truth), axis=1).astype(np.int32)
        return counts

    @property
    def horizon(self) -> int:
        return int(self.prediction.shape[1])

    @property
    def is_whole(self) -> Bools:
        whole: Bools = self.known_steps == self.length
        return whole

    @property
    def within(self) -> Bools:
        """(n, H): whether the path has this step."""
        return np.arange(self.horizon) < self.length[:, None]

    def at_last_step(self, values: Array) -> Array:
        """Pick from (n, H) values those of each path's last step."""
        picked: Array = values[np.arange(len(self)), self.length - 1]
        return picked

    def seen_only(self, steps: Bools) -> Self:
        """Hide the true values of all other steps."""
        return replace(self, truth=np.where(steps, self.truth, np.nan))

    def inputs(self) -> list[Floats]:
        """Return the (n, H) arrays whose sizes may say how large the errors are.

        A feature may be a deviation, or a quantile, whose distance from the forecast is what counts.
        So each comes in both forms, after the forecast itself.
        """
        inputs = [self.prediction]
        for feature in self.features.transpose(1, 0, 2):
            inputs += [feature, feature - self.prediction]
        return inputs


def _take(column: Any, indices: Ints) -> Any:
    return column[indices] if isinstance(column, np.ndarray) else column.take(indices)


def _join(columns: list[Any]) -> Any:
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def running_mean(values: Floats) -> Floats:
    """Return the mean up to each step.

    A band never depends on later steps, so a shorter path gets the start of the longer one's band.

    >>> running_mean(np.array([[2.0, 4.0, 9.0]])).tolist()
    [[2.0, 3.0, 5.0]]
    """
    means: Floats = values.cumsum(axis=1) / np.arange(1, values.shape[1] + 1, dtype=values.dtype)
    return means
