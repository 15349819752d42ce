"""Recalibrate: ask the policy, make a candidate from the trailing windows, and put it through the gate."""

import numpy as np

from otcp_dist.arrays import Bools
from otcp_dist.errors import InputError
from otcp_dist.jobs import versions
from otcp_dist.jobs.calibrate.job import build, renew
from otcp_dist.jobs.policy import gate
from otcp_dist.jobs.policy.regroup import regrouped
from otcp_dist.jobs.serve.recent import Recent
from otcp_dist.jobs.serve.watch import load_current, misfit, monitor_recent, tried
from otcp_dist.monitoring.policy import Plan, Policy
from otcp_dist.runtime.hashing import even_sample
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.serve import RecalibrateJob
from otcp_dist.settings.versions import PruneJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import drift_since
from otcp_dist.store.versions import Store
from otcp_dist.tasks.rows import Rows

_ENOUGH_TO_FIT = 1000


def run(job: RecalibrateJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    recent = session.stage("survey", Recent.survey, job, store, session.pool)
    current = load_current(store, session)
    why = misfit(current, recent)
    result: Result = {"version": None, "current": current and current.version, "refused": False}
    result["notes"] = list(recent.notes)
    usable, since = None if why else current, None
    if usable:
        # First, since rows that a new version has learned from can no longer test the old one.
        watched = monitor_recent(usable, recent, store, session)
        if watched["alarm"]:
            since, why = drift_since(store, watched["version"]), watched["verdict"]
            result["drift"] = {"version": watched["version"], "verdict": why}
    plan = _policy(recent).plan(
        recent.end + job.label_delay, _map_end(usable, recent), since is not None, since
    )
    if skipped := _why_not(plan, since, recent, store):
        return result | {"skipped": skipped}
    assert plan is not None
    result |= _carry_out(current, recent, store, session, why or "On schedule.", plan)
    if job.keep is not None:
        result["pruned"] = session.stage("prune", versions.prune, PruneJob.of(job), session)["pruned"]
    return result


def _map_end(current: Calibration | None, recent: Recent) -> int | None:
    """Return the first window after all that the current map saw."""
    if current is None:
        return None
    if (last := current.facts.map_until or (current.facts.time_range or [None])[-1]) is None:
        # A map of unknown age may have seen any row, so it is due for a refit and never gets a new threshold.
        return recent.end - recent.job.warmup - recent.job.refit_every
    return recent.windows.index(int(last)) + 1


def _why_not(plan: Plan | None, since: int | None, recent: Recent, store: Store) -> str | None:
    if plan is None:
        return f"The policy ({recent.job.policy}) asks for nothing now."
    if earlier := tried(store, recent):
        return f"The data has not changed since {earlier} was made from it."
    if not recent.rows_in(plan.threshold):
        return "No window with true values has ended yet."
    if since is not None and since >= recent.end and recent.job.policy == "alarm":
        return "The drift began in a window that has not ended yet."
    return None


def _carry_out(
    current: Calibration | None, recent: Recent, store: Store, session: Session, why: str, plan: Plan
) -> Result:
    kept = current if plan.fit is None else None
    source = session.stage("plan", recent.source, session.pool, kept.layout if kept else None)
    newest = recent.within(source, plan.threshold)
    holdout = session.stage("hold out", gate.Holdout.of, newest, session.pool)
    try:
        candidate, map_end = _candidate(plan, kept, source.where(holdout.leaves), recent, session)
    except InputError:
        # A group may have dwindled since the map's rows. The newest rows alone choose groups anew.
        start = recent.end - _policy(recent).recent if kept else plan.threshold.start
        source = recent.within(recent.source(session.pool), range(start, recent.end)).where(holdout.leaves)
        candidate, map_end, kept = build(source, FitSettings.of(recent.job), session), recent.end, None
    facts = {
        "model_version": recent.model,
        "recipe": recent.recipe,
        "attempt": recent.attempt,
        "map_until": recent.windows.start(map_end) - 1,
        "fingerprint": None,
    }
    candidate = session.stage("publish", candidate.with_facts(**facts).publish, store, False)
    held_rows = recent.rows_in(plan.threshold) // gate.HELD_ONE_IN
    held = newest.where(holdout.holds)
    verdict = session.stage("gate", gate.judge, candidate, current, held, held_rows, recent.job, session.pool)
    decision = verdict.enact(store, str(candidate.version), current.version if current else None, why)
    return decision | {"refit": kept is None, "rows_threshold": candidate.facts.rows_threshold}


def _candidate(
    plan: Plan, kept: Calibration | None, source: Source, recent: Recent, session: Session
) -> tuple[Calibration, int]:
    """Return the candidate, and the first window after all that its map saw."""
    settings, newest = FitSettings.of(recent.job), recent.within(source, plan.threshold)
    if plan.fit is None:
        map_end = _map_end(kept, recent)
        assert kept is not None
        assert map_end is not None
        return renew(kept, newest, session), map_end
    if recent.rows_in(plan.fit) < min(_ENOUGH_TO_FIT, recent.rows_in(plan.threshold)):
        # A young model has little before its newest windows, so all its rows are split by block.
        return build(recent.within(source, range(plan.fit.start, recent.end)), settings, session), recent.end
    past = recent.within(source, plan.fit)
    fitted = regrouped(
        build(past, settings, session), past.where(_as_if_gated), _policy(recent), session.pool
    )
    return renew(fitted, newest, session), plan.fit.stop


def _as_if_gated(rows: Rows) -> Bools:
    """Groups must be large enough for a threshold without the share of rows that the gate holds out."""
    return np.isin(np.arange(len(rows)), even_sample(rows.position, 1 / gate.HELD_ONE_IN), invert=True)


def _policy(recent: Recent) -> Policy:
    return Policy(PolicySettings.of(recent.job))
