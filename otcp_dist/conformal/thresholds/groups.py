"""Which groups get a threshold of their own, and how many of each group's rows may be fitted on.

This is Mondrian conformal prediction (Vovk, Gammerman and Shafer). Both choices go by how many rows each
group has, and never by a score.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.thresholds.order_statistics import rows_needed, threshold_position
from otcp_dist.keys import Keys, as_text
from otcp_dist.lazy import lazy
from otcp_dist.settings.fit import MIN_FIT_ROWS

OTHER = "other"
MAX_GROUPS = 100_000

_MANY_ROWS = 128
"""With this many rows, the threshold's position rounds up by too little to matter."""


@dataclass(frozen=True)
class Groups:
    names: tuple[str, ...] = ("all",)
    """Last comes "other", if thin and unseen groups may occur."""
    grouped: bool = False

    @classmethod
    def named(cls, own: Collection[str]) -> Self:
        """Give these groups a threshold each, and all others one to share."""
        return cls((*sorted(set(own) - {OTHER}), OTHER), True)

    @classmethod
    def choose(cls, large: Collection[str], threshold_rows: Mapping[str, int], confidence: float) -> Self:
        """Give each large group a threshold. If the others are too few for theirs, the smallest join them."""
        own = sorted(set(large) - {OTHER}, key=lambda name: (-threshold_rows[name], name))
        left = sum(threshold_rows.values()) - sum(threshold_rows[name] for name in own)
        while own and 0 < left < rows_for_own_threshold(confidence):
            left += threshold_rows[own.pop()]
        return cls.named(own)

    @property
    def has_other(self) -> bool:
        return self.grouped and self.names[-1] == OTHER

    def codes(self, names: Iterable[str | None]) -> Ints:
        """Return each name's place in `names`. Those with no place of their own go to "other"."""
        last = len(self.names) - 1
        return np.array([self._places.get(name, last) for name in names], np.int32)

    def of_rows(self, keys: Keys) -> Ints:
        """Return each row's place in `names`."""
        if not self.grouped:
            return np.zeros(len(keys), np.int32)
        return self.codes(keys.names)[keys.codes]

    @lazy
    def _places(self) -> dict[str | None, int]:
        # An earlier release may have stored another spelling, and a class is named as its column is.
        respelled = {name: place for place, name in enumerate(as_text(self.names).to_pylist())}
        return respelled | {name: place for place, name in enumerate(self.names)}


def rows_for_own_threshold(confidence: float) -> int:
    """With the fewest rows that will do, a threshold is the very largest value. With these it is the second.

    >>> rows_for_own_threshold(0.9)
    19
    """
    return 2 * rows_needed(confidence) + 1


def is_large(rows: Any, confidence: float) -> Any:
    """Whether a group of so many rows has enough for its own threshold, and half as many again to fit on."""
    enough = max(rows_for_own_threshold(confidence), 2 * MIN_FIT_ROWS)
    return rows > 1.5 * enough


def fit_rows_allowed(counts: Ints, confidence: float, share: float = 0.5) -> Ints:
    """Return how many of each group's rows may be fit rows, so that no threshold can fall short.

    `share` is the most of a group that is taken.

    >>> fit_rows_allowed(np.array([1000, 36, 30, 5]), 0.9).tolist()
    [500, 17, 11, 0]
    """
    needed, enough = rows_needed(confidence), rows_for_own_threshold(confidence)
    if len(counts) == 1:
        rows = int(counts[0])
        return np.array([_fit_rows_of_one_group(rows, confidence) if share == 0.5 else rows - needed])
    wanted, thin = (counts * share).astype(np.int64), ~is_large(counts, confidence)
    allowed = np.where(thin, 0, np.minimum(wanted, counts - enough))
    # Thin groups share a threshold, so they are split as one.
    pooled = int(counts[thin].sum())
    spare = min(int(pooled * share), pooled - enough)
    if not allowed.any():
        spare = min(max(spare, MIN_FIT_ROWS), pooled - needed)
    if spare > 0:
        allowed[thin] = np.diff(counts[thin].cumsum() * spare // pooled, prepend=0)
    return allowed


def _fit_rows_of_one_group(rows: int, confidence: float) -> int:
    """Half of the rows. Of few, take the split whose threshold overshoots the level least.

    At 0.9, 15 threshold rows cover 0.94, and 19 cover 0.90.
    """
    needed = rows_needed(confidence)
    fewest = max(rows - rows // 2, needed)
    most = rows - max(MIN_FIT_ROWS, rows // 4)
    if rows >= _MANY_ROWS or most < fewest:
        return max(min(max(rows - fewest, MIN_FIT_ROWS), rows - needed), 0)
    return rows - min(range(most, fewest - 1, -1), key=lambda n: threshold_position(n, confidence) / (n + 1))
