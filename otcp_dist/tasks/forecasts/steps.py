"""The rows of a long table, checked one by one, before they are put together as paths."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.columnar import Columnar
from otcp_dist.tables import times
from otcp_dist.tables.arrow import decoded, is_text
from otcp_dist.tables.partition import Partition
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.series import series_hashes
from otcp_dist.tasks.forecasts.spacing import DAY
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.reading import BATCH_ROWS

_STEP_NUMBERS = (-700_000, 2_900_000)
"""As days since 1970, these lie within the years 1 to 9999. No time in seconds since 1970 is so small."""
_ODD = np.uint64(0x9E3779B97F4A7C15)
"""Spreads cutoffs, which are round numbers, over all 64 bits."""
_CARRIED, _FEATURE = "column:", "feature:"


@dataclass(frozen=True, eq=False)
class Steps(Columnar):
    position: Ints
    file: Ints
    """The position of the first row of each row's file."""
    series: Ints
    """A hash of the series' name."""
    cutoff: Ints
    """Zero if the table has no cutoffs."""
    time: Ints
    prediction: Floats
    truth: Floats
    invalid: Bools
    features: dict[str, Floats]
    columns: dict[str, pa.Array]
    """The keys and times, and whatever else the output carries along, as the table has them."""

    def __len__(self) -> int:
        return len(self.position)

    @property
    def path(self) -> Ints:
        """A hash of each row's series and cutoff."""
        mixed = self.cutoff.view(np.uint64) * _ODD
        hashes: Ints = self.series ^ mixed ^ (mixed >> np.uint64(32))
        return hashes

    @property
    def continues(self) -> Bools:
        """For each row after the first, whether it is of the same path as the one before."""
        same: Bools = (self.series[1:] == self.series[:-1]) & (self.cutoff[1:] == self.cutoff[:-1])
        return same

    def are_numbered(self, layout: Layout) -> bool:
        """Whether the table gives the numbers of steps, and not their dates."""
        return bool(pa.types.is_integer(self.columns[str(layout.time)].type))

    def cut(self, start: int, stop: int) -> Self:
        """Return a run of the rows, without a copy."""

        def run(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: each[start:stop] for name, each in column.items()}
            return column[start:stop]

        return replace(self, **{name: run(column) for name, column in vars(self).items()})

    def to_arrow(self) -> pa.RecordBatch:
        arrays = {name: each for name, each in vars(self).items() if not isinstance(each, dict)}
        arrays |= {_FEATURE + name: each for name, each in self.features.items()}
        return pa.record_batch(arrays | {_CARRIED + name: each for name, each in self.columns.items()})

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> Self:
        def named(prefix: str) -> dict[str, pa.Array]:
            return {
                name.removeprefix(prefix): batch[name]
                for name in batch.schema.names
                if name.startswith(prefix)
            }

        own = [each.name for each in fields(cls) if each.name in batch.schema.names]
        return cls(
            **{name: batch[name].to_numpy(zero_copy_only=False) for name in own},
            features={name: each.to_numpy() for name, each in named(_FEATURE).items()},
            columns=named(_CARRIED),
        )


def keys_only(layout: Layout) -> Layout:
    """Return the layout that reads only what says which path and step a row is."""
    return replace(layout, truths=(), predictions=(), features=(), id=None, model_version=None, extra=())


