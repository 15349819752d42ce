"""Classification: the column `label`, and `p_CLASS` for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.conformal.label_sets import LabelAssessment, LabelCases, LabelSets
from otcp_dist.conformal.methods import labels as label_methods
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys, distinct_text
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns, class_key, listing, loose
from otcp_dist.tables.partition import MapTasks, Partition
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import MISSING_WORDS, Values
from otcp_dist.tasks import matrices, roles
from otcp_dist.tasks.base import SIZE, FitRows, Fitted, Stages, Task
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

MAX_CLASSES = 1_000
_ROUNDING = 1e-6
"""A probability may pass 0 or 1 by this much, as one in float32 does."""


@dataclass(frozen=True)
class Classification(Task[LabelCases]):
    """A set of labels for each row, which holds its one true class."""

    name = "classification"
    flags = ("label", "probability")
    methods = tuple(label_methods.METHODS)
    sizes_are_volumes = False
    errors_are_bounded = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return bool(model.classes)

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        _, (label,) = roles.required(table.columns, settings, "label")
        probabilities: tuple[str | None, ...]
        if model:
            classes, probabilities = model.classes, _computed(model.classes, model)
        else:
            classes, probabilities = roles.required(table.columns, settings, "probability")
            if len(classes) == 1:
                classes, probabilities = _two_classes(table, label, classes[0], probabilities[0], map_tasks)
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{table.name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
                "Merge rare classes."
            )
        if settings.adapt:
            raise InputError(
                "--adapt is not for label sets, which already follow the probabilities. Try --group."
            )
        by_label = loose(settings.group or "") in ("label", loose(label))
        return Layout(cls(), classes, (label,), probabilities, group_by_label=by_label)

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        columns = table.columns
        found = _computed(layout.names, model) if model else _find_probabilities(layout, columns, settings)
        return replace(layout, truths=self.find_truths(layout, columns, settings), predictions=found)

    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        if layout.truths and not settings.label:
            remembered = columns.find(layout.truths[0])
            if remembered:
                return (remembered,)
        return tuple(column for _, column in roles.chosen(columns, settings, "label"))

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[LabelCases, Bools]:
        if layout.model:
            answers = matrices.model_answers(values, layout, layout.model, classify=True)
            matrices.add_predictions(values, layout, _in_order(answers, layout.model.classes, layout.names))
        label: Ints = np.full(values.batch.rows, -1, dtype=np.int32)
        if matrices.has_truth(values, layout):
            label = values.labels(layout.truths[0], layout.names)
        if layout.group_by_label:
            group = Keys(layout.names, np.maximum(label, 0))
        return LabelCases(group, _probabilities(values, layout), label), label >= 0

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        labels = values.labels(column, layout.names)
        return pa.array(layout.names).take(matrices.where_known(labels, labels >= 0))

    def contents(self, cases: LabelCases) -> tuple[list[Array], list[Array]]:
        return list(cases.probabilities.T), [cases.label.astype(np.int64)]

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.reference == "ball":
            raise InputError("--reference ball is not for classification. Leave it out.")

    def fit(
        self, fit_rows: FitRows[LabelCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[LabelCases]:
        cases = fit_rows.rows.cases
        unscaled = Whitening.scaling(np.ones(len(layout.names)))
        problem = Problem.pose(abs(cases.errors), settings, unscaled, simplex=True)
        if settings.method in ("otcp", "auto"):
            more = (abs(rows.cases.errors) for rows in fit_rows.rest())
            problem = stages.stage("solve", solve, problem, more, stages.map)
        ordering = stages.stage(
            "merge", label_methods.fit_label_ordering, problem, cases.probabilities, cases.label
        )
        sets = LabelSets(
            names=layout.names,
            confidence=settings.confidence,
            groups=fit_rows.groups,
            ordering=ordering,
            by_label=layout.group_by_label,
            allow_empty=settings.allow_empty,
        )
        if isinstance(ordering, label_methods.Transported):
            temperature = ordering.ranks.transport.temperature
            return Fitted(sets, TransportFacts.of(problem, temperature, ordering.envelope.share))
        return Fitted(sets, TransportFacts.of(problem, None, None))

    def output_columns(
        self, rows: Rows[LabelCases], layout: Layout, assessment: LabelAssessment
    ) -> dict[str, pa.Array]:
        owners, labels = label_methods.pairs_of(assessment.sets)
        offsets = np.append(0, np.bincount(owners, minlength=len(rows)).cumsum()).astype(np.int32)
        columns = {"set": pa.ListArray.from_arrays(offsets, Keys(layout.names, labels).to_arrow())}
        if layout.has_truth:
            columns |= matrices.outcome_columns(rows.known, assessment)
        return columns

    def input_columns(self, cases: LabelCases, layout: Layout) -> dict[str, Array]:
        return matrices.by_name(layout.predictions, cases.probabilities)

    def signed_errors(self, cases: LabelCases) -> Floats:
        return cases.errors

    def breakdowns(self, layout: Layout, assessment: LabelAssessment) -> dict[str, Keys | Array]:
        classes = Keys(layout.names, assessment.cases.label)
        return {SIZE: assessment.size.astype(np.int64), layout.truths[0]: classes}

    def evaluation(self, member_coverage: float) -> dict[str, Any]:
        return {"member_coverage": member_coverage}


def _computed(classes: Sequence[str], model: Model) -> tuple[str, ...]:
    """Name the columns that a model's answers go into."""
    if not model.classes:
        raise InputError(
            f"--model {model.address} has no classes_. Give a fitted classifier with predict_proba."
        )
    if sorted(map(class_key, model.classes)) != sorted(map(class_key, classes)):
        raise InputError(
            f"--model has the classes {listing(model.classes)}, not {listing(classes)}. Recalibrate."
        )
    return tuple(f"p_{name}" for name in classes)


