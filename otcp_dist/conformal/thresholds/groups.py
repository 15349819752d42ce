"""Which groups get a threshold of their own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys

OTHER = "other"
MAX_GROUPS = 100_000

_RISK = 1e-3
"""The accepted chance that some group turns out to have too few threshold rows."""


@dataclass(frozen=True)
class Groups:
    names: tuple[str, ...] = ("all",)
    """Last comes "other", if thin and unseen groups may occur."""
    grouped: bool = False

    def codes(self, names: Iterable[str | None]) -> Ints:
        """Return each name's place in `names`. Those with no place of their own go to "other"."""
        places: dict[str | None, int] = {name: place for place, name in enumerate(self.names)}
        return np.array([places.get(name, len(self.names) - 1) for name in names], np.int32)

    def of_rows(self, keys: Keys) -> Ints:
        """Return each row's place in `names`."""
        if not self.grouped:
            return np.zeros(len(keys), np.int32)
        return self.codes(keys.names)[keys.codes]

    @classmethod
    def fit(cls, counts: Mapping[str, int], threshold_rows: int, needed: int, possible: int | None) -> Self:
        """Decide from the fit rows' counts alone. `possible` is how many groups there are, if known."""
        from scipy.stats import nbinom

        if len(counts) > MAX_GROUPS:
            raise InputError(f"--group has over {MAX_GROUPS:,} different values. Group by a coarser column.")
        total = sum(counts.values())
        named = sorted((-count, name) for name, count in counts.items() if name not in (None, OTHER))
        sizes = -np.array([count for count, _ in named], np.int64)

        def risk(fit_rows: Ints) -> Ints:
            chance: Ints = nbinom.cdf(needed - 1, fit_rows + 1e-9, total / (total + threshold_rows))
            return chance

        own = int(np.searchsorted(risk(sizes).cumsum(), _RISK, "right"))
        if own == possible:
            return cls(tuple(sorted(str(name) for name in counts)), True)
        # The smallest groups join "other" until it is large enough too.
        left = total - np.append(0, sizes.cumsum())[: own + 1]
        own = max(int((risk(left) <= _RISK).sum()) - 1, 0)
        return cls((*sorted(str(name) for _, name in named[:own]), OTHER), True)