def read_steps(
    partition: Partition, layout: Layout, form: LongForm, size: int = BATCH_ROWS
) -> Iterator[Steps]:
    carried = (*form.series, layout.id, layout.model_version, *layout.extra)
    as_written = [name for name in (*carried, layout.time, form.cutoff) if name]
    numbers = [name for name in (*layout.truths, *layout.predictions, *layout.features) if name]
    columns = list(dict.fromkeys([*as_written, *numbers]))
    for batch in partition.batches(columns, size, set(numbers) - set(as_written)):
        values = Values(batch, partition.spelling, layout.skip_invalid)
        kept = {name: partition.in_common_type(name, values.column(name)) for name in carried if name}
        time, kept[str(layout.time)] = _times_and_column(values, partition, str(layout.time))
        cutoff: Ints = np.zeros(batch.rows, np.int64)
        if form.cutoff:
            cutoff, kept[form.cutoff] = _times_and_column(values, partition, form.cutoff)
        prediction, truth = _prediction(values, layout), _truth(values, layout, form)
        features = {name: _feature(values, name, form) for name in layout.features}
        yield Steps(
            position=np.arange(batch.start, batch.start + batch.rows),
            file=np.full(batch.rows, batch.start - batch.offset),
            series=series_hashes([kept[name] for name in form.series]),
            cutoff=cutoff,
            time=time,
            prediction=prediction,
            truth=truth,
            invalid=np.zeros(batch.rows, bool) if values.invalid is None else values.invalid,
            features=features,
            columns=kept,
        )


def read_step_times(values: Values, name: str) -> Ints:
    """Read times, or the numbers of steps."""
    if not _are_numbered(values, name):
        return times.read_times(values, name)
    numbers = values.numbers(name)
    unusable = ~(numbers == np.round(numbers))
    values.reject(unusable, lambda row: f"{name} is {values.quoted(name, row)}, not the number of a step")
    return np.where(unusable, 0, numbers).astype(np.int64) * DAY


def _are_numbered(values: Values, name: str) -> bool:
    column = decoded(values.column(name))
    if values.spelling.time_format or pa.types.is_temporal(column.type):
        return False
    if is_text(column.type):
        first = column.drop_null()[:1]
        if not pc.any(pc.match_substring_regex(first, r"^\s*-?\d+(\.0*)?\s*$")).as_py():
            return False
    numbers = values.numbers(name)
    return not ((numbers < _STEP_NUMBERS[0]) | (numbers > _STEP_NUMBERS[1])).any()


def _times_and_column(values: Values, partition: Partition, name: str) -> tuple[Ints, pa.Array]:
    """Also return the column for the output: as it came if it is typed, and else as it was read."""
    microseconds = read_step_times(values, name)
    if _are_numbered(values, name):
        return microseconds, pa.array(microseconds // DAY)
    kind = partition.schema.field(name).type
    if pa.types.is_temporal(kind):
        return microseconds, partition.in_common_type(name, values.column(name))
    zone = values.spelling.timezone
    return microseconds, pa.array(microseconds).view(pa.timestamp("us", None if zone == "UTC" else zone))


def _prediction(values: Values, layout: Layout) -> Floats:
    if not layout.predictions:
        return np.zeros(values.batch.rows, np.float32)
    prediction = _finite_or_missing(values, str(layout.predictions[0]))
    matrices.reject(values, np.isnan(prediction), f"{layout.predictions[0]} is missing")
    return prediction


def _feature(values: Values, name: str, form: LongForm) -> Floats:
    if form.features_are_optional and name not in values.batch.columns:
        return np.full(values.batch.rows, np.nan)
    return _finite_or_missing(values, name)


def _truth(values: Values, layout: Layout, form: LongForm) -> Floats:
    if not matrices.has_truth(values, layout):
        return np.full(values.batch.rows, np.nan)
    return read_true_values(values, layout.truths[0], form)


def read_true_values(values: Values, name: str, form: LongForm) -> Floats:
    truth = _finite_or_missing(values, name)
    if form.lowest is not None:
        below = f"below the --min of {form.lowest:g}"
        values.reject(truth < form.lowest, lambda row: f"{name} is {truth[row]:g}, {below}")
    if form.highest is not None:
        above = f"above the --max of {form.highest:g}"
        values.reject(truth > form.highest, lambda row: f"{name} is {truth[row]:g}, {above}")
    return truth


def _finite_or_missing(values: Values, name: str) -> Floats:
    numbers: Floats = values.numbers(name).astype(np.float64, copy=False)
    # Far below the largest float, so that a million paths' sums are finite too.
    values.reject(abs(numbers) > 1e150, lambda row: f"{name} is {numbers[row]:g}, which is too large")
    return numbers
