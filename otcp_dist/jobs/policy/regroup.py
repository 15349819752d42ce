"""Choosing groups for a map whose thresholds will come from fewer rows than it was built on."""

from collections import Counter
from dataclasses import replace

from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.monitoring.policy import Policy
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.store.calibration import Calibration

_HEADROOM = 5
"""The thinnest group caps the controller's level, so it needs this many times the rows."""


def regrouped(calibration: Calibration, fitted_on: Source, policy: Policy, pool: Pool) -> Calibration:
    """Keep only the groups that the policy's recent windows can serve. The result must be renewed."""
    region = calibration.predictor
    if not region.groups.grouped or policy.settings.policy == "never":
        return calibration
    sizes = fitted_on.fold(pool, lambda rows: rows.cases.group.take(rows.known).counts()) or Counter()
    expected = sizes.total() * policy.recent // (policy.settings.warmup - policy.recent)
    needed = rows_needed(region.confidence) * (_HEADROOM if policy.follows_controller else 1)
    own = [name for name, rows in sizes.items() if rows * expected >= 2 * needed * sizes.total()]
    return replace(calibration, predictor=region.regrouped(own))
