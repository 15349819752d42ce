"""Regression: the columns `y_NAME` and `pred_NAME`. The score is their difference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.limits import Limits
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns, listing, loose
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices, roles
from otcp_dist.tasks.base import FitRows, Fitted, Stages
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.region_task import RegionTask, check_outputs, read_scores
from otcp_dist.tasks.regions.features import read_features, select_features, text_among
from otcp_dist.tasks.regions.limits import check_cases, limited, reject_beyond, suggestions


@dataclass(frozen=True)
class Regression(RegionTask):
    """One joint region for all of a row's outputs."""

    name = "regression"
    flags = ("target", "prediction")

    follows_predictions: bool = False
    """Whether the predictions are inputs of the frame, after any named features."""
    limits: Limits | None = None

    @classmethod
    def suits(cls, model: Model) -> bool:
        return not model.classes

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        names, truths = roles.required(table.columns, settings, "target")
        predictions = _computed(names) if model else _paired_predictions(table.columns, settings, names)
        check_outputs(names, table.name, "outputs", "target")
        columns = roles.with_computed(table.columns, predictions if model else ())
        features = select_features(columns, settings.adapt_columns)
        texts = text_among(table, features, skip=predictions)
        lowest, highest = settings.limits(names, truths)
        limits = None if set(lowest + highest) == {None} else Limits(lowest, highest)
        return Layout(cls(texts, settings.follows_predictions, limits), names, truths, predictions, features)

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        columns = table.columns
        predictions: Sequence[str | None]
        if model:
            predictions = _computed(layout.names)
            columns = roles.with_computed(columns, predictions)
        else:
            predictions = roles.find_again(columns, settings, "prediction", layout.names, layout.predictions)
            if None in predictions:
                raise roles.missing_prediction(layout, columns, "prediction", predictions.index(None))
        renamed = dict(zip(layout.predictions, predictions, strict=True))
        features = [renamed.get(name) or name for name in layout.features]
        return replace(
            layout,
            truths=self.find_truths(layout, table.columns, settings),
            predictions=tuple(predictions),
            features=tuple(columns.require(name, roles.CALIBRATED_WITH_IT) for name in features),
        )

    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        found = roles.find_again(columns, settings, "target", layout.names, layout.truths)
        if None in found and (any(found) or settings.target):
            raise columns.missing(
                roles.usual_name("target", layout.names, layout.truths, found.index(None)),
                "Add it, or name the columns with --target. A table has all the true values or none.",
            )
        return tuple(filter(None, found))

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[RegionCases, Bools]:
        if layout.model:
            answers = layout.model.answers(values, "prediction", len(layout.names), layout.names)
            matrices.add_predictions(values, layout, answers)
        columns = [str(name) for name in layout.predictions]
        prediction = matrices.stack(values, columns)
        if matrices.has_truth(values, layout):
            scores, known = read_scores(values, layout, prediction)
        else:
            matrices.require_finite(values, prediction, columns)
            scores, known = zeros_view(prediction.shape), np.zeros(len(prediction), bool)
        numbers, texts = read_features(values, layout.features, self.text_features)
        if self.follows_predictions:
            numbers = np.vstack([numbers.T, prediction.T]).T if numbers.shape[1] else prediction
        cases = RegionCases(group, scores, prediction, numbers, texts)
        if self.limits is not None and known.any():
            check_cases(values, layout.truths, self.limits, cases, known)
        return cases, known

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        numbers = values.numbers(column).astype(np.float64)
        matrices.reject(values, np.isinf(numbers), f"{column} is infinite")
        if self.limits is not None and column in layout.truths:
            place = layout.truths.index(column)
            lowest, highest = (corner[place] for corner in self.limits.corners)
            reject_beyond(values, column, self.limits, place, numbers < lowest, numbers > highest)
        return matrices.where_known(numbers, np.isfinite(numbers))

    def contents(self, cases: RegionCases) -> tuple[list[Array], list[Array]]:
        return list(cases.prediction.T), list(cases.scores.T)

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.reference == "simplex":
            raise InputError("--reference simplex is not for regression. Leave it out.")

    def on_simplex(self, settings: FitSettings) -> bool:
        return False

    def fit(
        self, fit_rows: FitRows[RegionCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[RegionCases]:
        fitted, cases = super().fit(fit_rows, layout, settings, stages), fit_rows.rows.cases
        region = cast(Region, fitted.predictor)
        if self.limits is None:
            return replace(fitted, notes=(*fitted.notes, *suggestions(region, cases)))
        return replace(fitted, predictor=limited(region, self.limits, cases))

    def with_inputs(self, region: Region, layout: Layout) -> Region:
        predicted = {
            name: layout.predictions.index(name) for name in layout.features if name in layout.predictions
        }
        return replace(
            super().with_inputs(region, layout),
            follows_prediction=self.follows_predictions,
            predicted_features=predicted,
        )


def _computed(names: Sequence[str]) -> tuple[str, ...]:
    """Name the columns that a model's answers go into."""
    return tuple(f"pred_{name}" for name in names)


def _paired_predictions(columns: Columns, settings: ColumnSettings, names: Sequence[str]) -> tuple[str, ...]:
    found = roles.chosen(columns, settings, "prediction")
    paired = roles.pair(names, found, settings.prediction, loose)
    for name, column in zip(names, paired, strict=True):
        if column is None:
            advice = (
                f"Add a prediction of {name}, name it with --prediction, or choose outputs with --target."
            )
            raise columns.missing(f"pred_{name}", advice)
    spare = [column for _, column in found if column not in paired]
    if spare and (settings.prediction or not settings.target):
        raise InputError(
            f"{columns.where} has no true values for {listing(spare)}. Add them, "
            "or choose outputs with --target."
        )
    return tuple(filter(None, paired))
