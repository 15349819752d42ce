"""When to recalibrate, and on which windows. All positions here are window indices."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.fit import MIN_FIT_ROWS
from otcp_dist.settings.policy import PolicySettings

_ENOUGH_TO_FIT = 1000
"""A fit reads older windows until it has this many rows."""
_LONGEST_FIT = 6
"""A fit goes back at most this many times `warmup` windows: a year of days, by default."""
_HEADROOM, _HEADROOM_AFTER_DRIFT = 5, 2
"""A threshold wants this many times the rows that it needs, so that it is steady and can serve higher levels.
After an alarm it makes do with fewer, since older rows are from before the drift."""
_STEADY = 30
"""With fewer than this many times the rows that it needs, a rolling threshold jumps about from day to day."""


@dataclass(frozen=True)
class Plan:
    """The windows from which a new version may take its thresholds."""

    windows: range
    """All their rows count."""
    earliest: int
    """A thin group, or a thin stream, may reach back to this window."""
    wanted: int
    """It stops reaching when it has this many rows."""


@dataclass(frozen=True)
class Policy:
    """The rules of `--policy`.

    Its methods take `rows`, which counts the rows in each window that may be learned from.

    >>> policy, rows = Policy(PolicySettings(recent=10)), dict.fromkeys(range(60), 500)
    >>> policy.plan(rows, confidence=0.9, anew=True).windows
    range(50, 60)
    >>> policy.fit_windows(rows, stop=50)
    range(0, 50)
    """

    settings: PolicySettings

    @property
    def windows(self) -> Windows:
        return Windows.parse(self.settings.window)

    @property
    def follows_controller(self) -> bool:
        return self.settings.policy == "controlled"

    @property
    def rolls(self) -> bool:
        """Whether the thresholds are renewed in every window."""
        return self.settings.policy in ("rolling", "controlled")

    @property
    def recent(self) -> int:
        return self.settings.recent or max(1, self.settings.warmup // 8)

    @property
    def longest_fit(self) -> int:
        return _LONGEST_FIT * self.settings.warmup

    def horizon(self, confidence: float) -> int:
        """Return the most windows with rows that a recalibration can read."""
        reach = max(_HEADROOM * rows_needed(confidence), self.settings.warmup)
        return reach + self.longest_fit

    def plan(
        self, rows: Mapping[int, int], confidence: float, anew: bool, drift_since: int | None = None
    ) -> Plan | None:
        """Return where the next thresholds come from, or None to keep the current version.

        `anew` says that no version suits the model and the settings. `drift_since` is the window in which
        the drift behind a standing alarm seems to have begun.
        """
        end, needed = max(rows) + 1, rows_needed(confidence)
        start, wanted = end - self.recent, _HEADROOM * needed
        if self.rolls and self.settings.recent is None:
            newest_first = np.cumsum([rows.get(end - 1 - age, 0) for age in range(2 * self.recent - 1)])
            start = min(start, end - 1 - int(np.searchsorted(newest_first, _STEADY * needed)))
        if anew:
            # A threshold that will not be renewed needs more windows behind it than one that will.
            if not self.rolls and self.settings.recent is None:
                start = end - self.settings.warmup // 2
        elif self.settings.policy == "alarm" and drift_since is not None and drift_since < end:
            start, wanted = max(start, drift_since), _HEADROOM_AFTER_DRIFT * needed
        elif not self.rolls:
            return None

        windows = sorted(rows)
        newest = sum(rows[window] for window in windows if window >= start)
        if sum(rows.values()) - newest < min(_ENOUGH_TO_FIT, newest):
            # A young model has little before its newest windows, so it shares them evenly with the fit.
            start = max(start, windows[len(windows) // 2])
        return Plan(range(start, end), min(start, _earliest(rows, needed, wanted)), wanted)

    def map_is_due(self, map_end: int, threshold_start: int) -> bool:
        """Whether to fit a new map. `map_end` is the first window after all that the current one saw."""
        return not self.rolls or threshold_start - map_end >= self.settings.refit_every

    def fit_windows(self, rows: Mapping[int, int], stop: int) -> range:
        """Return the windows of a new map, which end where the thresholds' windows begin."""
        warmup = self.settings.warmup
        start = min(max(rows) + 1 - warmup, stop - min(warmup // 2, warmup - self.recent))
        earlier = sorted((window for window in rows if window < stop), reverse=True)[: self.longest_fit]
        if earlier:
            enough = np.searchsorted(np.cumsum([rows[window] for window in earlier]), _ENOUGH_TO_FIT)
            start = min(start, earlier[min(int(enough), len(earlier) - 1)])
        return range(start, stop)


def _earliest(rows: Mapping[int, int], needed: int, wanted: int) -> int:
    """Return how far back a group with one row a window must reach, as long as enough is left to fit on.

    A young stream gives its thresholds half of its windows, or more if they could not be set otherwise.
    """
    windows = sorted(rows)
    for_fit = 1 + int(np.searchsorted(np.cumsum([rows[window] for window in windows]), MIN_FIT_ROWS))
    reach = min(wanted, max(len(windows) // 2, min(needed, len(windows) - for_fit), 1))
    return windows[-reach]
