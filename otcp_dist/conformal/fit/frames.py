"""From fit rows to the frame that a region is fitted in."""

from dataclasses import dataclass, replace

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt import neighbors
from otcp_dist.conformal.adapt.affine import Affine
from otcp_dist.conformal.adapt.choice import Recipe, choose
from otcp_dist.conformal.adapt.coding import Coding
from otcp_dist.conformal.adapt.encoding import evenly
from otcp_dist.conformal.adapt.framing import Framing
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.adapt.network import Parts, Size
from otcp_dist.conformal.geometry.whitening import by_covariance, degenerate_outputs
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.keys import Keys
from otcp_dist.settings.fit import FitSettings

_FOR_PREDICTIONS = Size(members=1, units=32)
"""On the predictions alone, a larger network makes regions hardly smaller, and scoring slower."""
_FOR_FEATURES = Size(members=3, units=56)
_UNSIGNED = Parts(centre=False, correlation=False, joint=False, signed=False)


@dataclass(frozen=True)
class FrameRows:
    """Fit rows, with what a forward choice must know of them."""

    cases: RegionCases
    clock: Ints
    """Each row's time, or else its position in the table."""
    timed: bool
    named: bool
    """Whether the user named the inputs. Otherwise they are the predictions alone."""


def fit_framing(rows: FrameRows, plain: Framing, simplex: bool, settings: FitSettings) -> tuple[Framing, str]:
    """Add an adapter to the plain region's framing, if one is worth it. Also say why less was kept."""
    cases, errors = rows.cases, rows.cases.in_frame(plain)
    coding = Coding.fit(cases.features, cases.text_features, errors, cases.group, plain.levels(cases.group))
    framing = replace(plain, coding=coding)
    inputs = framing.inputs(cases.features, cases.text_features, cases.group)
    if inputs.shape[1] == 0:
        return plain, "no value of the inputs has enough fit rows"
    if settings.adapt_method == "neighbors":
        kept = slice(neighbors.MAX_ROWS)
        adapter = Neighbors.fit(inputs[kept], errors[kept], settings.neighbors, simplex)
        return replace(framing, adapter=adapter), ""
    size = _FOR_FEATURES if rows.named else _FOR_PREDICTIONS
    recipe = Recipe(_parts(errors.shape[1], simplex, settings), size, settings.confidence, settings.seed)
    affine, reason = _choose(inputs, errors, _lateness(rows), recipe)
    return (plain if affine is None else replace(framing, adapter=affine)), reason


def _choose(inputs: Floats, errors: Floats, lateness: Floats, recipe: Recipe) -> tuple[Affine | None, str]:
    """Where outputs are mostly exact, or combinations of each other, only a shared scale keeps them so."""
    median = np.median(errors, axis=0) if recipe.parts.signed else np.zeros(errors.shape[1])
    exact = (errors == median).mean(axis=0) > 0.5
    if exact.all():
        return None, "most errors are equal"
    if not (exact.any() or np.any(degenerate_outputs(errors[evenly(len(errors), 2048)]))):
        return choose(inputs, errors, lateness, recipe)
    whitening = by_covariance(errors[:, ~exact])
    radii = whitening.distances(errors[:, ~exact]).astype(np.float64)[:, None]
    radial, reason = choose(inputs, radii, lateness, replace(recipe, parts=_UNSIGNED))
    if radial is None:
        return None, reason
    if recipe.parts.signed:
        median[~exact] = whitening.centre
    return radial.shared_by(median), "some outputs are exact, or follow from others"


def _parts(outputs: int, simplex: bool, settings: FitSettings) -> Parts:
    joint = not simplex and settings.method != "box"  # A box must stay a box.
    centre = not simplex and settings.adapt_method == "affine"
    return Parts(centre=centre, correlation=centre and joint and outputs > 1, joint=joint, signed=not simplex)


def _lateness(rows: FrameRows) -> Floats:
    """Return what puts the rows in order for a forward choice."""
    if rows.timed:
        return rows.clock.astype(np.float64)
    if rows.named and _sorted_by_an_input(rows):
        # Such an order says nothing of time, and its later rows would all be out of range.
        return np.random.default_rng(0).random(len(rows.clock))
    # One series after another is a common order, so the later rows are those late within their own group.
    codes = rows.cases.group.codes
    order, counts = np.lexsort((rows.clock, codes)), np.bincount(codes)
    lateness = np.empty(len(codes))
    lateness[order] = np.arange(len(codes)) - (counts.cumsum() - counts)[codes[order]] + 0.5
    return np.asarray(lateness / counts[codes])


def _sorted_by_an_input(rows: FrameRows) -> bool:
    order = np.argsort(rows.clock)
    for column in rows.cases.features.T:
        steps = np.diff(column[order])
        if (steps > 0).any() != (steps < 0).any():
            return True
    return any(_in_runs(keys.take(order)) for keys in rows.cases.text_features)


def _in_runs(keys: Keys) -> bool:
    return 0 < int(np.count_nonzero(np.diff(keys.codes))) < len(keys.counts())
