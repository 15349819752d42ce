"""Make a candidate: keep or refit the map, and set its thresholds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.job import build, fit, renew
from otcp_dist.jobs.policy.sampling import at_most
from otcp_dist.jobs.policy.trailing import Trailing
from otcp_dist.monitoring.reach import Reach
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import MIN_FIT_ROWS, FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_COLLAPSED = 0.1
"""A version that covers less of the recent rows than this may have a broken map, so that is not kept."""


@dataclass(frozen=True)
class Candidate:
    calibration: Calibration
    keeps_map: bool
    map_end: int
    """The first window after all that its map saw."""
    threshold_start: int
    held_times: Ints
    """The clock values of the rows that were held out for the gate."""
    pooled: tuple[str, ...]
    """The groups that have no threshold of their own."""


def renewed(
    current: Calibration, map_end: int, may_refit: bool, trailing: Trailing, session: Session
) -> Candidate | None:
    """Return the current map with thresholds from rows that it has not seen, or None if it must go."""
    rows, level = trailing.reachable(current.layout), current.predictor.confidence
    if rows is None:
        return None
    unseen = rows.where(trailing.windows_of(rows) >= map_end)
    if len(unseen) < rows_needed(level):
        return None
    reach, held_times = trailing.split(unseen, level)
    if may_refit:
        # A new map could leave more windows to the thresholds than this one does.
        whole = trailing.reach(rows, level)
        loses_groups = bool((set(whole.own) - set(reach.own)) & set(current.predictor.groups.names))
        too_few = len(unseen) < min(trailing.plan.wanted, len(rows)) // 2
        is_due = trailing.policy.map_is_due(map_end, whole.start)
        if is_due or loses_groups or too_few or _has_collapsed(current, trailing):
            return None
    start = max(reach.start, map_end)
    try:
        calibration = _with_thresholds(current, unseen, reach, session)
    except InputError:  # Those rows lie in too few blocks, say.
        return None
    return Candidate(calibration, True, map_end, start, held_times, _pooled(calibration, rows))


def refitted(
    current: Calibration | None, settings: FitSettings, trailing: Trailing, session: Session
) -> Candidate:
    """Return a new map, fitted on the windows before all of its threshold rows."""
    layout = trailing.stream.layout
    rows = trailing.reachable(layout)
    if rows is None:
        raise InputError("No window with true values has ended yet. Add rows.")
    reach, held_times = trailing.split(rows, settings.confidence)
    past, map_end = trailing.for_fit(reach.start, current), reach.start
    if past is None or len(past) < MIN_FIT_ROWS:
        # A model in its first window has no earlier one, so `build` splits that by block.
        not_held = rows.where(~np.isin(rows.clock, held_times))
        calibration, map_end = build(_source(not_held, layout), settings, session), trailing.plan.windows.stop
    else:
        calibration = _with_thresholds(fit(_source(past, layout), settings, session), rows, reach, session)
    return Candidate(calibration, False, map_end, reach.start, held_times, _pooled(calibration, rows))


def _with_thresholds(fitted: Calibration, rows: Rows[Any], reach: Reach, session: Session) -> Calibration:
    groups = reach.own if fitted.layout.grouped else None
    source = _source(rows.where(reach.chosen), fitted.layout)
    # The rows are in this process, and one pass over them is not worth sending to a cluster.
    return session.stage("threshold", renew, fitted, source, Session(), groups)


def _has_collapsed(current: Calibration, trailing: Trailing) -> bool:
    rows = trailing.newest(current.layout)
    return rows is not None and bool(current.assess(at_most(rows, 200)).member.mean() < _COLLAPSED)


def _source(rows: Rows[Any], layout: Layout) -> Source:
    """A fit draws its rows by position. Numbering them anew makes it independent of where they came from."""
    return Source.of_rows(replace(rows, position=np.arange(len(rows))), layout)


def _pooled(calibration: Calibration, rows: Rows[Any]) -> tuple[str, ...]:
    if not calibration.layout.grouped:
        return ()
    own = set(calibration.predictor.groups.names) - {OTHER}
    return tuple(sorted(rows.cases.group.counts().keys() - own))
