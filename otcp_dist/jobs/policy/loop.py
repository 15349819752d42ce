"""The two things in which a backtest and the scheduled jobs differ: where rows come from, and versions go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from otcp_dist.jobs.policy.gate import Verdict
from otcp_dist.monitoring.broken import STRAY, Signs, broken_windows
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.windows import Windows
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.names import listing
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_LEAST_PATIENCE = 10
"""However short `recent` and `warmup` are, a sign of broken data counts for this many windows."""


class Stream(Protocol):
    """The rows with true values of the model in service."""

    @property
    def layout(self) -> Layout:
        """The job's own."""

    @property
    def model(self) -> str | None: ...

    @property
    def recipe(self) -> str | None:
        """A digest of the settings that a fit depends on."""

    @property
    def broken(self) -> Mapping[int, str]:
        """The windows that must not be learned from, each with the reason."""

    def has_recipe(self, version: Calibration) -> bool:
        """Whether a version was made with these settings."""

    def finished(self, count: int) -> Mapping[int, tuple[int, int]]:
        """Return the newest windows that are over and whose true values are due: their rows, and a digest."""

    def rows(self, windows: range, layout: Layout) -> Rows[Any] | None:
        """Return each row once, in the order of time and key, or None if there is none."""

    def observe(self, current: Calibration) -> int | None:
        """Show new rows to the alarm and the controller. If an alarm stands, return when the drift began."""

    def controller_level(self, version: Calibration) -> float | None: ...


@dataclass(frozen=True)
class Refusal:
    """A candidate of an earlier step that the gate refused. Its clock values are those of `Facts`."""

    made_at: int
    map_until: int | None
    stands: bool
    """Whether no later candidate has been promoted."""


class Versions(Protocol):
    def current(self) -> Calibration | None: ...

    def sound(self) -> Sequence[Calibration]:
        """Return the last versions that served and were not rolled back, with the current one last."""

    def refusals(self) -> Sequence[Refusal]:
        """Return them oldest first."""

    def made_from(self, attempt: str) -> str | None:
        """Return the version with this `Facts.attempt` that was promoted or refused, if there is one."""

    def add(self, candidate: Calibration, verdict: Verdict) -> Calibration:
        """Keep a candidate, promote it if it passed, and return it with its name."""


def signs_by_window(rows: Rows[Any], layout: Layout, windows: Windows) -> dict[int, Signs]:
    """Sum up rows that are in time order, for the checks on broken data."""
    indices, starts = np.unique(windows.index(rows.clock), return_index=True)
    signs = {}
    for window, (start, stop) in zip(indices.tolist(), pairwise([*starts, len(rows)]), strict=True):
        cases = rows.cases.take(np.arange(start, stop))
        signs[window] = Signs.of(layout.task.signed_errors(cases), layout.task.true_values(cases))
    return signs


def find_broken(
    signs: Mapping[int, Signs], stray: set[int], names: Sequence[str], policy: Policy
) -> dict[int, str]:
    """Return the windows that must not be learned from, each with the reason.

    An output may really stop moving. Predictions do not really become exact, so that sign counts for longer.
    """
    stuck_for = max(2 * policy.recent, _LEAST_PATIENCE)
    broken = broken_windows(signs, names, stuck_for, exact_for=max(policy.settings.warmup, stuck_for))
    return dict(sorted((broken | dict.fromkeys(stray, STRAY)).items()))


def describe_broken(broken: Mapping[int, str], windows: Windows) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a result's `broken`, and a note for each reason."""
    by_reason: dict[str, list[int]] = {}
    for window, reason in broken.items():
        by_reason.setdefault(reason, []).append(window)
    notes = []
    for reason, alike in by_reason.items():
        which = f"The window of {windows.in_words(alike[0])} looks"
        if len(alike) > 1:
            first, last = windows.in_words(alike[0]), windows.in_words(alike[-1])
            which = f"{len(alike):,} windows from {first} to {last} look"
        notes.append(f"{which} broken, so nothing is learned there. {reason} Correct or delete those rows.")
    return [{"window": windows.label(window), "reason": reason} for window, reason in broken.items()], notes


def describe_pooled(groups: Sequence[str]) -> list[str]:
    """Return the note on groups that have no threshold of their own, if there are any."""
    if not groups:
        return []
    return [
        f'Groups with too few recent rows have no threshold of their own, and share that of "other": '
        f"{listing(list(groups))}. Their coverage is not guaranteed one by one."
    ]
