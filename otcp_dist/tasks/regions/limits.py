"""`--min` and `--max` in a wide table: refuse true values beyond them, apply them, or suggest one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.conformal.adapt.encoding import evenly
from otcp_dist.conformal.interior import Interior
from otcp_dist.conformal.limits import Limits
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.tables.names import listing
from otcp_dist.tables.values import Values

_ROWS = 1024
"""Enough fit rows to tell what limits would cut."""
_WORTH_A_NOTE = 0.05
"""The share of lower bounds that must be negative."""


def reject_beyond(values: Values, name: str, limits: Limits, place: int, below: Bools, above: Bools) -> None:
    """Refuse the rows in which the column `name`, of output `place`, is below its limit or above."""
    lowest, highest = limits.lowest[place], limits.highest[place]
    values.reject(below, lambda row: f"{name} is {values.quoted(name, row)}, below its --min of {lowest:g}")
    values.reject(above, lambda row: f"{name} is {values.quoted(name, row)}, above its --max of {highest:g}")


def check_cases(
    values: Values, truths: Sequence[str], limits: Limits, cases: RegionCases, known: Bools
) -> None:
    below, above = limits.exceeded(cases.prediction, cases.scores)
    for place, name in enumerate(truths):
        reject_beyond(values, name, limits, place, known & below[:, place], known & above[:, place])


def limited(region: Region, limits: Limits, fit_cases: RegionCases) -> Region:
    scores = fit_cases.sliced(evenly(len(fit_cases), _ROWS)).in_frame(region.framing)
    return replace(region, limits=limits, interior=Interior.of(region.shape, scores, region.confidence))


def suggestions(region: Region, fit_cases: RegionCases) -> tuple[str, ...]:
    """A limit is never inferred, since one summer's temperatures look non-negative too."""
    never_negative = (fit_cases.prediction + fit_cases.scores).min(axis=0) >= 0
    if not (never_negative.any() and fit_cases.prediction.any()):
        return ()
    sample = fit_cases.sliced(evenly(len(fit_cases), _ROWS))
    lower, _ = region.corners_at(np.quantile(region.values(sample), [region.confidence]))
    frame = sample.frame(region.framing)
    lower = sample.prediction + (lower if frame is None else frame.restore(lower))
    names = np.array(region.names)[never_negative & ((lower < 0).mean(axis=0) > _WORTH_A_NOTE)].tolist()
    if not names:
        return ()
    flag = "--min 0" if len(names) == len(region.names) else f"--min {names[0]}=0"
    return (
        f"Some lower bounds of {listing(names)} are negative, though the fit rows' true values never are. "
        f"If they cannot be, say so, as in {flag}.",
    )
