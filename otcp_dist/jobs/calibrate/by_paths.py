"""Calibrate bands: count the paths, split them, fit on one side, take thresholds from the other."""

from dataclasses import asdict, replace
from functools import partial
from typing import cast

from otcp_dist.conformal.bands import components, fitting
from otcp_dist.conformal.bands.examples import Examples
from otcp_dist.conformal.bands.fitting import FitPaths
from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.conformal.bands.shape import Outline
from otcp_dist.conformal.base import ThresholdRows
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.whitening import by_covariance
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.path_draw import Drawn, draw
from otcp_dist.jobs.calibrate.path_split import ByCutoff, BySeries, Panel, choose_split
from otcp_dist.monitoring.diagnosis import profile
from otcp_dist.runtime.session import Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.facts import Details, Facts
from otcp_dist.tasks.forecasts.form import LongForm
from otcp_dist.tasks.forecasts.task import Forecasts

_RANKED_PATHS = 2**12


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    panel = _count(source, rows_needed(settings.confidence) + 1, settings.confidence, session)
    split = choose_split(panel, settings.confidence, settings.seed)
    drawn = session.stage("sample", draw, source, split, panel.paths, settings, session.pool)
    count, needed = sum(map(len, drawn.threshold)), rows_needed(settings.confidence)
    if count < needed:
        raise InputError(
            f"{source.name} can spare {count:,} paths for the thresholds, and confidence "
            f"{settings.confidence} needs {needed:,}. Add cutoffs or series, or lower --confidence."
        )
    calibration = _with_thresholds(_fit(source, panel, drawn, settings, session), panel, drawn, session)
    notes = calibration.facts.notes
    if isinstance(split, BySeries):
        note = (
            "There are few cutoffs, so paths were split by series. The guarantee is an average over series, "
            "and takes the next forecast to err as the latest did. It cannot allow for what all series share."
        )
        return calibration.with_facts(notes=(note, *notes))
    note = "Paths were split by cutoff. The guarantee is an average over series and cutoffs."
    return calibration.with_facts(notes=(note, *notes), blocks_threshold=int(split.threshold.sum()))


def fit(source: Source, settings: FitSettings, session: Session) -> Calibration:
    panel = _count(source, 1, settings.confidence, session)
    split = ByCutoff.of(panel, 0.0, settings.seed)
    drawn = session.stage("sample", draw, source, split, panel.paths, settings, session.pool)
    return _fit(source, panel, drawn, settings, session)


def renew(calibration: Calibration, source: Source, session: Session) -> Calibration:
    confidence = calibration.predictor.confidence
    panel = _count(source, rows_needed(confidence), confidence, session)
    split, settings = ByCutoff.without_fit(panel), FitSettings.parse({"confidence": confidence})
    drawn = session.stage("sample", draw, source, split, panel.paths, settings, session.pool)
    renewed = _with_thresholds(calibration, panel, drawn, session)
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


def _fit(source: Source, panel: Panel, drawn: Drawn, settings: FitSettings, session: Session) -> Calibration:
    layout, form = source.layout, cast(Forecasts, source.layout.task).form
    sample = drawn.fit_paths()
    if not len(sample.paths):
        raise InputError(
            f"{source.name} has too few paths to fit on. Add cutoffs or series, or raise --fit-rows."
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
        rows_fit=drawn.fit_count,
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


def _with_thresholds(fitted: Calibration, panel: Panel, drawn: Drawn, session: Session) -> Calibration:
    predictor = replace(cast(BandPredictor, fitted.predictor), examples=Examples.of(panel.examples))
    rows = ThresholdRows(panel.paths, partial(session.pool.fold, items=drawn.threshold))
    predictor = session.stage("threshold", predictor.calibrated, rows)
    threshold = float(predictor.thresholds()[0])
    facts = replace(fitted.facts, rows_threshold=predictor.threshold_rows, threshold=threshold)
    return replace(fitted, predictor=predictor, facts=facts)
