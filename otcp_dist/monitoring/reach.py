"""Which rows set the thresholds: those of the newest windows, and for a thin group older ones too."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.keys import Keys
from otcp_dist.monitoring.policy import Plan


@dataclass(frozen=True)
class Reach:
    """The threshold rows. They are chosen by their windows and groups, and never by their values.

    Here "a" has enough rows in the last window, "b" reaches back to window 7, and "c" has too few:

    >>> windows, groups = np.array([6, 6, 7, 8, 9, 9, 9, 9, 9]), Keys.of(list("abbbaaabc"))
    >>> reach = Reach.of(windows, groups, Plan(range(9, 10), earliest=0, wanted=3), needed=2)
    >>> reach.start, reach.own
    (7, ('a', 'b'))
    """

    chosen: Bools
    start: int
    """The first window of any threshold row. A map may see only earlier ones."""
    own: tuple[str, ...]
    """The groups that have enough rows for a threshold of their own. The others share one."""

    @classmethod
    def of(cls, windows: Ints, groups: Keys, plan: Plan, needed: int) -> Self:
        """Choose among rows in time order, given each one's window and group."""
        reachable = windows >= plan.earliest
        counts = np.bincount(groups.codes[reachable], minlength=len(groups.names))
        names = np.array(groups.names, object)
        # A group needs a row in every other window. With fewer, its threshold would be old and unsteady,
        # and would keep the controller from raising the level of all the groups.
        least = max(needed, min(len(np.unique(windows[reachable])), plan.wanted) // 2)
        is_own = (counts >= least) & (names != OTHER)

        shared = len(names)
        codes = np.where(is_own[groups.codes], groups.codes, shared)
        sizes = np.bincount(codes[reachable], minlength=shared + 1)
        by_group = windows[reachable][np.argsort(codes[reachable], kind="stable")]
        starts = np.full(shared + 1, plan.windows.start)
        reaching = sizes >= least
        oldest_wanted = sizes.cumsum() - np.minimum(sizes, plan.wanted)
        starts[reaching] = np.minimum(plan.windows.start, by_group[oldest_wanted[reaching]])
        return cls(
            chosen=windows >= starts[codes],
            start=int(starts.min()),
            own=tuple(sorted(names[is_own])),
        )
