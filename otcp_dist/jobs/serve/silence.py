"""Notice that rows have stopped coming. Runs that find nothing new would otherwise look healthy for ever."""

from datetime import UTC, datetime, timedelta

from otcp_dist.jobs.serve.notices import Notice
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.base import Job
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.serve import ArrivalsJob
from otcp_dist.store.cache import recall, remember
from otcp_dist.store.history import last_activity
from otcp_dist.store.versions import Store

_QUIET_WINDOWS = 2
"""Rows come at least once a window, but not on the hour: one window of silence is normal, and two are not."""


def silence(store: Store, job: Job, hours: float | None) -> Notice | None:
    """Return a notice if a scheduled job, which has just run, has had no work for too long.

    That is `hours`, or else as long as the job's windows explain.
    """
    activity, policy = last_activity(store), PolicySettings.of(job)
    if isinstance(job, ArrivalsJob):
        work, last, advice = "scored", activity.scored, "Check that files still reach the inbox"
        windows = _QUIET_WINDOWS
    else:
        work, last, advice = "counted", activity.counted, "Check that true values still arrive"
        windows = _QUIET_WINDOWS + policy.label_delay
    longest = hours or windows * _hours_of(policy.window)
    since = last or _first_look(work, store)
    if (datetime.now(UTC) - since) / timedelta(hours=1) <= longest:
        return None
    return Notice(
        "silence",
        f"No row has been {work} since {since:%Y-%m-%d %H:%M} UTC. {advice}, or raise silence_hours.",
    )


def _hours_of(window: str) -> float:
    windows = Windows.parse(window)
    if not windows.by_time:  # A number of rows says nothing of time, so the default window stands in.
        return 24
    return timedelta(microseconds=windows.length) / timedelta(hours=1)


def _first_look(work: str, store: Store) -> datetime:
    """Work that has never been done is awaited from the first run that looked for it."""
    first = recall(store, f"never-{work}", work)
    if first is None:
        first = datetime.now(UTC).isoformat()
        remember(store, f"never-{work}", work, first)
    return datetime.fromisoformat(first)
