"""What classification and tags share: probabilities or logits, from a table's columns or from a model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.conformal.base import CasesT
from otcp_dist.conformal.labels import checks
from otcp_dist.conformal.labels.inputs import without_prefix
from otcp_dist.conformal.labels.probabilities import pairs_of
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.spelling import class_key, class_places
from otcp_dist.tables.model import Model
from otcp_dist.tables.models.answers import Kind
from otcp_dist.tables.names import Columns, listing
from otcp_dist.tables.partition import MapTasks, Partition
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices, roles
from otcp_dist.tasks.base import Task
from otcp_dist.tasks.layout import Layout

MAX_CLASSES = 1_000
_LABEL_ROWS = 2**17
_TRIAL_ROWS = 256
"""A plain function is tried on this many rows, to see what it gives."""


@dataclass(frozen=True)
class ClassifierTask(Task[CasesT]):
    """A task whose rows have one column of true labels, and a probability or a logit for each class."""

    exclusive: ClassVar[bool]
    """Whether a row has exactly one class."""
    truth_column: ClassVar[str]
    """What the column of true labels is called, unless the first of `flags` says otherwise."""
    sizes_are_volumes = False
    errors_are_bounded = True

    logits: bool = False
    """Whether the layout's predictions are logits."""

    @classmethod
    def columns_present(cls, columns: Columns, settings: ColumnSettings) -> list[bool]:
        _, logits, probabilities = super().columns_present(columns, settings)
        return [bool(cls._truths(columns, settings)), logits or probabilities]

    @classmethod
    def _truths(cls, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        given = getattr(settings, cls.flags[0])
        found = (
            columns.require(given, f"Check --{cls.flags[0]}.") if given else columns.find(cls.truth_column)
        )
        return (found,) if found else ()

    @classmethod
    def suits(cls, model: Model) -> bool:
        # A plain function may be any task's, and the table's columns decide.
        return not model.classes or model.multilabel != cls.exclusive

    @classmethod
    @abstractmethod
    def distinct_labels(cls, values: Values, column: str) -> list[str]:
        """Return the labels that occur in a batch."""

    @classmethod
    def labels_in(cls, table: Table, column: str, map_tasks: MapTasks) -> list[str]:
        """Return a table's labels in order, or enough of them to show that they are too many."""
        return sorted(set().union(*map_tasks(partial(cls._labels_in_partition, column), table.partitions)))

    @classmethod
    def _labels_in_partition(cls, column: str, partition: Partition) -> set[str]:
        labels: set[str] = set()
        for batch in partition.batches([column], _LABEL_ROWS):
            if column in batch.columns and len(labels) <= MAX_CLASSES:
                values = Values(batch, partition.spelling, skip_invalid=False)
                labels.update(cls.distinct_labels(values, column)[: 2 * MAX_CLASSES])
        return labels

    @classmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        truths = cls._truths(table.columns, settings)
        if not truths:
            advice = f"Calibration needs it: add it, or name yours with --{cls.flags[0]}."
            raise table.columns.missing(cls.truth_column, advice)
        if settings.min or settings.max:
            raise InputError("--min and --max are for numbers, not labels. Leave them out.")
        if settings.adapt_columns:
            raise InputError(
                "--adapt is not for label sets, which already follow the probabilities. Try --group."
            )
        if model:
            task = cls(_model_gives_logits(table, settings, model, None))
            classes = task._classes_of(model, table, truths[0], settings, map_tasks)
            layout = Layout(task, classes, truths, task._computed_columns(classes))
        else:
            task = cls(_table_has_logits(table.columns, settings))
            if not roles.chosen(table.columns, settings, task.setting):
                advice = "Calibration needs p_* or logit_*: name yours with --probability or --logit."
                raise table.columns.missing("p_*", advice)
            classes, columns = roles.required(table.columns, settings, task.setting)
            layout = Layout(task, classes, truths, columns)
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{table.name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge rare ones."
            )
        return layout

    @property
    def setting(self) -> str:
        """The setting that names its predictions."""
        return "logit" if self.logits else "probability"

    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        layout = replace(layout, truths=self.find_truths(layout, table.columns, settings))
        if model:
            known = self.logits if layout.model_fingerprint or model.classes else None
            task = replace(self, logits=_model_gives_logits(table, settings, model, known))
            task._order_of(model, layout.names)
            return replace(layout, task=task, predictions=task._computed_columns(layout.names))
        task = self._as_in(layout, table.columns, settings)
        if task != self:
            layout = replace(layout, task=task, predictions=task._renamed(layout))
        return replace(layout, predictions=task._find_predictions(layout, table.columns, settings))

    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        if layout.truths and not getattr(settings, self.flags[0]):
            remembered = columns.find(layout.truths[0])
            if remembered:
                return (remembered,)
        return self._truths(columns, settings)

    def read_outputs(self, values: Values, layout: Layout) -> Floats:
        """Return a batch's checked (n, K) probabilities or logits."""
        columns = [name for name in layout.predictions if name]
        if layout.model:
            kind: Kind = "logit" if self.logits else "probability"
            answers = layout.model.answers(values, kind, len(layout.names), layout.names)
            outputs = answers[:, self._order_of(layout.model, layout.names)]
        else:
            outputs = matrices.stack(values, columns)
        blame = "from the model, " if layout.model else ""
        for fault in checks.faults(outputs, columns, logits=self.logits, exclusive=self.exclusive):
            values.reject(fault.rows, partial(_blamed, blame, fault), fault.advice)
        if self.logits and not layout.model and checks.are_probabilities(outputs, exclusive=self.exclusive):
            raise InputError(
                f"{values.batch.where(0)} onwards: {listing(columns, 3)} hold probabilities, not logits. "
                "Name them p_CLASS, or pass them as --probability."
            )
        outputs = checks.within_range(outputs, self.logits)
        if None in layout.predictions:
            return checks.for_both_classes(outputs, layout.predictions.index(columns[0]), self.logits)
        return outputs

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.reference == "ball":
            raise InputError(f"--reference ball is not for {self.name}. Leave it out.")

    def input_columns(self, cases: Any, layout: Layout) -> dict[str, Array]:
        return matrices.by_name(layout.predictions, cases.outputs)

    def _as_in(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> Self:
        """Go by the flags, then by what was calibrated on, then by what the table has instead."""
        if settings.logit or settings.probability:
            return replace(self, logits=_table_has_logits(columns, settings))
        other = replace(self, logits=not self.logits)
        own = roles.find_again(columns, settings, self.setting, layout.names, layout.predictions, class_key)
        if not any(own) and any(
            roles.find_again(columns, settings, other.setting, layout.names, (), class_key)
        ):
            return other
        return self

    def _renamed(self, layout: Layout) -> tuple[str | None, ...]:
        """Return the default names of a layout's predictions, which were of the other kind."""
        defaults = self._computed_columns(layout.names)
        return tuple(old and new for old, new in zip(layout.predictions, defaults, strict=True))

    def _find_predictions(
        self, layout: Layout, columns: Columns, settings: ColumnSettings
    ) -> tuple[str | None, ...]:
        """Of two exclusive classes, one column is enough."""
        remembered, given = layout.predictions, getattr(settings, self.setting)
        binary = self.exclusive and len(layout.names) == 2
        found = roles.find_again(columns, settings, self.setting, layout.names, remembered, class_key)
        if binary and not any(found) and len(given) == 1:
            column = columns.require(given[0], f"Check --{self.setting}.")
            positive = [class_key(name) == "1" for name in layout.names]
            if None in remembered:
                positive = [name is not None for name in remembered]
            found = [column if is_positive else None for is_positive in positive]
        # One of two logits says nothing without the other, unless it stood alone at calibration too.
        enough = binary and any(found) and (not self.logits or None in remembered or len(given) == 1)
        if None in found and not enough:
            raise roles.missing_prediction(layout, columns, self.setting, found.index(None))
        return tuple(found)

    def _computed_columns(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Name the columns that a model's answers go into."""
        prefix = "logit" if self.logits else "p"
        return tuple(f"{prefix}_{name}" for name in classes)

    def _order_of(self, model: Model, classes: Sequence[str]) -> list[int]:
        """Return where the model puts each class. One that does not name its classes has them in order."""
        if not model.classes or (model.multilabel and len(model.classes) == len(classes)):
            return list(range(len(classes)))
        order: list[int] = class_places(classes, model.classes).tolist()
        if sorted(order) != list(range(len(model.classes))):
            raise InputError(
                f"--model has the classes {listing(model.classes)}, not {listing(classes)}. Recalibrate."
            )
        return order

    def _classes_of(
        self, model: Model, table: Table, truth: str, settings: ColumnSettings, map_tasks: MapTasks
    ) -> tuple[str, ...]:
        """Name a model's columns. If it does not, they are numbered, or stand for the sorted labels."""
        if model.classes and not model.multilabel:
            return model.classes
        width = len(model.classes) or _trial_answers(table, model).shape[1]
        if self.exclusive:
            width = max(width, 2)
        listed = [name for name in getattr(settings, self.setting) if "*" not in name]
        if len(listed) == width:
            return tuple(map(without_prefix, listed))
        labels = self.labels_in(table, truth, map_tasks)
        numbers = tuple(map(str, range(width)))
        if (class_places(labels, numbers) >= 0).all():
            return numbers
        if len(labels) != width:
            raise InputError(
                f"--model gives {width} values for each row and does not name them, but {truth} has the "
                f"labels {listing(labels)}. List the classes in its order: --{self.setting} "
                f"{','.join(self._computed_columns(['A', 'B']))},... For a regression, pass --target."
            )
        if all(label.removeprefix("-").isdecimal() for label in labels):
            return tuple(sorted(labels, key=int))
        return tuple(labels)


def set_column(sets: Bools, names: tuple[str, ...]) -> pa.Array:
    """Return an (n, K) mask as a column with a list of names in each row."""
    owners, places = pairs_of(sets)
    offsets = np.append(0, np.bincount(owners, minlength=len(sets)).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, Keys(names, places).to_arrow())


def _blamed(blame: str, fault: checks.Fault, row: int) -> str:
    return blame + fault.problem(row)


def _table_has_logits(columns: Columns, settings: ColumnSettings) -> bool:
    if settings.logit and settings.probability:
        raise InputError("--logit and --probability both name the classifier's outputs. Give one of them.")
    if settings.logit or settings.probability:
        return bool(settings.logit)
    logits, probabilities = (
        {class_key(name) for name, _ in roles.chosen(columns, settings, field)}
        for field in ("logit", "probability")
    )
    # Where both are there for the same classes, either gives valid sets.
    if logits and probabilities and logits != probabilities:
        raise InputError(
            f"{columns.where} has probabilities and logits, for different classes. Choose with "
            "--probability 'p_*' or --logit 'logit_*'."
        )
    return bool(logits) and not probabilities


def _model_gives_logits(table: Table, settings: ColumnSettings, model: Model, before: bool | None) -> bool:
    """Go by the flags, the model's methods, what was calibrated on, or else a function's first answers."""
    if not (model.has_probabilities or model.has_logits):
        raise InputError(
            f"--model {model.address} has no predict_proba or decision_function. Give a fitted classifier."
        )
    if settings.logit or settings.probability:
        return _table_has_logits(table.columns, settings)
    if model.has_probabilities != model.has_logits:
        return model.has_logits
    if before is not None:
        return before
    if model.classes:
        return False
    answers = _trial_answers(table, model)
    return bool(answers.min() < 0 or answers.max() > 1 + checks.ROUNDING)


def _trial_answers(table: Table, model: Model) -> Floats:
    for partition in table.partitions:
        for batch in partition.batches(list(model.features), _TRIAL_ROWS):
            kind: Kind = "logit" if model.has_logits else "probability"
            return model.answers(Values(batch, partition.spelling, skip_invalid=True), kind, None)
    raise InputError(f"{table.name} has no rows.")
