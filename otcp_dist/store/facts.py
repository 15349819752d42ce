"""What a version records about how it was made."""

from dataclasses import dataclass
from typing import Any

from otcp_dist.monitoring.diagnosis import Profile


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The log repeats these, so that versions can be listed without being opened. Times are microseconds."""

    method: str
    confidence: float
    rows: int
    rows_fit: int
    rows_threshold: int
    threshold: float
    """With groups, that of the last: "other", where there is one."""
    pending: int = 0
    skipped: int = 0
    blocks_threshold: int | None = None
    """How many blocks the threshold rows lie in, if the table was split by block."""
    block_width: int | None = None
    """The length of a block, if blocks are stretches of time."""
    time_range: tuple[int, int] | None = None
    """The first and the last time that the version has seen."""
    fingerprint: str | None = None
    """Of the table that `calibrate` read."""
    notes: tuple[str, ...] = ()

    # The fields of `TransportFacts`. They are None if no transport problem was solved.
    solver: str | None = None
    grid_size: int | None = None
    chunks: int | None = None
    rows_solved: int | None = None
    transport_cost: float | None = None
    marginal_error: float | None = None
    smoothing: float | None = None
    envelope_share: float | None = None

    # Only the scheduled jobs set these.
    model_version: str | None = None
    recipe: str | None = None
    """A digest of the settings that the fit depends on."""
    attempt: str | None = None
    """A digest of all that the recalibration read, so that it is not made twice."""
    map_until: int | None = None
    """The fit saw no row after this time."""
    made_at: int | None = None
    """When the windows that the recalibration read ended."""


@dataclass(frozen=True)
class Details:
    """What is too bulky for the log."""

    settings: dict[str, Any]
    profile: Profile
    """The fit rows' errors, which a drift diagnosis compares new rows with."""
