"""Calibrate bands: count the paths, split them, fit on one side, take thresholds from the other."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from otcp_dist.arrays import Bools, Ints
from otcp_dist.conformal.bands import components, fitting
from otcp_dist.conformal.bands.examples import Examples
from otcp_dist.conformal.bands.fitting import FitPaths
from otcp_dist.conformal.bands.history import History
from otcp_dist.conformal.bands.paths import Paths
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.conformal.bands.shape import Outline
from otcp_dist.conformal.base import ThresholdRows
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.whitening import by_covariance
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.path_split import ByCutoff, BySeries, Panel, PathSplit, choose_split, is_usable
from otcp_dist.monitoring.diagnosis import profile
from otcp_dist.runtime.hashing import LAST_HASH, hashed
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.facts import Details, Facts
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.task import Forecasts
from otcp_dist.tasks.rows import Rows

_FIT_STEPS = 2**19
"""More than this no longer narrow the bands. The series' scales come from all the fit paths nonetheless."""
_FEWEST_FIT_PATHS = 2**10
_THRESHOLD_STEPS = 2**22
_FEWEST_THRESHOLD_PATHS = 2**13
"""Each step has thresholds of its own, so the threshold paths' values are held in memory. Beyond these
numbers, they are those of a random sample, for which the guarantee is just as exact."""
_RANKED_PATHS = 2**12


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    panel = _count(source, rows_needed(settings.confidence) + 1, settings.confidence, session)
    split = choose_split(panel, settings.confidence, settings.seed)
    fitted = _fit(source, panel, split, settings, session)
    calibration = _with_thresholds(fitted, source, panel, split, settings.seed, session)
    if isinstance(split, BySeries):
        note = (
            "There are few cutoffs, so paths were split by series. The guarantee is an average over series, "
            "and takes the next forecast to err as the latest did. It cannot allow for what all series share."
        )
        return calibration.with_facts(notes=(note, *fitted.facts.notes))
    note = "Paths were split by cutoff. The guarantee is an average over series and cutoffs."
    return calibration.with_facts(
        notes=(note, *fitted.facts.notes), blocks_threshold=int(split.threshold.sum())
    )


def fit(source: Source, settings: FitSettings, session: Session) -> Calibration:
    panel = _count(source, 1, settings.confidence, session)
    return _fit(source, panel, ByCutoff.of(panel, 0.0, settings.seed), settings, session)


def renew(calibration: Calibration, source: Source, session: Session) -> Calibration:
    confidence = calibration.predictor.confidence
    panel = _count(source, rows_needed(confidence), confidence, session)
    renewed = _with_thresholds(calibration, source, panel, None, 0, session)
    ends = [*(calibration.facts.time_range or ()), *(panel.cutoffs.time_range or ())]
    blocks = len(panel.blocks())
    return renewed.with_facts(
        rows=renewed.facts.rows_fit + renewed.facts.rows_threshold,
        pending=0,
        blocks_threshold=blocks if len(panel.extents.series) < blocks or panel.overlap > 1 else None,
        time_range=(min(ends), max(ends)),
    )


def _count(source: Source, least: int, confidence: float, session: Session) -> Panel:
    panel = session.stage("count", source.fold, session.pool, Panel.of)
    if panel is None or panel.paths < least:
        pending = f", and {panel.pending:,} that lack some" if panel and panel.pending else ""
        raise InputError(
            f"{source.name} has {panel.paths if panel else 0:,} paths with all their true values{pending}. "
            f"Confidence {confidence} needs {least:,}. Add cutoffs or series, or lower --confidence."
        )
    return panel


def _is_drawn(paths: Paths, share: float, seed: int) -> tuple[Bools, Ints]:
    """Draw by a hash of the series and the first step, so that the rows' order makes no difference."""
    hashes = hashed(paths.series ^ hashed(paths.time[:, 0], 0), seed)
    return hashes <= np.uint64(min(int(share * LAST_HASH), LAST_HASH)), hashes


def _usable_paths(rows: Rows[Paths]) -> Paths:
    paths, usable = rows.cases, is_usable(rows)
    return paths if usable.all() else paths.take(usable)


@dataclass(frozen=True)
class _Gathered:
    history: History
    sample: tuple[Paths, ...]
    fit_paths: int

    @classmethod
    def of(cls, split: PathSplit, share: float, seed: int, rows: Rows[Paths]) -> Self:
        paths = _usable_paths(rows)
        paths = paths.take(~split.is_threshold(paths))
        steps = split.fit_steps(paths)
        history = History.of(paths.seen_only(steps & split.in_history(paths)[:, None]))
        drawn = steps.any(axis=1) & _is_drawn(paths, share, seed)[0]
        return cls(history, (paths.take(drawn).seen_only(steps[drawn]),), len(paths))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.history + other.history, self.sample + other.sample, self.fit_paths + other.fit_paths
        )


