"""Put sorted steps together as paths, and refuse the paths whose meaning is not clear."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from otcp_dist.arrays import Array, Bools, Ints
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.output import STEP
from otcp_dist.tasks.forecasts.series import series_names
from otcp_dist.tasks.forecasts.spacing import in_words
from otcp_dist.tasks.forecasts.steps import Steps
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import POSITION
from otcp_dist.tasks.reading import BATCH_ROWS
from otcp_dist.tasks.rows import Rows


def assemble(batches: Iterable[Steps], layout: Layout, form: LongForm, table: str) -> Iterator["Assembly"]:
    """The steps come path by path, in time order, though a path may run on from one batch into the next."""
    unfinished = None
    for steps in batches:
        if unfinished is not None:
            steps = Steps.concat([unfinished, steps])
        starts = path_starts(steps)
        unfinished = steps.cut(starts[-1], len(steps))
        # Short paths are padded to the horizon, so their number sets the size of a batch.
        edges = np.append(starts[: -1 : max(BATCH_ROWS // form.horizon, 1) + 1], starts[-1])
        for start, stop in pairwise(edges):
            yield Assembly(steps.cut(start, stop), layout, form, table)
    if unfinished is not None:
        yield Assembly(unfinished, layout, form, table)


def path_starts(steps: Steps) -> Ints:
    return np.flatnonzero(np.append(True, ~steps.continues))


class Assembly:
    """Whole paths' steps. A bad path raises an InputError, or with `skip_invalid` is left out."""

    def __init__(self, steps: Steps, layout: Layout, form: LongForm, table: str) -> None:
        self.steps = steps
        self.layout = layout
        self.form = form
        self.table = table
        self.continues = steps.continues
        self.starts = path_starts(steps)
        self.invalid = np.logical_or.reduceat(steps.invalid, self.starts)

    def rows(self, with_table_rows: bool = False) -> Rows[Paths]:
        steps, form, starts = self.steps, self.form, self.starts
        repeats = np.append(False, self.continues & (steps.time[1:] == steps.time[:-1]))
        truth = self._truths_of_repeats(repeats) if repeats.any() else steps.truth
        counts = np.diff(starts, append=len(steps))
        distinct = np.cumsum(~repeats, dtype=np.int32)
        step = distinct - distinct[starts].repeat(counts)
        length = step[starts + counts - 1] + 1
        self._check_spacing(repeats)
        self._check_length(length)

        matrix = _Padding(np.minimum(length, form.horizon), ~repeats & (step < form.horizon), form.horizon)
        features = np.empty((len(starts), len(steps.features), form.horizon))
        for place, feature in enumerate(steps.features.values()):
            features[:, place] = matrix(feature, np.nan)
        paths = Paths(
            Keys.single(len(starts)),
            series=steps.series[starts],
            length=matrix.length,
            time=matrix(steps.time, 0),
            prediction=matrix(steps.prediction, 0),
            truth=matrix(truth, np.nan),
            features=features,
            series_names=self._names(starts),
            table_rows=self._table_rows(step) if with_table_rows else None,
        )
        version = self.layout.model_version
        rows = Rows(
            steps.position[starts],
            known=paths.is_whole,
            cases=paths,
            time=steps.cutoff[starts] if form.cutoff else form.spacing.cutoffs_before(steps.time[starts]),
            due=paths.at_last_step(paths.time),
            id=paths.series_names,
            model_version=series_names([steps.columns[version].take(starts)]) if version else None,
            extra={name: steps.columns[name].take(starts) for name in self.layout.extra},
        )
        return replace(rows.where(~self.invalid), skipped=int(counts[self.invalid].sum()))

    def _table_rows(self, step: Ints) -> pa.Array:
        columns = self.steps.columns | {POSITION: pa.array(self.steps.position), STEP: pa.array(step)}
        rows = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        return pa.LargeListArray.from_arrays(np.append(self.starts, len(step)), rows)

    def _truths_of_repeats(self, repeats: Bools) -> Array:
        """A step that comes again counts once. A later file may bring or correct its true value."""
        steps = self.steps
        again = np.append(False, steps.prediction[1:] != steps.prediction[:-1])
        hint = "Keep one" if self.form.cutoff else "If they are from different cutoffs, add a cutoff column"
        self._reject(repeats & again, lambda row: f"has two predictions for {self._time(row)}", hint)

        known = np.flatnonzero(~np.isnan(steps.truth))
        place, truths, files = np.cumsum(~repeats)[known] - 1, steps.truth[known], steps.file[known]
        same = place[1:] == place[:-1]
        disputed = np.zeros(len(steps), bool)
        disputed[known[1:]] = same & (files[1:] == files[:-1]) & (truths[1:] != truths[:-1])
        self._reject(disputed, lambda row: f"has two true values for {self._time(row)}", "Keep one")
        latest = np.append(~same, True)[: len(known)]
        merged = np.full(len(steps), np.nan)
        merged[np.flatnonzero(~repeats)[place[latest]]] = truths[latest]
        return merged

    def _check_spacing(self, repeats: Bools) -> None:
        steps, spacing = self.steps, self.form.spacing
        if self.form.horizon > 1:
            uneven = self.continues & ~spacing.are_neighbours(steps.time[:-1], steps.time[1:])
            self._reject(
                np.append(False, uneven) & ~repeats,
                lambda row: (
                    f"goes from {self._time(row - 1)} to {self._time(row)}, where steps are "
                    f"{in_words(spacing.step, spacing.numbered)} apart"
                ),
                "Add the missing steps, give each frequency its own --name",
            )
        if self.form.cutoff:
            late = np.zeros(len(steps), bool)
            late[self.starts] = spacing.begins_late(steps.cutoff[self.starts], steps.time[self.starts])
            self._reject(
                late,
                lambda row: f"begins only at {self._time(row)}, later than other paths do",
                "Add the missing steps, give each frequency its own --name",
            )

    def _check_length(self, length: Ints) -> None:
        if self.form.longer_paths:
            return
        too_long = np.zeros(len(self.steps), bool)
        too_long[self.starts] = length > self.form.horizon
        advice = "Shorten the forecast, calibrate on a longer horizon"
        self._reject(
            too_long,
            lambda row: (
                f"has {length[np.searchsorted(self.starts, row)]:,} steps, but the calibrated horizon is "
                f"{self.form.horizon:,}"
            ),
            advice if self.form.cutoff else f"{advice}, tell its paths apart by a cutoff column",
        )

    def _reject(self, rows: Bools, problem: Callable[[int], str], fix: str) -> None:
        if not rows.any():
            return
        if not self.layout.skip_invalid:
            row = int(rows.argmax())
            path = describe_path(self.steps, row, self.form)
            raise InputError(f"{self.table}: {path} {problem(row)}. {fix}, or pass --skip-invalid.")
        self.invalid |= np.logical_or.reduceat(rows, self.starts)

    def _names(self, rows: Ints) -> pa.Array:
        return series_names([self.steps.columns[name].take(rows) for name in self.form.series])

    def _time(self, row: int) -> str:
        return _shown(self.steps.columns[str(self.layout.time)], row)


def describe_path(steps: Steps, row: int, form: LongForm) -> str:
    name = series_names([steps.columns[column][row : row + 1] for column in form.series])[0].as_py()
    series = f"series {name[:60]!r}"
    return f"{series} from cutoff {_shown(steps.columns[form.cutoff], row)}" if form.cutoff else series


def _shown(times: pa.Array, row: int) -> str:
    return str(times[row].as_py()).removesuffix(" 00:00:00")


class _Padding:
    """Turns a column into an (n, H) matrix."""

    def __init__(self, length: Ints, used: Bools, horizon: int) -> None:
        self.length = length
        self._used = used
        self._within = np.arange(horizon) < length[:, None]
        self._is_full = bool(used.all() and self._within.all())

    def __call__(self, column: Array, padding: float) -> Array:
        if self._is_full:
            return column.reshape(self._within.shape)
        matrix = np.full(self._within.shape, padding, column.dtype)
        matrix[self._within] = column[self._used]
        return matrix
