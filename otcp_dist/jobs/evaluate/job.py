"""Evaluate: how well a version covers a table, overall and in its parts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.jobs.calibrate.split import Blocks
from otcp_dist.jobs.checks import require_truth, reuse_notes
from otcp_dist.jobs.evaluate.breakdown import is_numeric, tally_fifths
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


def run(job: EvaluateJob, session: Session) -> Result:
    calibration = session.stage("load", _load, job)
    source = session.stage("plan", Source.open, job, session.pool, calibration.layout)
    require_truth(source)
    measure = _plan(job, source, calibration, session)
    source = replace(source, layout=source.layout.carrying([*measure.by, *measure.slab]))
    measured = session.stage("tally", source.fold, session.pool, measure)
    if measured is None or not measured.coverage.rows:
        raise InputError(
            f"No row of {source.name} has its true values yet. Evaluate it when some have arrived."
        )
    result = session.stage("summarise", Evaluation(measure, measured).result)
    return result | {"notes": result["notes"] + reuse_notes(source, calibration)}


def _load(job: EvaluateJob) -> Calibration:
    return Calibration.load(Store(job.store, job.name), job.version).at(job.confidence)


def _plan(job: EvaluateJob, source: Source, calibration: Calibration, session: Session) -> Measure:
    table, layout, predictor = source.table, source.layout, calibration.predictor
    by = [column for _, column in table.columns.select(job.by, "--by")]
    if nested := [field.name for field in table.schema if field.name in by and field.type.num_fields]:
        raise InputError(f"--by {nested[0]} holds several values in a row. Convert it to text.")
    named = table.columns.select(job.slab, "--slab") if job.slab else table.columns.matching("x_*")
    # Text files hold their numbers as text.
    textual = {name: piece for piece in table.partitions[0].pieces for name in piece.numeric}
    numeric = {field.name for field in table.schema if is_numeric(field.type)} | textual.keys()
    if job.slab and (wrong := [column for _, column in named if column not in numeric]):
        raise InputError(f"--slab takes numeric columns, and {wrong[0]} is not one. Use --by for it.")
    width = calibration.facts.block_width
    if layout.time and not layout.block and width is None:
        width = getattr(Blocks.find(source, 0, session.pool), "width", None)
    return Measure(
        replace(calibration, layout=layout),
        levels=sorted(
            {level for level in _LEVELS if level <= predictor.max_confidence} | {predictor.confidence}
        ),
        by=by,
        slab=sorted((column for _, column in named if column in numeric), key=loose)[:_SLAB_COLUMNS],
        slab_columns=0 if job.slab else _SLAB_COLUMNS,
        textual=textual,
        spelling=table.partitions[0].spelling,
        block_width=width,
        share=_SAMPLED_ROWS / source.rows,
    )


@dataclass(frozen=True)
class Evaluation:
    measure: Measure
    measured: Measured

    def result(self) -> Result:
        calibration, predictor = self.measure.calibration, self.measure.calibration.predictor
        overall = self._line(self.measured.coverage, predictor.threshold_rows)
        by_level = self.measured.members_by_level / self.measured.coverage.rows
        levels = [
            {"confidence": level, "coverage": float(coverage)}
            for level, coverage in zip(self.measure.levels, by_level, strict=True)
        ]
        result = {"version": calibration.version, "confidence": predictor.confidence} | overall
        result |= calibration.layout.task.evaluation(
            float(by_level[self.measure.levels.index(predictor.confidence)])
        )
        if self.measured.blocks:
            result["blocks"] = self.measured.blocks.distinct
        short = [f"Coverage is below the level of {predictor.confidence:g} by more than chance explains."]
        return result | {
            "pending": self.measured.pending,
            "skipped": self.measured.skipped,
            "worst_slab": self._worst_slab(),
            "levels": levels,
            "by": self._breakdowns(),
            "notes": short if overall["coverage_high"] < predictor.confidence else [],
        }

    def _line(self, coverage: Coverage, threshold_rows: int) -> dict[str, Any]:
        blocks, threshold_blocks = self.measured.blocks, self.measure.calibration.facts.blocks_threshold
        rows = coverage.rows
        units = min(rows, blocks.distinct) if blocks else rows
        low, high = coverage_interval(
            coverage.covered / rows, units, min(threshold_rows, threshold_blocks or np.inf)
        )
        interval = {"coverage": coverage.share, "coverage_low": low, "coverage_high": high}
        return {"rows": rows} | interval | coverage.figures()

    def _breakdowns(self) -> list[dict[str, Any]]:
        lines, sample = [], self.measured.sample
        for breakdown in self.measured.breakdowns:
            tally = breakdown.in_order()
            if tally is None:
                tally = tally_fifths(sample.numbers[breakdown.column], sample.outcomes)
            if len(tally) > 1 or breakdown.column in self.measure.by:
                lines += self._lines(breakdown.column, tally)
        return lines

    def _lines(self, column: str, tally: Tally) -> list[dict[str, Any]]:
        predictor, layout = self.measure.calibration.predictor, self.measure.calibration.layout
        threshold_rows = np.full(len(tally), predictor.order_statistics.rows.sum())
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
        sample, names = self.measured.sample, self.measure.slab_names
        if not names:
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
