"""A few paths that a version keeps, only so that its report can draw them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.keys import Keys

MOST_SERIES = 4


@dataclass(frozen=True, eq=False)
class Examples:
    """The fields are those of `Paths`, for paths that span the horizon."""

    names: tuple[str, ...]
    series: Ints
    time: Ints
    prediction: Floats
    truth: Floats
    features: Floats | None

    @classmethod
    def of(cls, paths: Paths) -> Self:
        features = paths.features if paths.features.size else None
        names = tuple(paths.series_names.to_pylist())
        return cls(names, paths.series, paths.time, paths.prediction, paths.truth, features)

    @property
    def paths(self) -> Paths:
        count, horizon = self.time.shape
        features = np.empty((count, 0, horizon)) if self.features is None else self.features
        arrays = (self.series, np.full(count, horizon), self.time, self.prediction, self.truth, features)
        return Paths(Keys.single(count), *arrays, series_names=pa.array(self.names, pa.string()))


def latest_of_some_series(paths: Paths, among: Ints | None = None) -> Paths:
    """Return the latest path of the series with the lowest hashes, which are the same in any batch."""
    among = np.arange(len(paths)) if among is None else among
    among = among[np.isin(paths.series[among], np.unique(paths.series[among])[:MOST_SERIES])]
    newest_first = among[np.argsort(-paths.time[among, 0], kind="stable")]
    return paths.take(newest_first[np.unique(paths.series[newest_first], return_index=True)[1]])
