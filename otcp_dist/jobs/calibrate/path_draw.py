"""One pass over the paths: add up every series' history, and draw paths to fit on and to set thresholds."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.bands.fitting import FitPaths
from otcp_dist.conformal.bands.history import History
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.jobs.calibrate.path_split import PathSplit, is_usable
from otcp_dist.runtime.hashing import LAST_HASH, hashed
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tasks.forecasts.task import Forecasts
from otcp_dist.tasks.rows import Rows

_FIT_STEPS = 2**19
"""More than this no longer narrow the bands. The series' scales come from all the fit paths nonetheless."""
_FEWEST_FIT_PATHS = 2**10
_THRESHOLD_STEPS = 2**22
"""Each step has thresholds of its own, so the threshold paths are held in memory. Beyond this many steps they
are a random sample, for which the guarantee is just as exact."""
_FEWEST_THRESHOLD_PATHS = 2**12


@dataclass(frozen=True)
class Quota:
    split: PathSplit
    fit_paths: int
    fit_share: float
    threshold_share: float
    seed: int

    def hashes(self, paths: Paths) -> Ints:
        """Of the series and the first step, so that the order of the table's rows makes no difference."""
        return hashed(paths.series ^ hashed(paths.time[:, 0], 0), self.seed)


@dataclass(frozen=True)
class Drawn:
    quota: Quota
    history: History
    fit: tuple[Paths, ...]
    threshold: tuple[Paths, ...]
    fit_count: int
    """All the fit paths, drawn or not."""

    @classmethod
    def of(cls, quota: Quota, rows: Rows[Paths]) -> Self:
        paths, split = rows.where(is_usable(rows)).cases, quota.split
        chance = quota.hashes(paths) / LAST_HASH
        is_threshold, steps = split.is_threshold(paths), split.fit_steps(paths)
        for_fit = steps.any(axis=1) & (chance <= quota.fit_share)
        return cls(
            quota,
            History.of(paths.seen_only(steps & split.in_history(paths)[:, None])),
            (paths.take(for_fit).seen_only(steps[for_fit]),),
            (paths.take(is_threshold & (chance <= quota.threshold_share)),),
            int(np.count_nonzero(~is_threshold)),
        )

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            history=self.history + other.history,
            fit=self.fit + other.fit,
            threshold=self.threshold + other.threshold,
            fit_count=self.fit_count + other.fit_count,
        )

    def fit_paths(self) -> FitPaths:
        paths, split = Paths.concat(self.fit), self.quota.split
        paths = paths.take(np.argsort(self.quota.hashes(paths))[: self.quota.fit_paths])
        history = self.history.rounded()
        return FitPaths(history, paths, split.in_history(paths), split.blocks(paths), split.periods(paths))


def draw(source: Source, split: PathSplit, paths: int, settings: FitSettings, pool: Pool) -> Drawn:
    """`paths` is how many the source has that are usable."""
    horizon = cast(Forecasts, source.layout.task).form.horizon
    to_fit = max(_FIT_STEPS // horizon, _FEWEST_FIT_PATHS)
    if isinstance(settings.fit_rows, int):
        to_fit = min(settings.fit_rows, 4 * to_fit)
    to_rank = max(_THRESHOLD_STEPS // horizon, _FEWEST_THRESHOLD_PATHS, 2 * rows_needed(settings.confidence))
    # The split's count is only near, so a little more is drawn than is kept.
    fit_share = 1.2 * to_fit / max(paths - split.threshold_paths, 1)
    quota = Quota(split, to_fit, fit_share, to_rank / max(split.threshold_paths, 1), settings.seed)
    return cast(Drawn, source.fold(pool, partial(Drawn.of, quota)))
