"""Notice that rows have stopped coming. Runs that find nothing new would otherwise look healthy for ever."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from otcp_dist.jobs.serve.notices import Notice
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.store.cache import recall, remember
from otcp_dist.store.versions import Store

Work = Literal["scored", "counted"]

_QUIET_WINDOWS = 2
"""Rows come at least once a window, but not on the hour: one window of silence is normal, and two are not."""
_ADVICE = {
    "scored": "Check that files still reach the inbox",
    "counted": "Check that true values still arrive",
}


def longest_silence(work: Work, policy: PolicySettings) -> timedelta:
    """Return how long a healthy stream may go without a row scored, or without one counted."""
    windows = Windows.parse(policy.window)
    # A job that only scores may have windows of so many rows, which say nothing of time.
    length = timedelta(microseconds=windows.length) if windows.by_time else timedelta(days=1)
    if work == "counted":
        return length * (_QUIET_WINDOWS + policy.label_delay)
    return length * _QUIET_WINDOWS


def silence(work: Work, last: datetime | None, longest: timedelta, store: Store) -> list[Notice]:
    """Return a notice if the work was last done too long ago. Call this after a run has looked for work."""
    since = last or _first_look(work, store)
    if datetime.now(UTC) - since <= longest:
        return []
    text = (
        f"No row has been {work} since {since:%Y-%m-%d %H:%M} UTC. {_ADVICE[work]}, or raise silence_hours."
    )
    return [Notice("silence", text)]


def _first_look(work: Work, store: Store) -> datetime:
    """Work that has never been done is awaited from the first run that looked for it."""
    first = recall(store, f"never-{work}", work)
    if first is None:
        first = datetime.now(UTC).isoformat()
        remember(store, f"never-{work}", work, first)
    return datetime.fromisoformat(first)
