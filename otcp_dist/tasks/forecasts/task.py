"""Forecasts: the columns `unique_id`, `ds`, `cutoff`, `y` and a prediction. A case is a path."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal.bands import components
from otcp_dist.conformal.bands.assessment import BandAssessment
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.settings.base import flag
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.regression import OFF
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices, roles
from otcp_dist.tasks.base import Task
from otcp_dist.tasks.forecasts import columns as finding
from otcp_dist.tasks.forecasts.assembly import assemble
from otcp_dist.tasks.forecasts.figures import by_step, figures_of, sums_of
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.output import long_columns
from otcp_dist.tasks.forecasts.parts import Division, Regrouped, Span, divide
from otcp_dist.tasks.forecasts.spacing import Spacing
from otcp_dist.tasks.forecasts.steps import read_step_times, read_true_values
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import Plan, Workers
from otcp_dist.tasks.rows import Rows

_SHARE_AT_THE_HORIZON = 0.1
"""The horizon is the most steps that this share of the paths have, so that a few long ones cannot set it."""
_NOT_FOR_FORECASTS = {
    "group": "Each series has its own scale already",
    "block": "Paths are split by cutoff or by series",
    "model": "The forecasts come in the table",
}


@dataclass(frozen=True)
class Forecasts(Task[Paths]):
    """Bands around each series' forecasts. The layout's `names` are those of the errors' components."""

    form: LongForm

    name = "forecast"
    flags = ("target", "series", "cutoff", "prediction")
    methods = ("otcp",)
    sizes_are_volumes = True
    errors_are_bounded = False
    calibrator = "otcp_dist.jobs.calibrate.by_paths"
    cases_are = "paths"

    # Finding its columns

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        _refuse_other_flags(settings)
        columns = table.columns
        series = tuple(column for _, column in columns.select(settings.series, "--series"))
        time, cutoff = finding.find_time(columns, settings), finding.find_cutoff(columns, settings)
        truth = finding.one(columns, settings.target or ["y"], "--target")
        features = tuple(column for _, column in columns.select(settings.adapt_columns, "--adapt"))
        if len(features) > finding.MAX_FEATURES:
            raise InputError(
                f"--adapt names {len(features):,} columns; with --series the limit is "
                f"{finding.MAX_FEATURES}. Name those that say most about the error."
            )
        taken = {*series, time, cutoff, truth, *features, settings.id, settings.model_version}
        prediction = finding.find_prediction(table, settings, taken)
        if len({*series, time, truth, prediction, cutoff}) < len(series) + 4:
            raise InputError(
                "--series, --time, --cutoff, --target and --prediction must name different columns."
            )
        optional = not features and OFF not in settings.adapt
        if optional:
            features = finding.own_interval(columns, prediction, getattr(settings, "confidence", 0.9))
        (lowest,), (highest,) = settings.limits([truth])
        form = LongForm(series, cutoff, lowest, highest, features_are_optional=optional)
        features = tuple(name for name in features if name != prediction)
        return Layout(cls(form), components.NAMES, (truth,), (prediction,), features, time=time)

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        _refuse_other_flags(settings)
        columns = table.columns

        def remembered(name: str, advice: str = roles.CALIBRATED_WITH_IT) -> str:
            return finding.find_carried(columns, name) or columns.require(name, advice)

        series = tuple(column for _, column in columns.select(settings.series, "--series"))
        series = series or tuple(remembered(name, "Add it, or pass --series.") for name in self.form.series)
        if settings.prediction:
            prediction = finding.one(columns, settings.prediction, "--prediction")
        else:
            prediction = remembered(str(layout.predictions[0]), "Add it, or pass --prediction.")
        cutoff = finding.find_cutoff(columns, settings, self.form.cutoff)
        return replace(
            layout,
            task=Forecasts(replace(self.form, series=series, cutoff=cutoff, longer_paths=0)),
            truths=self.find_truths(layout, columns, settings),
            predictions=(prediction,),
            features=layout.features
            if self.form.features_are_optional
            else tuple(map(remembered, layout.features)),
            time=finding.find_time(columns, settings, layout.time or "ds"),
        )

    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        if settings.target:
            return (finding.one(columns, settings.target, "--target"),)
        found = [columns.find(name) for name in (*layout.truths, "y")]
        return tuple(filter(None, found))[:1]

    def label_keys(self, layout: Layout) -> tuple[str, ...]:
        return (*self.form.series, str(layout.time))

    # Reading paths

    def plan(self, table: Table, layout: Layout, workers: Workers) -> Plan:
        division = divide(table, layout, self.form, workers)
        if not self.form.horizon:
            form = _measured(self.form, division)
            layout = replace(layout, task=Forecasts(form), names=components.NAMES[: form.horizon])
        return Plan(table, layout, division.parts, division.in_order)

    def batches(self, part: Span | Regrouped, layout: Layout) -> Iterator[Rows[Paths]]:
        return (each.rows() for each in assemble(part.steps(layout, self.form), layout, self.form, part.name))

    def batches_to_score(self, part: Span | Regrouped, layout: Layout) -> Iterator[Rows[Paths]]:
        for each in assemble(part.steps(layout, self.form), layout, self.form, part.name):
            yield each.rows(with_table_rows=True)

    def numbers_in_a_case(self, layout: Layout) -> int:
        return self.form.horizon * (3 + len(layout.features))

    def read_times(self, values: Values, column: str) -> Ints:
        return read_step_times(values, column)

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        truth = read_true_values(values, column, self.form)
        return matrices.where_known(truth, np.isfinite(truth))

    def with_step_values(self, rows: Rows[Paths], values: Floats) -> Rows[Paths]:
        paths = replace(rows.cases, truth=np.where(rows.cases.within, values, np.nan))
        return replace(rows, cases=paths, known=paths.is_whole)

    def contents(self, cases: Paths) -> tuple[list[Array], list[Array]]:
        """A path is known by its series and its first step. Infinity has one spelling, and NaN has many."""
        truths = np.where(np.isnan(cases.truth), np.inf, cases.truth)
        return [cases.series, cases.time[:, 0].copy()], [*cases.prediction.T.copy(), *truths.T.copy()]

    # Reporting

    def describe(self, predictor: BandPredictor) -> dict[str, Any]:
        return {"horizon": predictor.horizon, "series": len(predictor.shape.history.series)}

    def scored_columns(self, rows: Rows[Paths], layout: Layout, assessment: Any) -> dict[str, pa.Array]:
        return long_columns(rows, layout, self.form, assessment)

    def input_columns(self, cases: Paths, layout: Layout) -> dict[str, Array]:
        """Return each path's first values."""
        firsts = [cases.prediction[:, 0], *cases.features[:, :, 0].T]
        return dict(zip([str(layout.predictions[0]), *layout.features], firsts, strict=False))

    def signed_errors(self, cases: Paths) -> Floats:
        return components.project(np.nan_to_num(cases.error), components.cosines(cases.horizon))

    def diagnosed_errors(self, assessment: BandAssessment) -> Floats:
        """Series differ in scale by thousands, so only errors over their scales can be compared."""
        return assessment.components

    def true_values(self, cases: Paths) -> Floats:
        return components.project(np.nan_to_num(cases.truth), components.cosines(cases.horizon))

    def breakdowns(self, layout: Layout, assessment: BandAssessment) -> dict[str, Keys | Array]:
        return {"/".join(self.form.series): Keys.of(assessment.cases.series_names)}

    def sums(self, assessment: BandAssessment) -> dict[str, Array]:
        return sums_of(assessment)

    def figures(self, sums: dict[str, Array]) -> dict[str, Any]:
        return figures_of(sums)

    def summed_breakdowns(self, sums: dict[str, Array]) -> dict[str, dict[str, Coverage]]:
        return {"step": by_step(sums)}


def _refuse_other_flags(settings: ColumnSettings) -> None:
    for name, reason in _NOT_FOR_FORECASTS.items():
        if getattr(settings, name, None):
            raise InputError(f"{flag(name)} is not for forecasts. {reason}, so leave it out.")


def _measured(form: LongForm, division: Division) -> LongForm:
    at_least = division.lengths[::-1].cumsum()[::-1]
    horizon = int(np.flatnonzero(at_least >= _SHARE_AT_THE_HORIZON * at_least[0])[-1])
    longer = int(division.lengths[horizon + 1 :].sum())
    return replace(form, horizon=horizon, spacing=Spacing.of(division.times), longer_paths=longer)
