"""Choosing groups for a map whose thresholds will come from fewer rows than it was built on."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pyarrow.compute as pc

from otcp_dist.conformal.groups import Groups
from otcp_dist.conformal.ladder import rows_needed
from otcp_dist.jobs.calibration import Calibration
from otcp_dist.jobs.pool import Pool
from otcp_dist.jobs.source import Source
from otcp_dist.monitoring.policy import Policy
from otcp_dist.tables.arrow import from_codes, from_numpy
from otcp_dist.tables.layout import Layout
from otcp_dist.tables.rows import Rows

_HEADROOM = 5
"""The thinnest group caps the controller's level, so it needs this many times the rows."""


def regrouped(calibration: Calibration, fitted_on: Source, policy: Policy, pool: Pool) -> Calibration:
    """Keep only the groups that the policy's recent windows can serve. The result must be renewed."""
    region, layout = calibration.region, calibration.layout
    if not region.groups.grouped or policy.settings.policy == "never":
        return calibration
    sizes = fitted_on.fold(pool, partial(_sizes, layout)) or Counter()
    expected = sizes.total() * policy.recent // (policy.settings.warmup - policy.recent)
    needed = rows_needed(region.confidence) * (_HEADROOM if policy.follows_controller else 1)
    closed = layout.group_by_label and len(sizes) == len(layout.names)
    return replace(calibration, region=replace(region, groups=Groups.fit(sizes, expected, needed, closed)))


def _sizes(layout: Layout, rows: Rows) -> Counter[str | None]:
    if layout.group_by_label and rows.label is not None:
        names = from_codes(rows.label[rows.known], layout.names)
    else:
        names = rows.group.filter(from_numpy(rows.known))
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(names).to_pylist()})
