"""The trailing windows of a model's data: which rows a scheduled job reads, and whether they are new."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.errors import InputError
from otcp_dist.jobs.serve.census import Count, count_files, models_of, totals
from otcp_dist.jobs.serve.outcomes import join_outcomes
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.base import Settings
from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.serve import WatchJob
from otcp_dist.settings.versions import GateSettings
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import File, list_files
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_NEVER = 2**62


@dataclass(frozen=True)
class Recent:
    job: WatchJob
    model: str | None
    """The model version in service. No other's rows are ever read."""
    end: int
    """The first window that is not over, or whose true values are not due."""
    counts: list[Count]
    """That model's, from the trailing windows on."""
    files: list[File]
    predictor: str | None = None
    """The fingerprint of `--model`."""
    notes: Sequence[str] = ()

    @classmethod
    def survey(cls, job: WatchJob, store: Store, pool: Pool) -> Self:
        joined, notes = join_outcomes(job, store)
        files, key = list_files(job.data) + joined, key_of(_values(job, CalibrationColumns), job.window)
        noted = recall(store, "census", key) or {}
        census = {
            file: [Count(*each) for each in noted[stamp]]
            for file in files
            if (stamp := stamp_of(file)) in noted
        }
        if new := [file for file in files if file not in census]:
            # Opened beside the recent files, a new one may be empty, or still lack its true values.
            beside = cls._of(job, census).files if any(census.values()) else []
            counts = count_files(_open(job, [*beside, *new], pool), new, Windows.parse(job.window), pool)
            census = {file: census[file] if file in census else counts[file.url] for file in files}
            remember(store, "census", key, {stamp_of(file): each for file, each in census.items()})
        if not any(census.values()):
            raise InputError(f"{job.data} has no rows with true values yet. Add some.")
        recent = replace(cls._of(job, census), notes=notes)
        return (
            replace(recent, predictor=recent.source(pool).layout.model_fingerprint) if job.model else recent
        )

    @classmethod
    def _of(cls, job: WatchJob, census: Mapping[File, list[Count]]) -> Self:
        counts = totals([count for each in census.values() for count in each])
        now = Windows.parse(job.window).index(int(time.time() * 10**6))
        # One row with a wild date must not pull the trailing windows away from the rest.
        now = now if counts[0].window <= now else _NEVER
        counts = [count for count in counts if count.window <= now]
        model = _in_service(counts)
        counts = [count for count in counts if count.model == model]
        end = min(now - job.label_delay, counts[-1].window + 1)
        wanted = range(end - job.warmup, counts[-1].window + 1)
        files = [
            file
            for file, each in census.items()
            if any(c.model == model and c.window in wanted for c in each)
        ]
        return cls(job, model, end, [count for count in counts if count.window in wanted], files)

    @property
    def windows(self) -> Windows:
        return Windows.parse(self.job.window)

    @property
    def recipe(self) -> str:
        """Changes with any setting that a map depends on."""
        return key_of(_values(self.job, CalibrationColumns), _values(self.job, FitSettings), self.predictor)

    @property
    def attempt(self) -> str:
        """Changes with whatever could make a recalibration come out differently."""
        finished = [count for count in self.counts if count.window < self.end]
        return key_of(
            self.recipe, _values(self.job, PolicySettings), _values(self.job, GateSettings), finished
        )

    def rows_in(self, windows: range) -> int:
        return sum(count.rows for count in self.counts if count.window in windows)

    def source(self, pool: Pool, layout: Layout | None = None) -> Source:
        """Open the rows of the model in service, with a stored layout or else the job's own."""
        source = _open(self.job, self.files, pool, layout)
        source = source.where(partial(_of_model, self.model)) if self.job.model_version else source
        return self.within(source, range(self.end - self.job.warmup, self.counts[-1].window + 1))

    def within(self, source: Source, windows: range) -> Source:
        return between(source, self.windows.start(windows.start), self.windows.start(windows.stop))


def between(source: Source, start: int, stop: int = _NEVER) -> Source:
    return source.where(partial(_between, start, stop))


def stamp_of(file: File) -> str:
    return key_of(file.url, file.stamp)


def _in_service(counts: Sequence[Count]) -> str | None:
    """Of the models in the newest window, return the last to come, so that two do not alternate."""
    firsts = {count.model: count.first for count in reversed(counts)}
    newest = [count.model for count in counts if count.window == counts[-1].window]
    return max(newest, key=lambda model: (model is not None, firsts[model], model))


def _open(job: WatchJob, files: Sequence[File], pool: Pool, layout: Layout | None = None) -> Source:
    return Source.open(job.model_copy(update={"data": [file.url for file in files]}), pool, layout)


def _values(job: WatchJob, part: type[Settings]) -> object:
    return job.model_dump(mode="json", include=set(part.model_fields))


def _of_model(model: str | None, rows: Rows) -> Bools:
    models, codes = models_of(rows)
    return np.array([each == model for each in models], bool)[codes]


def _between(start: int, stop: int, rows: Rows) -> Bools:
    assert rows.time is not None
    return (rows.time >= start) & (rows.time < stop)