def _fit(
    source: Source, panel: Panel, split: PathSplit, settings: FitSettings, session: Session
) -> Calibration:
    layout, form = source.layout, cast(Forecasts, source.layout.task).form
    wanted = max(_FIT_STEPS // form.horizon, _FEWEST_FIT_PATHS)
    if isinstance(settings.fit_rows, int):
        wanted = min(settings.fit_rows, 4 * wanted)
    gather = partial(_Gathered.of, split, wanted / (panel.paths / 2), settings.seed)
    gathered = cast(_Gathered, session.stage("sample", source.fold, session.pool, gather))
    paths = Paths.concat(gathered.sample)
    if not len(paths):
        raise InputError(
            f"{source.name} has too few paths to fit on. Add cutoffs or series, or raise --fit-rows."
        )
    paths = paths.take(np.argsort(_is_drawn(paths, 1, settings.seed)[1])[:wanted])
    sample = FitPaths(
        gathered.history.rounded(), paths, split.in_history(paths), split.blocks(paths), split.periods(paths)
    )
    outline = session.stage("shape", _fit_shape, sample, form, settings)
    features = layout.features if outline.paths.features.size else ()
    layout = replace(layout, task=Forecasts(form.as_stored()), features=features)

    errors = components.standard_errors(outline)[:_RANKED_PATHS]
    axes = components.principal_axes(errors)
    scores = components.project(errors, axes)
    problem = Problem.pose(scores, settings, by_covariance(scores), simplex=False)
    problem = session.stage("solve", solve, problem, (), session.pool.map)
    predictor = BandPredictor(
        names=layout.names,
        confidence=settings.confidence,
        shape=fitting.allowing_for_unseen(outline, settings.confidence),
        axes=axes,
        ranks=problem.rank_map(),
    )
    transport = TransportFacts.of(problem, predictor.ranks.transport.temperature, None)
    facts = Facts(
        method=predictor.method,
        confidence=settings.confidence,
        rows=panel.paths + panel.pending + panel.short,
        rows_fit=gathered.fit_paths,
        rows_threshold=0,
        threshold=0.0,
        pending=panel.pending,
        skipped=panel.skipped,
        time_range=panel.cutoffs.time_range,
        notes=_notes(panel, form, outline, layout.features),
        **(asdict(transport) if transport else {}),
    )
    return Calibration(
        predictor, layout, facts, Details(settings.model_dump(mode="json"), profile(scores, False))
    )


def _fit_shape(sample: FitPaths, form: LongForm, settings: FitSettings) -> Outline:
    even = fitting.fit_scales(sample, form.lowest, form.highest)
    if form.features_are_optional and sample.paths.features.size:
        without = fitting.fit_scales(sample.without_features(), form.lowest, form.highest)
        even = even if fitting.is_clearly_better(even, without) else without
    return fitting.with_network(even, sample.periods, settings.confidence, settings.seed)


def _notes(panel: Panel, form: LongForm, outline: Outline, features: tuple[str, ...]) -> tuple[str, ...]:
    notes = []
    if form.features_are_optional and features:
        notes.append(f"The bands follow {' and '.join(features)}, so tables to score need them too.")
    if panel.short:
        notes.append(
            f"{panel.short:,} paths were left out, being shorter than the horizon of {form.horizon:,}."
        )
    if form.longer_paths:
        notes.append(f"{form.longer_paths:,} paths were cut to the horizon of {form.horizon:,}.")
    paths = outline.paths
    is_near_zero = (paths.prediction < 2 * outline.scale).mean() > 0.05
    if form.lowest is None and is_near_zero and not (paths.truth < 0).any():
        notes.append("No true value is negative. If none can be, --min 0 narrows the bands.")
    return tuple(notes)


def _with_thresholds(
    fitted: Calibration, source: Source, panel: Panel, split: PathSplit | None, seed: int, session: Session
) -> Calibration:
    """With no split, all the source's usable paths may set the thresholds."""
    predictor = replace(cast(BandPredictor, fitted.predictor), examples=Examples.of(panel.examples))
    most = max(
        _THRESHOLD_STEPS // predictor.horizon, _FEWEST_THRESHOLD_PATHS, 2 * rows_needed(predictor.confidence)
    )
    candidates = panel.paths - (fitted.facts.rows_fit if split else 0)

    def add_up(function: Callable[[Paths], Any]) -> Any:
        return source.fold(
            session.pool, partial(_on_threshold_paths, split, most / max(candidates, 1), seed, function)
        )

    predictor = session.stage("threshold", predictor.calibrated, ThresholdRows(candidates, add_up))
    facts = replace(
        fitted.facts, rows_threshold=predictor.threshold_rows, threshold=float(predictor.thresholds()[0])
    )
    return replace(fitted, predictor=predictor, facts=facts)


def _on_threshold_paths(
    split: PathSplit | None, share: float, seed: int, function: Callable[[Paths], Any], rows: Rows[Paths]
) -> Any:
    paths = _usable_paths(rows)
    chosen = _is_drawn(paths, share, seed)[0]
    return function(paths.take(chosen & split.is_threshold(paths) if split else chosen))