def _in_order(answers: Floats, own_classes: Sequence[str], classes: Sequence[str]) -> Floats:
    if own_classes == classes:
        return answers
    order = [class_key(name) for name in own_classes]
    return answers[:, [order.index(class_key(name)) for name in classes]]


def _find_probabilities(layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str | None, ...]:
    """Of two classes, one column is enough."""
    remembered, binary = layout.predictions, len(layout.names) == 2
    found = roles.find_again(columns, settings, "probability", layout.names, remembered, class_key)
    if binary and not any(found) and len(settings.probability) == 1:
        column = columns.require(settings.probability[0], "Check --probability.")
        positive = [class_key(name) == "1" for name in layout.names]
        if None in remembered:
            positive = [name is not None for name in remembered]
        found = [column if is_positive else None for is_positive in positive]
    if None in found and not (binary and any(found)):
        raise roles.missing_prediction(layout, columns, "probability", found.index(None))
    return tuple(found)


def _two_classes(
    table: Table, label: str, stem: str, column: str, map_tasks: MapTasks
) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
    found = sorted(set().union(*map_tasks(partial(_some_labels, label), table.partitions)))
    labels = {class_key(name): name for name in found}
    if labels.keys() <= {"0", "1"}:
        pair = ("false", "true") if {"false", "true"} & set(found) else ("0", "1")
        labels = dict(zip("01", pair, strict=True))
    # By convention, a lone probability beside labels 0 and 1 (or -1 and 1) is that of 1.
    key = (
        "1"
        if class_key(stem) not in labels and labels.keys() in ({"0", "1"}, {"-1", "1"})
        else class_key(stem)
    )
    others = [name for other, name in labels.items() if other != key]
    if len(others) != 1:
        raise InputError(
            f"{table.name} has one probability column, {column}, and the labels {listing(found)}. Give a "
            "column p_CLASS for each class, or with two classes for one of them."
        )
    names = tuple(sorted([others[0], labels.get(key, stem)]))
    return names, tuple(None if name == others[0] else column for name in names)


def _some_labels(label: str, partition: Partition) -> set[str]:
    """Return the partition's labels, or enough of them to show that there are more than two."""
    labels: set[str] = set()
    for batch in partition.batches([label], 1 << 17):
        if label in batch.columns and len(labels) < 10:
            texts = distinct_text(batch.columns[label])[0].drop_null()[:20].to_pylist()
            labels.update(text for text in texts if text.lower() not in MISSING_WORDS - {"none"})
    return labels


def _probabilities(values: Values, layout: Layout) -> Floats:
    columns = list(filter(None, layout.predictions))
    matrix = matrices.stack(values, columns)
    if not (matrix.min() >= 0 and matrix.max() <= 1):
        matrices.require_finite(values, matrix, columns)
        for name, column in zip(columns, matrix.T, strict=True):
            _require_probabilities(values, name, column)
        np.clip(matrix, 0, 1, out=matrix)
    if len(columns) < len(layout.names):
        return np.array([matrix[:, 0] if name else 1 - matrix[:, 0] for name in layout.predictions]).T
    totals = matrix.sum(axis=1)
    # Wide enough for probabilities that were rounded to two decimals, whose errors mostly cancel.
    tolerance = min(0.011 + 0.015 * np.sqrt(len(columns)), 0.005 * len(columns) + _ROUNDING, 0.2)
    values.reject(
        np.abs(totals - 1) > tolerance,
        lambda row: f"the probabilities ({listing(columns, 4)}) add up to {totals[row]:.4g}, not 1",
        "Give a column for every class, normalise them",
    )
    return matrix


def _require_probabilities(values: Values, name: str, column: Array) -> None:
    values.reject(
        (column < -_ROUNDING) | (column > 1 + _ROUNDING),
        lambda row: f"{name} is {column[row]:.6g}, not between 0 and 1",
        "Give probabilities, not logits or percentages",
    )
