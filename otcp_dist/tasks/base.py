"""What a task must say of itself, so that no job needs to know which task it runs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar

import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.base import CasesT, Predictor
from otcp_dist.conformal.fit.solving import TransportFacts
from otcp_dist.conformal.thresholds.groups import Groups, fit_rows_allowed
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables import times
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import Values
from otcp_dist.tasks import roles
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import Plan, Workers
from otcp_dist.tasks.reading import read_rows
from otcp_dist.tasks.rows import Rows
from otcp_dist.tasks.scored import row_by_row

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

SIZE = "(size)"
"""What `evaluate` calls the size of a row's region or set, when it breaks coverage down by that."""


class Stages(Protocol):
    """Runs the stages of a fit, and fans their work out."""

    def stage(
        self,
        name: str,
        function: Callable[Arguments, Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value: ...

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]: ...


@dataclass(frozen=True)
class FitRows(Generic[CasesT]):
    """All that a fit may see. No threshold row is in it."""

    rows: Rows[CasesT]
    """Enough to fit a shape on. They are in random order, but with each block's rows together."""
    held: Rows[CasesT]
    """All that are held in memory, in random order. With groups they may be many more than `rows`."""
    rest: Callable[[], Iterator[Rows[CasesT]]]
    """Yields the fit rows beyond `rows`, at one pass over the table for each batch."""
    groups: Groups
    """The groups that have enough rows for a threshold of their own."""
    threshold_rows: Counter[str]
    """How many threshold rows each group has, thin ones too. It says nothing of their values."""


@dataclass(frozen=True)
class Fitted(Generic[CasesT]):
    """A predictor that lacks only its thresholds, with what its version records of the fit."""

    predictor: Predictor[CasesT]
    transport: TransportFacts | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Task(ABC, Generic[CasesT]):
    """A kind of prediction problem. It is stored with a version, fields and all."""

    name: ClassVar[str]
    flags: ClassVar[tuple[str, ...]]
    """The settings that name its columns, the true values first. To pass one is to choose the task."""
    methods: ClassVar[tuple[str, ...]]
    """The values of `--method` that it has, but for `auto`."""
    sizes_are_volumes: ClassVar[bool]
    """Otherwise they are counts, which have no units and cannot grow without bound."""
    errors_are_bounded: ClassVar[bool]
    """Whether `signed_errors` lie between -1 and 1."""
    calibrator: ClassVar[str] = "otcp_dist.jobs.calibrate.by_rows"
    """The module whose `build`, `fit` and `renew` split its rows and run its passes."""
    cases_are: ClassVar[str] = "rows"
    """What results call its cases."""

    # Finding its columns

    @classmethod
    def columns_present(cls, columns: Columns, settings: ColumnSettings) -> list[bool]:
        """Say, of each part that the task needs, whether the table has it under its default name."""
        return [bool(roles.chosen(columns, settings, flag)) for flag in cls.flags]

    @classmethod
    def suits(cls, model: Model) -> bool:
        """Whether this is the task of a `--model`, when no flag says which."""
        return False

    @classmethod
    @abstractmethod
    def resolve(
        cls, table: Table, settings: CalibrationColumns, model: Model | None, map_tasks: MapTasks
    ) -> Layout:
        """Return the layout of a calibration table, with the task's own columns filled in."""

    @abstractmethod
    def bind(self, layout: Layout, table: Table, settings: ColumnSettings, model: Model | None) -> Layout:
        """Return a stored layout with the task's own columns as another table spells them."""

    @abstractmethod
    def find_truths(self, layout: Layout, columns: Columns, settings: ColumnSettings) -> tuple[str, ...]:
        """Find the true values in another table: all of them, or none."""

    # Reading rows

    def plan(self, table: Table, layout: Layout, workers: Workers) -> Plan:
        """Divide a table into parts that each hold whole cases."""
        return Plan(table, layout, table.partitions)

    def batches(self, part: Any, layout: Layout) -> Iterator[Rows[CasesT]]:
        """Stream one of the plan's parts."""
        return read_rows(part, layout)

    def batches_to_score(self, part: Any, layout: Layout) -> Iterator[Rows[CasesT]]:
        """Like `batches`, with whatever only `scored_columns` needs."""
        return self.batches(part, layout)

    def numbers_in_a_case(self, layout: Layout) -> int:
        """About how many floats a case takes in memory, for jobs that hold many."""
        return len(layout.names) + len(layout.features)

    def read_times(self, values: Values, column: str) -> Ints:
        return times.read_times(values, column)

    def label_keys(self, layout: Layout) -> tuple[str, ...]:
        """The columns by which late true values find their rows. With none, the id does."""
        return ()

    def columns_read(self, layout: Layout) -> tuple[str | None, ...]:
        """The columns that `read` uses."""
        inputs = layout.model.features if layout.model else layout.predictions
        return (*layout.truths, *inputs, *layout.features)

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[CasesT, Bools]:
        """Check a batch. Return its cases, and which of them have all their true values."""
        raise NotImplementedError("A task has either this, or its own `batches`.")

    @abstractmethod
    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        """Check one column of true values that have come without their predictions. A gap is null."""

    def with_step_values(self, rows: Rows[CasesT], values: Floats) -> Rows[CasesT]:
        """Return the rows with these (n, steps) true values. Only a task whose cases have steps is asked."""
        raise NotImplementedError

    @abstractmethod
    def contents(self, cases: CasesT) -> tuple[list[Array], list[Array]]:
        """Return 64-bit columns that tell rows apart: what was predicted, and the true values."""

    # Fitting

    def check(self, settings: FitSettings) -> None:
        """Refuse settings that do not suit the task, before any row is read."""
        allowed = (*self.methods, "auto")
        if settings.method not in allowed:
            raise InputError(
                f"--method {settings.method} is not for {self.name}. Choose from {', '.join(allowed)}."
            )

    def fits_nothing(self, settings: FitSettings) -> bool:
        """Whether every row can be a threshold row. `fit` then gets no rows."""
        return False

    def fit_rows_allowed(self, counts: Ints, settings: FitSettings) -> Ints:
        """Return the most fit rows to take from groups of these sizes, unless blocks decide that."""
        if isinstance(settings.fit_rows, int):
            return fit_rows_allowed(counts, settings.confidence, share=1.0)
        return fit_rows_allowed(counts, settings.confidence)

    def fit(
        self, fit_rows: FitRows[CasesT], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[CasesT]:
        raise NotImplementedError("A task has either this, or its own `calibrator`.")

    # Reporting. A `predictor` or an `assessment` is always of the task's own kind.

    def describe(self, predictor: Any) -> dict[str, Any]:
        """Return what `calibrate` reports of a predictor, beyond the facts that every version has."""
        return {}

    def scored_columns(self, rows: Rows[CasesT], layout: Layout, assessment: Any) -> dict[str, pa.Array]:
        """Return what `score` writes, but for the version and its level."""
        return row_by_row(rows, layout, assessment)

    def sums(self, assessment: Any) -> dict[str, Array]:
        """Return further sums over some rows, pending or not, for `figures`."""
        return {}

    def figures(self, sums: dict[str, Array]) -> dict[str, Any]:
        """Return what `score` and `evaluate` report of those sums."""
        return {}

    def summed_breakdowns(self, sums: dict[str, Array]) -> dict[str, dict[str, Coverage]]:
        """Return the breakdowns in those sums that are not of whole cases, such as by step."""
        return {}

    def output_columns(self, rows: Rows[CasesT], layout: Layout, assessment: Any) -> dict[str, pa.Array]:
        """Return the columns that `score` writes, beyond those that every task has."""
        raise NotImplementedError("A task has either this, or its own `scored_columns`.")

    @abstractmethod
    def input_columns(self, cases: CasesT, layout: Layout) -> dict[str, Array]:
        """Return the predictions and features, under their columns' names."""

    @abstractmethod
    def signed_errors(self, cases: CasesT) -> Floats:
        """Return an (n, d) error for each of the layout's names, as far as no predictor is needed."""

    def diagnosed_errors(self, assessment: Any) -> Floats:
        """Return the (n, d) errors that the drift diagnosis follows."""
        return self.signed_errors(assessment.cases)

    def true_values(self, cases: CasesT) -> Floats | None:
        """Return the (n, d) true values, if they are numbers."""
        return None

    @abstractmethod
    def breakdowns(self, layout: Layout, assessment: Any) -> dict[str, Keys | Array]:
        """Return the keys or numbers that `evaluate` always breaks coverage down by."""

    def evaluation(self, member_coverage: float) -> dict[str, Any]:
        """Return what `evaluate` reports of this task alone."""
        return {}

    def comparison(self, layout: Layout, by: list[dict[str, Any]], assessment: Any) -> dict[str, Any]:
        """Return what `compare` reports of this task alone, from `evaluate`'s lines and a sample of rows."""
        return {}
