"""Watch: monitor the rows that have come since the current version, and say if a recalibration is due."""

from otcp_dist.jobs.monitor.job import monitor_source
from otcp_dist.jobs.serve.recent import Recent, between, stamp_of
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import alarm_stands
from otcp_dist.store.versions import Store


def run(job: WatchJob, session: Session) -> Result:
    """`due` is None, or a key that stays the same until a recalibration would have other rows to read."""
    store = Store(job.store, job.name)
    recent = session.stage("survey", Recent.survey, job, store, session.pool)
    current = load_current(store, session)
    if why := misfit(current, recent):
        result: Result = {"verdict": why, "alarm": False, "version": current and current.version}
    else:
        assert current is not None
        result = monitor_recent(current, recent, store, session)
    wanted = why or (result["alarm"] and job.policy != "never")
    due = key_of(result["version"], recent.attempt) if wanted and not tried(store, recent) else None
    return result | {"due": due, "notes": [*result.get("notes", ()), *recent.notes]}


def load_current(store: Store, session: Session) -> Calibration | None:
    name = store.current()
    return session.stage("load", Calibration.load, store, name) if name else None


def misfit(current: Calibration | None, recent: Recent) -> str | None:
    """Return why the current version cannot go on serving these rows, whatever its coverage."""
    if current is None:
        return "There was no version yet."
    if recent.job.model_version and current.facts.model_version != recent.model:
        return f"{current.version} was not calibrated for model version {recent.model}."
    if current.facts.recipe not in (None, recent.recipe):
        return f"The settings have changed since {current.version}."
    return None


def tried(store: Store, recent: Recent) -> str | None:
    """Return the version that was made from these same rows and judged, if there is one."""
    attempt = recent.attempt
    made = store.versions() if store.exists() else []
    return next(
        (v.version for v in made if v.facts.get("attempt") == attempt and v.status != "candidate"), None
    )


def monitor_recent(current: Calibration, recent: Recent, store: Store, session: Session) -> Result:
    version = str(current.version)
    key = key_of(
        version, recent.job.window, recent.counts[-1].window, [stamp_of(file) for file in recent.files]
    )
    if (verdict := recall(store, "watch", key)) is not None:
        notes = ["The data has not changed, so none of it was read."]
        return {"verdict": verdict, "alarm": alarm_stands(store, version), "version": version, "notes": notes}
    source = session.stage("plan", recent.source, session.pool, current.layout)
    if span := current.facts.time_range:
        source = between(source, span[1] + 1)
    result = monitor_source(source, current, store, recent.windows, session)
    remember(store, "watch", key, result["verdict"])
    return result
