"""Recalibrate: take one step of the loop on the rows that have arrived, and say what came of it."""

from otcp_dist.errors import InputError
from otcp_dist.jobs import versions as version_jobs
from otcp_dist.jobs.policy.loop import describe_pooled
from otcp_dist.jobs.policy.step import Outcome, step
from otcp_dist.jobs.policy.stored import StoredVersions
from otcp_dist.jobs.serve.arrived import Arrived
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.serve import RecalibrateJob
from otcp_dist.settings.versions import PruneJob
from otcp_dist.store.versions import Store


def run(job: RecalibrateJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    stream, versions = Arrived.gather(job, store, session), StoredVersions(store)
    outcome = step(stream, versions, stream.rules, session)

    current = outcome.observed.current
    result: Result = {"version": None, "current": current.version if current else None, "refused": False}
    result |= {"confidence": outcome.level} | stream.findings()
    if stream.review.get("alarm"):
        result["drift"] = {key: stream.review[key] for key in ("version", "verdict")}
    if outcome.failure:
        return result | _stalled(outcome, outcome.failure, stream)
    if outcome.candidate is None or outcome.verdict is None:
        return result | {"skipped": outcome.observed.skipped}

    candidate = outcome.candidate
    result |= versions.describe(str(candidate.calibration.version), outcome.verdict)
    result |= {"refit": not candidate.keeps_map, "rows_threshold": candidate.calibration.facts.rows_threshold}
    if candidate.calibration.layout.grouped:
        result["pooled_groups"] = list(candidate.pooled)
        result["notes"] += describe_pooled(candidate.pooled)
    if job.keep is not None:
        result["pruned"] = session.stage("prune", version_jobs.prune, PruneJob.of(job), session)["pruned"]
    else:
        version_jobs.prune_rows(PruneJob.of(job, keep=0), session)
    return result


def _stalled(outcome: Outcome, failure: InputError, stream: Arrived) -> Result:
    """Settings that have worked before only wait for more rows, as after a retrain. Others are at fault."""
    current = outcome.observed.current
    if current is None or not stream.has_recipe(current):
        raise failure
    why = f"No new version could be made, so {current.version} goes on serving. {failure}"
    return {"skipped": why, "stalled": why}
