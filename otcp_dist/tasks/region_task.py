"""What the tasks whose answer is a region share: the fit, and the columns that `score` writes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal import methods
from otcp_dist.conformal.fit import regions
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.whitening import degenerate_outputs
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_assessment import RegionAssessment, RegionCases
from otcp_dist.errors import InputError
from otcp_dist.kernels.compiled import kernel
from otcp_dist.keys import Keys
from otcp_dist.settings.base import flag
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.names import Columns
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.base import SIZE, FitRows, Fitted, Stages, Task
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

MAX_OUTPUTS = 64
"""`missed_by` keeps one bit for each."""
MAX_FEATURES = 256


@dataclass(frozen=True)
class RegionTask(Task[RegionCases]):
    methods = tuple(methods.METHODS)
    sizes_are_volumes = True
    errors_are_bounded = False

    @abstractmethod
    def on_simplex(self, settings: FitSettings) -> bool:
        """Whether the scores are never negative, and lower is better."""

    def fit(
        self, fit_rows: FitRows[RegionCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[RegionCases]:
        cases = fit_rows.rows.cases

        def solved() -> regions.Draft:
            draft = regions.pose(cases, self.on_simplex(settings), settings, stages.map)
            more = (draft.scores_of(rows.cases) for rows in fit_rows.rest())
            return replace(draft, problem=solve(draft.problem, more, stages.map))

        draft = stages.stage("solve", solved)
        region = stages.stage("merge", regions.finish, draft, layout.names, stages.map)
        inner = getattr(region.shape.ordering, "inner", None)
        transport = TransportFacts.of(
            draft.problem,
            smoothing=region.shape.ranks.transport.temperature,
            envelope_share=inner.share if isinstance(inner, Envelope) else None,
        )
        region = replace(region, feature_names=layout.features, groups=fit_rows.groups)
        return Fitted(region, transport, _notes_on_degenerate(layout.names, cases.scores))

    def describe(self, predictor: Region) -> dict[str, Any]:
        if predictor.adapter or predictor.groups.grouped:
            return {}
        log_size = float(predictor.volumes_at(None).logs[0])
        return {"size": math.exp(log_size) if log_size < 709 else None}

    def output_columns(
        self, rows: Rows[RegionCases], layout: Layout, assessment: RegionAssessment
    ) -> dict[str, pa.Array]:
        lower, upper = assessment.bounds
        columns = {}
        for place, name in enumerate(layout.names):
            columns[f"lower_{name}"] = pa.array(lower[:, place])
            columns[f"upper_{name}"] = pa.array(upper[:, place])
        if not layout.has_truth:
            return columns
        columns |= matrices.outcome_columns(rows.known, assessment)
        for name, rank in zip(layout.names, assessment.rank.T, strict=True):
            columns[f"rank_{name}"] = matrices.where_known(rank, rows.known)
        return columns | {"missed_by": _missed_by(rows.known, assessment, layout.names)}

    def input_columns(self, cases: RegionCases, layout: Layout) -> dict[str, Array]:
        predictions = matrices.by_name(layout.predictions, cases.prediction)
        return predictions | matrices.by_name(layout.features, cases.features)

    def signed_errors(self, cases: RegionCases) -> Floats:
        return cases.scores

    def true_values(self, cases: RegionCases) -> Floats:
        return cases.prediction + cases.scores

    def breakdowns(self, layout: Layout, assessment: RegionAssessment) -> dict[str, Keys | Array]:
        return {SIZE: assessment.size} if assessment.predictor.adapter else {}


def check_outputs(names: Sequence[str], where: str, what: str, field: str) -> None:
    if len(names) > MAX_OUTPUTS:
        raise InputError(
            f"{where} has {len(names):,} {what}; the limit is {MAX_OUTPUTS}. Choose some with {flag(field)}, "
            "and calibrate the others under another --name."
        )


def select_features(columns: Columns, patterns: Sequence[str]) -> tuple[str, ...]:
    features = tuple(column for _, column in columns.select(patterns, "--adapt"))
    if len(features) > MAX_FEATURES:
        raise InputError(
            f"--adapt names {len(features):,} columns; the limit is {MAX_FEATURES}. Name fewer, "
            "or add a column that sums them up."
        )
    return features


def read_features(values: Values, columns: Sequence[str]) -> Floats:
    """Return the --adapt columns. They may have gaps."""
    features = matrices.stack(values, columns, "--adapt takes numbers: encode the column, give it to --group")
    if np.isinf(features).any():
        for name, column in zip(columns, features.T, strict=True):
            matrices.reject(values, np.isinf(column), f"{name} is infinite")
    return features


def read_scores(values: Values, layout: Layout, prediction: Floats) -> tuple[Floats, Bools]:
    """Return `truth - prediction`, and which rows have all their true values. Other rows get zeros."""
    scores = np.empty(prediction.shape, order="F")
    truths = [values.numbers(name) for name in layout.truths]
    for index, truth in enumerate(truths):
        np.subtract(truth, prediction[:, index], scores[:, index], dtype=float)
    known = np.ones(len(scores), dtype=bool)
    if np.isfinite(scores.sum()):
        return scores, known
    matrices.require_finite(values, prediction, [str(name) for name in layout.predictions])
    for name, truth, score in zip(layout.truths, truths, scores.T, strict=True):
        matrices.reject(values, np.isinf(truth), f"{name} is infinite")
        matrices.reject(values, np.isinf(score), f"{name} is too far from its prediction to subtract")
        known &= ~np.isnan(truth)
    scores[~known] = 0
    return scores, known


def _notes_on_degenerate(names: Sequence[str], scores: Floats) -> tuple[str, ...]:
    constant, dependent = (", ".join(np.array(names)[which]) for which in degenerate_outputs(scores))
    notes = []
    if constant:
        notes.append(f"The error of {constant} is constant, so the region has no width there.")
    if dependent:
        notes.append(f"The errors of {dependent} are linearly dependent, so the region is flat.")
    return tuple(notes)


def _missed_by(known: Bools, assessment: RegionAssessment, names: Sequence[str]) -> pa.Array:
    missed = known & ~assessment.covered
    which, cases = np.flatnonzero(missed), assessment.cases
    masks = _drivers(which, cases.prediction, cases.scores, *assessment.bounds, assessment.rank)
    distinct, places = np.unique(masks, return_inverse=True)
    codes = np.zeros(len(known), np.int32)
    codes[which] = places
    texts = [
        ",".join(name for bit, name in enumerate(names) if mask >> bit & 1) for mask in distinct.tolist()
    ]
    return pa.DictionaryArray.from_arrays(matrices.where_known(codes, missed), texts or [""], safe=False)


@kernel("i8[::1]", "f8[:, :]", "f8[:, :]", "f8[:, :]", "f8[:, :]", "f4[:, :]")
def _drivers(
    which: Ints, predictions: Floats, scores: Floats, lower: Array, upper: Array, rank: Array
) -> Array:
    """Set a bit for each output outside its own bounds; if none is, for those that lead the rank."""
    masks = np.zeros(len(which), np.uint64)
    for place, row in enumerate(which):
        outside = leading = np.uint64(0)
        largest = np.float32(0)
        for k in range(rank.shape[1]):
            largest = max(largest, abs(rank[row, k]))
        for k in range(rank.shape[1]):
            truth = predictions[row, k] + scores[row, k]
            outside |= np.uint64(not lower[row, k] <= truth <= upper[row, k]) << np.uint64(k)
            leading |= np.uint64(abs(rank[row, k]) >= 0.7 * largest) << np.uint64(k)
        masks[place] = outside if outside else leading
    return masks
