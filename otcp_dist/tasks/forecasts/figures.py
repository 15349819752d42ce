"""Coverage and width of the steps' and the totals' bands. A step counts once its true value is known."""

from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.conformal.bands.assessment import BandAssessment
from otcp_dist.monitoring.coverage import Coverage


def sums_of(assessment: BandAssessment) -> dict[str, Array]:
    """Each sum has an entry for each step, or a single one."""
    paths = assessment.cases
    known = ~np.isnan(paths.truth)
    if not known.any():
        return {}
    whole = paths.is_whole
    lower, upper = assessment.step_bounds
    total_lower, total_upper = assessment.total_bounds
    return {
        "steps": known.sum(axis=0),
        "steps_covered": assessment.step_covered.sum(axis=0),
        "step_width": np.where(known, upper - lower, 0).sum(axis=0),
        "totals": np.array(whole.sum()),
        "totals_covered": np.array(assessment.total_covered[whole].sum()),
        "total_width": np.array((total_upper - total_lower)[whole].sum()),
    }


def figures_of(sums: dict[str, Array]) -> dict[str, Any]:
    def mean(name: str, count: str) -> float | None:
        return float(sums[name].sum() / sums[count].sum()) if count in sums and sums[count].any() else None

    return {
        "steps": int(np.sum(sums.get("steps", 0))),
        "step_coverage": mean("steps_covered", "steps"),
        "step_mean_width": mean("step_width", "steps"),
        "total_coverage": mean("totals_covered", "totals"),
        "total_mean_width": mean("total_width", "totals"),
    }


def by_step(sums: dict[str, Array]) -> dict[str, Coverage]:
    """Return the coverage of each step's own band, for the steps that have any true value."""
    lines = {}
    for step in np.flatnonzero(sums.get("steps", 0)):
        count, width = int(sums["steps"][step]), float(sums["step_width"][step])
        lines[str(step + 1)] = Coverage(count, count, float(sums["steps_covered"][step]), width, width)
    return lines
