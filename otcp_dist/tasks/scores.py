"""Ready scores: the columns `s_NAME` are several notions of error, which are calibrated jointly."""

from dataclasses import dataclass, replace

import pyarrow as pa

from otcp_dist.arrays import Array, Bools
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.region_cases import RegionCases
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import roles
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.region_task import RegionTask, check_outputs, read_scores
from otcp_dist.tasks.regions.features import read_features, select_features, text_among


@dataclass(frozen=True)
class Scores(RegionTask):
    """A region of scores that the user has worked out. There are no predictions."""

    name = "scores"
    flags = ("score",)

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        names, columns = roles.required(table.columns, settings, "score")
        _refuse_model(model)
        check_outputs(names, table.name, "scores", "score")
        if settings.min or settings.max:
            raise InputError(
                "--min and --max limit true values, and ready scores have none. Give the predictions too."
            )
        features = select_features(table.columns, settings.adapt_columns)
        return Layout(cls(text_among(table, features)), names, columns, features=features)

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        _refuse_model(model)
        return replace(
            layout,
            truths=self.find_truths(layout, table.columns, settings),
            features=tuple(table.columns.require(name, roles.CALIBRATED_WITH_IT) for name in layout.features),
        )

    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        found = roles.find_again(columns, settings, "score", layout.names, layout.truths)
        if None in found:
            name = roles.usual_name("score", layout.names, layout.truths, found.index(None))
            raise columns.missing(name, "Add it, or name the columns with --score.")
        return tuple(filter(None, found))

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[RegionCases, Bools]:
        prediction = zeros_view((values.batch.rows, len(layout.names)))
        scores, known = read_scores(values, layout, prediction)
        return RegionCases(
            group, scores, prediction, *read_features(values, layout.features, self.text_features)
        ), known

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        raise InputError(
            f"{values.batch.piece.name} has no true values for predictions, since ready scores have none. "
            "Monitor the scores themselves."
        )

    def contents(self, cases: RegionCases) -> tuple[list[Array], list[Array]]:
        return [], list(cases.scores.T)

    def on_simplex(self, settings: FitSettings) -> bool:
        return settings.reference != "ball"


def _refuse_model(model: Model | None) -> None:
    if model:
        raise InputError(
            "Ready scores need no model. Leave out --model, or name the true values with --target."
        )
