"""Calibrate: plan the table, build a predictor, and publish it as a version."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from otcp_dist.jobs.calibrate.facts import summary
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.jobs import CalibrateJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store


class Calibrator(Protocol):
    """A module that splits a task's rows and runs its passes, such as `by_rows`."""

    def build(self, source: Source, settings: FitSettings, session: Session) -> Calibration: ...

    def fit(self, source: Source, settings: FitSettings, session: Session) -> Calibration: ...

    def renew(self, calibration: Calibration, source: Source, session: Session) -> Calibration: ...


def run(job: CalibrateJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    source = session.stage("plan", Source.open, job, session.pool)
    calibration = build(source, FitSettings.of(job), session).with_facts(fingerprint=source.table.fingerprint)
    calibration = session.stage("publish", calibration.publish, store, job.promote)
    return {"version": calibration.version, "store": store.url, "name": job.name, **summary(calibration)}


def build(source: Source, settings: FitSettings, session: Session) -> Calibration:
    """Fit on some of the source's rows, and take thresholds from the others."""
    source.layout.task.check(settings)
    return _calibrator(source).build(source, settings, session)


def fit(source: Source, settings: FitSettings, session: Session) -> Calibration:
    """Fit on all of the source's rows. The result has no thresholds until it is renewed."""
    source.layout.task.check(settings)
    return _calibrator(source).fit(source, settings, session)


def renew(
    calibration: Calibration, source: Source, session: Session, groups: Collection[str] | None = None
) -> Calibration:
    """Keep the fit, and take new thresholds from all of the source's rows, which it must never have seen.

    `groups` are those that get a threshold of their own. By default they stay as they are.
    """
    if groups is not None and calibration.layout.grouped:
        calibration = replace(calibration, predictor=calibration.predictor.regrouped(groups))
    return _calibrator(source).renew(calibration, source, session)


def _calibrator(source: Source) -> Calibrator:
    return cast(Calibrator, import_module(source.layout.task.calibrator))
