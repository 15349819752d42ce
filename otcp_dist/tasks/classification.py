"""Classification: the column `label`, and `p_CLASS` or `logit_CLASS` for each class."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.label_sets import LabelAssessment, LabelCases, LabelSets
from otcp_dist.conformal.labels import pools
from otcp_dist.conformal.labels.fitting import PLAIN_ORDERINGS, fit_ordering
from otcp_dist.conformal.labels.transported import Transported
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys, distinct_text
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.spelling import MISSING_WORDS, class_key, loose
from otcp_dist.tables.arrow import is_list
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import listing
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.base import SIZE, FitRows, Fitted, Stages
from otcp_dist.tasks.classifier import ClassifierTask, set_column
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Classification(ClassifierTask[LabelCases]):
    """A set of labels for each row, which holds its one true class."""

    name = "classification"
    flags = ("label", "logit", "probability")
    methods = (*PLAIN_ORDERINGS, "otcp")
    exclusive = True
    truth_column = "label"

    by_label: bool = field(default=False, compare=False)
    """Whether each class is split by itself. It repeats the layout's `group_by_label`, and is not stored."""

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        layout = super().resolve(table, settings, model, map_tasks)
        (label,) = layout.truths
        if len(layout.names) == 1:
            found = cls.labels_in(table, label, map_tasks)
            names, columns = _two_classes(table.name, found, layout.names[0], str(layout.predictions[0]))
            layout = replace(layout, names=names, predictions=columns)
        by_label = loose(settings.group or "") in ("label", loose(label))
        return _split_by(replace(layout, group_by_label=by_label))

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        return _split_by(super().bind(layout, table, settings, model))

    @classmethod
    def distinct_labels(cls, values: Values, column: str) -> list[str]:
        texts = distinct_text(values.column(column))[0].drop_null().to_pylist()
        return [text for text in texts if text.lower() not in MISSING_WORDS - {"none"}]

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[LabelCases, Bools]:
        label: Ints = np.full(values.batch.rows, -1, dtype=np.int32)
        if matrices.has_truth(values, layout):
            label = _read_labels(values, layout.truths[0], layout.names)
        if layout.group_by_label:
            group = Keys(layout.names, np.maximum(label, 0))
        return LabelCases(group, self.read_outputs(values, layout), label, self.logits), label >= 0

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        labels = _read_labels(values, column, layout.names)
        return pa.array(layout.names).take(matrices.where_known(labels, labels >= 0))

    def contents(self, cases: LabelCases) -> tuple[list[Array], list[Array]]:
        return list(cases.outputs.T), [cases.label.astype(np.int64)]

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.guarantee != "all":
            raise InputError("--guarantee recall is for rows with several labels, in a list column (--tags).")

    def fits_nothing(self, settings: FitSettings) -> bool:
        return settings.method in PLAIN_ORDERINGS and not self.by_label

    def fit_rows_allowed(self, counts: Ints, settings: FitSettings) -> Ints:
        if not self.by_label:
            return super().fit_rows_allowed(counts, settings)
        if settings.method in PLAIN_ORDERINGS:
            wanted = 0
        elif settings.fit_rows == "all":
            wanted = int(counts.sum())
        else:
            wanted = settings.fit_rows or pools.FIT_ROWS
        return pools.fit_rows_by_class(counts, settings.confidence, wanted)

    def fit(
        self, fit_rows: FitRows[LabelCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[LabelCases]:
        cases = fit_rows.rows.cases
        rest = ((rows.cases.predicted, rows.cases.label) for rows in fit_rows.rest())
        ordering, transport = stages.stage(
            "solve",
            fit_ordering,
            cases.predicted,
            cases.label,
            rest,
            settings,
            layout.group_by_label,
            stages.map,
        )
        lone_class = None
        if None in layout.predictions:
            lone_class = 1 - layout.predictions.index(None)
        sets = LabelSets(
            names=layout.names,
            confidence=settings.confidence,
            groups=fit_rows.groups,
            ordering=ordering,
            by_label=layout.group_by_label,
            allow_empty=settings.allow_empty,
            logits=self.logits,
            lone_class=lone_class,
        )
        if not layout.group_by_label:
            return Fitted(sets, transport)
        sets = sets.with_pools(fit_rows.threshold_rows, fit_rows.held.cases)
        return Fitted(sets, transport, _notes_on_pools(sets))

    def describe(self, predictor: LabelSets) -> dict[str, Any]:
        ordering = predictor.ordering
        if not isinstance(ordering, Transported) or ordering.recalibration is None:
            return {}
        if ordering.recalibration.scaling is None:
            return {"recalibration": "temperature"}
        return {"recalibration": "temperature and matrix"}

    def output_columns(
        self, rows: Rows[LabelCases], layout: Layout, assessment: LabelAssessment
    ) -> dict[str, pa.Array]:
        columns = {"set": set_column(assessment.sets, layout.names)}
        if layout.has_truth:
            columns |= matrices.outcome_columns(rows.known, assessment)
        return columns

    def signed_errors(self, cases: LabelCases) -> Floats:
        return cases.predicted.errors(cases.label)

    def breakdowns(self, layout: Layout, assessment: LabelAssessment) -> dict[str, Keys | Array]:
        classes = Keys(layout.names, assessment.cases.label)
        return {SIZE: assessment.size.astype(np.int64), layout.truths[0]: classes}

    def evaluation(self, member_coverage: float) -> dict[str, Any]:
        return {"member_coverage": member_coverage}

    def comparison(
        self, layout: Layout, by: list[dict[str, Any]], assessment: LabelAssessment
    ) -> dict[str, Any]:
        """The worst classes are the tenth of them, and at least one, that are covered least."""
        coverages = sorted(line["coverage"] for line in by if line["column"] == layout.truths[0])
        worst = coverages[: max(len(coverages) // 10, 1)]
        return {
            "single_label_share": float(np.mean(assessment.size == 1)),
            "worst_classes": float(np.mean(worst)) if worst else None,
        }


def _split_by(layout: Layout) -> Layout:
    """Tell a layout's task whether each class is a group."""
    return replace(layout, task=replace(cast(Classification, layout.task), by_label=layout.group_by_label))


def _read_labels(values: Values, column: str, classes: tuple[str, ...]) -> Ints:
    kind = values.column(column).type
    if pa.types.is_fixed_size_list(kind) and kind.list_size == 1:  # A matrix of one column.
        values.batch.columns[column] = pc.list_element(values.column(column), 0)
    elif is_list(kind):
        raise InputError(
            f"{values.batch.piece.name}: {column} holds lists. For several labels a row, name it "
            "labels, or pass --tags."
        )
    return values.labels(column, classes)


def _notes_on_pools(sets: LabelSets) -> tuple[str, ...]:
    own = len(set(sets.names) & set(sets.groups.names))
    if own == len(sets.names):
        return ()
    return (
        f"{own:,} classes have their own threshold. The other {len(sets.names) - own:,} are pooled with "
        "classes whose scores are alike, and each pool is covered as a whole.",
    )


def _two_classes(
    where: str, found: list[str], stem: str, column: str
) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
    """Return the classes and their columns, given the labels and the one column that there is."""
    labels = {class_key(name): name for name in found}
    if labels.keys() <= {"0", "1"}:
        pair = ("false", "true") if {"false", "true"} & set(found) else ("0", "1")
        labels = dict(zip("01", pair, strict=True))
    # By convention, a lone probability beside labels 0 and 1 (or -1 and 1) is that of 1.
    key = class_key(stem)
    if key not in labels and labels.keys() in ({"0", "1"}, {"-1", "1"}):
        key = "1"
    others = [name for other, name in labels.items() if other != key]
    if len(others) != 1:
        raise InputError(
            f"{where} has one column of the classifier's, {column}, and the labels {listing(found)}. Give a "
            "column p_CLASS or logit_CLASS for each class, or with two classes for one of them."
        )
    names = tuple(sorted([others[0], labels.get(key, stem)]))
    return names, tuple(None if name == others[0] else column for name in names)
