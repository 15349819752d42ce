"""`promote --gate`: put a stored version through the gate, on a table of the user's."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from otcp_dist.errors import InputError
from otcp_dist.jobs.checks import require_truth
from otcp_dist.jobs.policy.gate import COVERAGE_ROWS, Gate
from otcp_dist.jobs.policy.sampling import sample_known
from otcp_dist.jobs.policy.stored import StoredVersions
from otcp_dist.monitoring.policy import Policy
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.versions import PromoteJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


def promote_if_sound(job: PromoteJob, store: Store, session: Session) -> Result:
    candidate, versions = Calibration.load(store, job.version), StoredVersions(store)
    reading = job.model_copy(update={"data": job.gate})
    source = session.stage("plan", Source.open, reading, session.pool, candidate.layout)
    require_truth(source)
    if source.table.fingerprint == candidate.facts.fingerprint:
        raise InputError(
            f"{candidate.version} was calibrated on {source.name}. Give --gate rows that it has not seen."
        )
    own_rows = session.stage("read", _sample, source, session)
    if own_rows is None:
        raise InputError(f"{source.name} has no rows with true values. Give --gate some.")

    @cache
    def read(layout: Layout) -> Rows[Any] | None:
        if layout == candidate.layout:
            return own_rows
        try:
            return _sample(Source.open(reading, session.pool, layout), session)
        except InputError:  # An earlier version may need columns that the table lacks.
            return None

    gate = Gate(candidate, versions.sound(), read, read, job, Policy(PolicySettings.parse({})).recent)
    verdict = session.stage("gate", gate.verdict)
    verdict = replace(verdict, reason=f"{job.reason} {verdict.reason}".strip())
    versions.enact(str(candidate.version), verdict)
    return versions.describe(str(candidate.version), verdict)


def _sample(source: Source, session: Session) -> Rows[Any] | None:
    """Return an even sample of the rows with true values, in time order."""
    rows = sample_known(source, COVERAGE_ROWS / max(source.rows, 1), session.pool)
    return None if rows is None else rows.take(np.argsort(rows.clock, kind="stable"))
