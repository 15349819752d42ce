"""List, promote, roll back and prune a model's versions."""

from datetime import UTC, datetime, timedelta

from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.base import StoreJob
from otcp_dist.settings.versions import PromoteJob, PruneJob, RollbackJob
from otcp_dist.store.history import awaiting_labels
from otcp_dist.store.record.pruning import prune_history
from otcp_dist.store.versions import Store, version_name

_LEAST_PATIENCE = 30
"""Rows that are known to be pending keep their version for at least this many days of later rows."""


def versions(job: StoreJob, session: Session) -> Result:
    listed = [
        {"version": info.version, "status": info.status, "created": info.created}
        | {name: info.facts.get(name) for name in ("method", "confidence", "rows")}
        | {"reason": info.reason}
        for info in Store(job.store, job.name).versions()
    ]
    return {
        "current": next((each["version"] for each in listed if each["status"] == "current"), None),
        "versions": listed,
    }


def promote(job: PromoteJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    if job.gate is not None:
        from otcp_dist.jobs.policy.promote import promote_if_sound

        return promote_if_sound(job, store, session)
    store.promote(job.version, job.reason)
    return {"version": version_name(job.version), "current": version_name(job.version)}


def rollback(job: RollbackJob, session: Session) -> Result:
    return {"current": Store(job.store, job.name).rollback(job.reason)}


def prune(job: PruneJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    # The monitor knows only of the scores that it was shown, so recent service counts as well.
    since = datetime.now(UTC) - timedelta(days=job.label_days)
    recent = {v.version for v in store.versions() if v.retired and datetime.fromisoformat(v.retired) > since}
    waiting = recent | awaiting_labels(store, max(job.label_days, _LEAST_PATIENCE))
    spared = [version for version in store.prunable(job.keep) if version in waiting]
    pruned = (store.prunable if job.dry_run else store.prune)(job.keep, waiting)
    notes = ["This was a dry run: nothing was deleted."] if job.dry_run else []
    if recent.intersection(spared):
        notes.append(f"Versions current in the last {job.label_days:g} days were spared; see --label-days.")
    result = {"current": store.current(), "pruned": pruned, "awaiting_labels": spared, "notes": notes}
    return result | prune_rows(job, session)


def prune_rows(job: PruneJob, session: Session) -> Result:
    """Keep only the totals of the windows that are older than `history_days`, if that is set."""
    if job.history_days is None:
        return {}
    store, before = Store(job.store, job.name), datetime.now(UTC) - timedelta(days=job.history_days)
    return {
        "history_rows_pruned": session.stage(
            "prune history", prune_history, store, before.timestamp(), job.dry_run
        )
    }
