"""What the tasks whose answer is a region share: the fit, and the columns that `score` writes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal import methods
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_assessment import RegionAssessment
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.kernels.compiled import kernel
from otcp_dist.keys import Keys
from otcp_dist.monitoring.tally import finite
from otcp_dist.settings.base import flag
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.base import SIZE, FitRows, Fitted, Stages, Task
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.regions.fit import fit_region
from otcp_dist.tasks.rows import Rows

MAX_OUTPUTS = 64
"""`missed_by` keeps one bit for each."""


@dataclass(frozen=True)
class RegionTask(Task[RegionCases]):
    methods = tuple(methods.METHODS)
    sizes_are_volumes = True
    errors_are_bounded = False

    text_features: tuple[int, ...] = ()
    """The places, among the layout's features, of those that are text."""

    @abstractmethod
    def on_simplex(self, settings: FitSettings) -> bool:
        """Whether the scores are never negative, and lower is better."""

    def fit(
        self, fit_rows: FitRows[RegionCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[RegionCases]:
        fitted = fit_region(fit_rows, layout, self.on_simplex(settings), settings, stages)
        return replace(fitted, predictor=self.with_inputs(cast(Region, fitted.predictor), layout))

    def with_inputs(self, region: Region, layout: Layout) -> Region:
        """Tell the region what its methods must be given, when they are called from Python."""
        texts = tuple(layout.features[place] for place in self.text_features)
        return replace(region, feature_names=layout.features, text_features=texts)

    def describe(self, predictor: Region) -> dict[str, Any]:
        volume, adapter = predictor.typical_volume(), predictor.adapter
        found = {"size": volume.value, "size_stderr": volume.stderr, "width": volume.width}
        if predictor.plain is not None:
            log_ratio = volume.log_value - predictor.plain.typical_volume().log_value
            found["size_over_plain"] = math.exp(min(log_ratio, 700))
        shown = {name: value if math.isfinite(value) else None for name, value in found.items()}
        return {"adapt": "off" if adapter is None else adapter.kind, **shown}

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
        texts = dict(
            zip((layout.features[place] for place in self.text_features), cases.text_features, strict=True)
        )
        numeric = [name for name in layout.features if name not in texts]
        spelled = {name: np.array(keys.names, object)[keys.codes] for name, keys in texts.items()}
        return predictions | matrices.by_name(numeric, cases.features) | spelled

    def signed_errors(self, cases: RegionCases) -> Floats:
        return cases.scores

    def true_values(self, cases: RegionCases) -> Floats:
        return cases.prediction + cases.scores

    def breakdowns(self, layout: Layout, assessment: RegionAssessment) -> dict[str, Keys | Array]:
        return {SIZE: assessment.size} if assessment.predictor.adapter else {}

    def comparison(
        self, layout: Layout, by: list[dict[str, Any]], assessment: RegionAssessment
    ) -> dict[str, Any]:
        lower, upper = assessment.bounds
        with np.errstate(divide="ignore", invalid="ignore"):
            # The outputs may have different units, so a row's width is the geometric mean of theirs.
            widths = np.exp(np.log(upper - lower).mean(axis=1))
        return {"bounds_width": finite(widths.mean())}


def check_outputs(names: Sequence[str], where: str, what: str, field: str) -> None:
    if len(names) > MAX_OUTPUTS:
        raise InputError(
            f"{where} has {len(names):,} {what}; the limit is {MAX_OUTPUTS}. Choose some with {flag(field)}, "
            "and calibrate the others under another --name."
        )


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
