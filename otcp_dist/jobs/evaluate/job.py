"""Evaluate: how well a version covers a table, overall and in its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.blocks import Blocks
from otcp_dist.jobs.checks import require_truth, reuse_notes
from otcp_dist.jobs.evaluate.breakdown import MAX_VALUES, is_numeric, tally_fifths
from otcp_dist.jobs.evaluate.measure import Measure, Measured
from otcp_dist.monitoring.coverage import Coverage
from otcp_dist.monitoring.interval import coverage_interval
from otcp_dist.monitoring.slab import worst_slab
from otcp_dist.monitoring.tally import Tally
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.monitor import EvaluateJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tables.names import loose

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SAMPLED_ROWS = 200_000
_SLAB_COLUMNS = 64
_FEWEST_TIMES = 10


def run(job: EvaluateJob, session: Session) -> Result:
    calibration = session.stage("load", _load, job)
    source = session.stage("plan", Source.open, job, session.pool, calibration.layout)
    result = evaluate_source(source, calibration, session, job.by, job.slab)
    return result | {"notes": result["notes"] + reuse_notes(source, calibration)}


def evaluate_source(
    source: Source,
    calibration: Calibration,
    session: Session,
    by: Sequence[str] = (),
    slab: Sequence[str] = (),
) -> Result:
    require_truth(source)
    measure = _columns_to_measure(source, calibration, by, slab)
    source = replace(source, layout=source.layout.carrying([*measure.by, *measure.slab]))
    measure = replace(measure, block_width=_block_width(source, session), share=_SAMPLED_ROWS / source.rows)
    measured = session.stage("tally", source.fold, session.pool, measure)
    if measured is None or not (measured.coverage.rows or measured.sums):
        raise InputError(
            f"No row of {source.name} has its true values yet. Evaluate it when some have arrived."
        )
    return session.stage("summarise", Evaluation(measure, measured).result)


def _load(job: EvaluateJob) -> Calibration:
    return Calibration.load(Store(job.store, job.name), job.version).at(job.confidence)


def _block_width(source: Source, session: Session) -> int | None:
    """Cut the table into stretches of time by its own span. With only a few times, its rows are counted."""
    if source.layout.block:
        return None
    blocks = Blocks.find(source, 0, session.pool)
    return blocks.width if blocks and blocks.count >= _FEWEST_TIMES else None


def _columns_to_measure(
    source: Source, calibration: Calibration, by: Sequence[str], slab: Sequence[str]
) -> Measure:
    table, layout, predictor = source.table, source.layout, calibration.predictor
    by = [column for _, column in table.columns.select(by, "--by")]
    if nested := [field.name for field in table.schema if field.name in by and field.type.num_fields]:
        raise InputError(f"--by {nested[0]} holds several values in a row. Convert it to text.")
    named = table.columns.select(slab, "--slab") if slab else table.columns.matching("x_*")
    # Text files hold their numbers as text.
    textual = {name: piece for piece in table.partitions[0].pieces for name in piece.numeric}
    numeric = {field.name for field in table.schema if is_numeric(field.type)} | textual.keys()
    if slab and (wrong := [column for _, column in named if column not in numeric]):
        raise InputError(f"--slab takes numeric columns, and {wrong[0]} is not one. Use --by for it.")
    return Measure(
        replace(calibration, layout=layout),
        levels=sorted(
            {level for level in _LEVELS if level <= predictor.max_confidence} | {predictor.confidence}
        ),
        by=by,
        slab=sorted((column for _, column in named if column in numeric), key=loose)[:_SLAB_COLUMNS],
        slab_columns=0 if slab else _SLAB_COLUMNS,
        textual=textual,
        spelling=table.partitions[0].spelling,
    )


@dataclass(frozen=True)
class Evaluation:
    measure: Measure
    measured: Measured

    def result(self) -> Result:
        calibration, measured = self.measure.calibration, self.measured
        result: Result = {"version": calibration.version, "confidence": calibration.predictor.confidence}
        result |= self._of_whole_cases()
        result |= calibration.layout.task.figures(measured.sums)
        if measured.blocks:
            result["blocks"] = measured.blocks.distinct
        return result | {
            "pending": measured.pending,
            "skipped": measured.skipped,
            "worst_slab": self._worst_slab(),
            "levels": self._levels(),
            "by": self._breakdowns(),
            "notes": self._notes(result.get("coverage_high")),
        }

    def _of_whole_cases(self) -> Result:
        """A forecast's first steps can be counted before any of its paths is whole."""
        calibration, coverage = self.measure.calibration, self.measured.coverage
        if not coverage.rows:
            return {"rows": 0} | coverage.figures()
        members = self.measured.members_by_level[self.measure.levels.index(calibration.predictor.confidence)]
        own = calibration.layout.task.evaluation(float(members / coverage.rows))
        return self._line(coverage, calibration.predictor.threshold_rows) | own

    def _levels(self) -> list[dict[str, float]]:
        rows = self.measured.coverage.rows
        return [
            {"confidence": level, "coverage": float(members / rows)}
            for level, members in zip(self.measure.levels, self.measured.members_by_level, strict=True)
            if rows
        ]

    def _notes(self, highest_coverage: float | None) -> list[str]:
        level, notes = self.measure.calibration.predictor.confidence, []
        if highest_coverage is not None and highest_coverage < level:
            notes.append(f"Coverage is below the level of {level:g} by more than chance explains.")
        for breakdown in self.measured.breakdowns:
            if breakdown.tally is None and not breakdown.numeric:
                notes.append(f"{breakdown.column} has over {MAX_VALUES:,} values, so they get no lines.")
        return notes

    def _line(self, coverage: Coverage, threshold_rows: int) -> dict[str, Any]:
        blocks, threshold_blocks = self.measured.blocks, self.measure.calibration.facts.blocks_threshold
        rows = coverage.rows
        units = min(rows, blocks.distinct) if blocks and blocks.distinct else rows
        low, high = coverage_interval(
            coverage.covered / rows, units, min(threshold_rows, threshold_blocks or np.inf)
        )
        interval = {"coverage": coverage.share, "coverage_low": low, "coverage_high": high}
        return {"rows": rows} | interval | coverage.figures()

    def _breakdowns(self) -> list[dict[str, Any]]:
        lines, sample = [], self.measured.sample
        calibration = self.measure.calibration
        for column, values in calibration.layout.task.summed_breakdowns(self.measured.sums).items():
            for value, coverage in values.items():
                line = self._line(coverage, calibration.predictor.threshold_rows)
                lines.append({"column": column, "value": value} | line)
        for breakdown in self.measured.breakdowns:
            tally = breakdown.in_order()
            if tally is None and not breakdown.numeric:
                continue
            if tally is None:
                tally = tally_fifths(sample.numbers[breakdown.column], sample.outcomes)
            if len(tally) > 1 or breakdown.column in self.measure.by:
                lines += self._lines(breakdown.column, tally)
        return lines

    def _lines(self, column: str, tally: Tally) -> list[dict[str, Any]]:
        predictor, layout = self.measure.calibration.predictor, self.measure.calibration.layout
        threshold_rows = np.full(len(tally), predictor.threshold_rows)
        if column == (layout.truths[0] if layout.group_by_label else layout.group):
            threshold_rows = predictor.order_statistics.rows[predictor.groups.codes(tally.keys)]
        lines = []
        for place, value in enumerate(tally.keys.tolist()):
            rows, sums = int(tally.sums["rows"][place]), {n: float(s[place]) for n, s in tally.sums.items()}
            coverage = Coverage(rows, rows, sums["covered"], sums["size"], sums["width"])
            lines.append(
                {"column": column, "value": value} | self._line(coverage, int(threshold_rows[place]))
            )
        return lines

    def _worst_slab(self) -> dict[str, Any] | None:
        sample = self.measured.sample
        names = [name for name in self.measure.slab_names if name in sample.numbers]
        if not (names and self.measured.coverage.rows):
            return None
        slab = worst_slab(
            np.column_stack([sample.numbers[n] for n in names]), sample.outcomes["covered"], sample.search
        )
        if slab is None:
            return None
        threshold_rows = self.measure.calibration.predictor.threshold_rows
        line = self._line(Coverage(slab.rows, slab.rows, slab.coverage * slab.rows), threshold_rows)
        leading = [j for j in np.argsort(-np.abs(slab.direction))[:3] if abs(slab.direction[j]) > 0.2]
        along = " ".join(f"{slab.direction[j]:+.2f} {names[j]}" for j in leading) or "a mix of many columns"
        where = f"quantiles {slab.start:.2f} to {slab.stop:.2f} of {along}"
        return {name: value for name, value in line.items() if not name.startswith("mean_")} | {
            "where": where
        }
