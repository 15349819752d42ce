"""The long table that `score` writes for forecasts: a row for each row that it read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Ints
from otcp_dist.conformal.bands import components
from otcp_dist.conformal.bands.assessment import BandAssessment
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.tasks import matrices
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.spacing import DAY
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import POSITION
from otcp_dist.tasks.rows import Rows

STEP = "otcp_step"
"""In `Paths.table_rows`, each row's step, from 0."""
BANDS = ("lower", "upper", "step_lower", "step_upper", "total_lower", "total_upper")

_OUTCOMES = ("covered", "step_covered", "total_covered", "p_value")
_OWN = frozenset(
    {"version", "confidence", *BANDS, *_OUTCOMES, *(f"rank_{name}" for name in components.NAMES)}
)


def carried_name(column: str) -> str:
    """Return what the output calls an input column: its own name, unless the output needs that."""
    return f"input_{column}" if column.lower() in _OWN else column


class LongRows:
    """The table's rows behind some paths."""

    def __init__(self, paths: Paths) -> None:
        rows = paths.table_rows.flatten()
        self.columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
        self.position: pa.Array = self.columns.pop(POSITION)
        self._counts = pc.list_value_length(paths.table_rows).to_numpy()
        steps = self.columns.pop(STEP).to_numpy()
        self._places: Ints | None = None
        if (paths.length != paths.horizon).any() or len(steps) != paths.prediction.size:
            self._places = self.by_path(np.arange(len(paths)) * paths.horizon) + steps

    def by_path(self, values: Array) -> Array:
        return values.repeat(self._counts)

    def by_step(self, values: Array) -> Array:
        return values.ravel() if self._places is None else values.ravel()[self._places]

    def coded(self, column: pa.Array) -> pa.Array:
        """Code text that is the same along each path, which spares the Parquet writer a look at every row."""
        if not pa.types.is_string(column.type):
            return column
        firsts = pc.dictionary_encode(column.take(self._counts.cumsum() - self._counts))
        codes = firsts.indices.take(self.by_path(np.arange(len(firsts), dtype=np.int32)))
        return pa.DictionaryArray.from_arrays(codes, firsts.dictionary, safe=False)

    def bands(self, assessment: BandAssessment) -> dict[str, Array]:
        steps = map(self.by_step, [*assessment.bounds, *assessment.step_bounds])
        return dict(zip(BANDS, [*steps, *map(self.by_path, assessment.total_bounds)], strict=True))


def long_columns(
    rows: Rows[Paths], layout: Layout, form: LongForm, assessment: BandAssessment
) -> dict[str, pa.Array]:
    paths, long = rows.cases, LongRows(rows.cases)
    time = str(layout.time)
    inputs = {name: long.columns[name] for name in [*form.series, time]}
    if form.cutoff is None:
        # Later jobs read many outputs together, and must tell one day's path from the next.
        inputs["cutoff"] = _like(inputs[time].type, long.by_path(rows.clock))
    inputs |= long.columns
    for name in form.series:
        inputs[name] = long.coded(inputs[name])
    inputs[str(layout.predictions[0])] = pa.array(long.by_step(paths.prediction))
    for place, name in enumerate(layout.features):
        inputs[name] = pa.array(long.by_step(paths.features[:, place]), from_pandas=True)
    columns = {carried_name(name): column for name, column in inputs.items()}
    columns |= {name: pa.array(bounds) for name, bounds in long.bands(assessment).items()}
    if layout.has_truth:
        columns |= _outcomes(long, long.by_path(rows.known), assessment)
    return columns | {POSITION: long.position}


def _outcomes(long: LongRows, whole: Array, assessment: BandAssessment) -> dict[str, pa.Array]:
    of_paths = {
        "covered": assessment.covered,
        "total_covered": assessment.total_covered,
        "p_value": assessment.p_value,
    }
    for name, rank in zip(assessment.predictor.names, assessment.rank.T, strict=True):
        of_paths[f"rank_{name}"] = rank
    arrived = long.by_step(~np.isnan(assessment.cases.truth))
    columns = {"step_covered": matrices.where_known(long.by_step(assessment.step_covered), arrived)}
    return columns | {
        name: matrices.where_known(long.by_path(each), whole) for name, each in of_paths.items()
    }


def _like(kind: pa.DataType, times: Ints) -> pa.Array:
    """Return times as a column of the same kind as the steps'."""
    if pa.types.is_integer(kind):
        return pa.array(times // DAY)
    return pa.array(times).view(pa.timestamp("us", getattr(kind, "tz", None))).cast(kind, safe=False)
