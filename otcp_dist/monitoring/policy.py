"""When to recalibrate and on which windows. The backtest and scheduled jobs ask the same object."""

from dataclasses import dataclass

from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.policy import PolicySettings


@dataclass(frozen=True)
class Plan:
    """A recalibration, in window indices. The threshold's windows all follow those that the map saw."""

    fit: range | None
    """Fit a new map on these windows, or keep the current one."""
    threshold: range


@dataclass(frozen=True)
class Policy:
    """
    >>> policy = Policy(PolicySettings(recent=10))
    >>> policy.plan(60, map_end=None)
    Plan(fit=range(0, 50), threshold=range(50, 60))
    >>> policy.plan(61, map_end=50)
    Plan(fit=None, threshold=range(51, 61))
    """

    settings: PolicySettings

    @property
    def windows(self) -> Windows:
        return Windows.parse(self.settings.window)

    @property
    def follows_controller(self) -> bool:
        return self.settings.policy == "controlled"

    @property
    def recent(self) -> int:
        return self.settings.recent or max(1, self.settings.warmup // 8)

    def plan(
        self, now: int, map_end: int | None, alarm: bool = False, since: int | None = None
    ) -> Plan | None:
        """Return what to do before window `now` is scored, or None to keep the current version.

        `map_end` is the first window after all that the current map saw, or None if there is no map yet.
        `since` is the window in which the drift behind a standing `alarm` seems to have begun.
        """
        end = now - self.settings.label_delay
        split = end - self.recent
        if map_end is None:
            # A threshold that will not be renewed needs more windows behind it than one that will.
            lasting = self.settings.policy in ("never", "alarm") and self.settings.recent is None
            return self._refit(end - self.settings.warmup // 2 if lasting else split, end)
        if self.settings.policy == "never" or (self.settings.policy == "alarm" and not alarm):
            return None
        if self.settings.policy == "alarm":
            # Windows from before the drift would pull the new threshold back to the old one.
            return self._refit(split if since is None else min(max(since, split), end - 1), end)
        if split - map_end >= self.settings.refit_every:
            return self._refit(split, end)
        return Plan(None, range(max(split, map_end), end)) if map_end < end else None

    def _refit(self, split: int, end: int) -> Plan:
        return Plan(range(end - self.settings.warmup, split), range(split, end))
