"""Watch: count the rows that have come, and say whether a recalibration is due."""

from otcp_dist.jobs.policy.step import observe
from otcp_dist.jobs.policy.stored import StoredVersions
from otcp_dist.jobs.serve.arrived import Arrived
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of
from otcp_dist.store.versions import Store


def run(job: WatchJob, session: Session) -> Result:
    """`due` is None, or a key that stays the same until a recalibration would have other rows to read."""
    store = Store(job.store, job.name)
    stream = Arrived.gather(job, store, session)
    observed = observe(stream, StoredVersions(store), stream.rules)
    version = observed.current.version if observed.current else None
    result: Result = {"alarm": False, "version": version} | stream.review
    if observed.misfit:
        result["verdict"] = f"{observed.misfit} {result.get('verdict', '')}".strip()
    is_urgent = observed.misfit is not None or observed.drift_since is not None
    result["due"] = key_of(version, observed.attempt) if is_urgent and observed.plan else None
    findings = stream.findings()
    return result | findings | {"notes": [*result.get("notes", ()), *findings["notes"]]}
