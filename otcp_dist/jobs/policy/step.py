"""One step of the loop: observe, plan, fit, gate, and set the level. Backtests and schedules share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from otcp_dist.errors import InputError
from otcp_dist.jobs.policy.candidate import Candidate, refitted, renewed
from otcp_dist.jobs.policy.gate import Gate, Verdict
from otcp_dist.jobs.policy.loop import Refusal, Stream, Versions
from otcp_dist.jobs.policy.trailing import Trailing
from otcp_dist.monitoring.policy import Plan, Policy
from otcp_dist.runtime.session import Session
from otcp_dist.settings.base import Settings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.versions import GateSettings
from otcp_dist.store.cache import key_of
from otcp_dist.store.calibration import Calibration


@dataclass(frozen=True)
class Rules:
    """The settings of a step."""

    policy: Policy
    fit: FitSettings
    gate: GateSettings

    @classmethod
    def of(cls, job: Settings) -> Self:
        return cls(Policy(PolicySettings.of(job)), FitSettings.of(job), GateSettings.of(job))


@dataclass(frozen=True)
class Observation:
    """How things stand before anything is learned."""

    current: Calibration | None
    misfit: str | None
    """Why a new version is needed, whatever the current one covers."""
    drift_since: int | None
    """The window in which the drift began, if an alarm stands."""
    counts: Mapping[int, int]
    """The rows in each finished window that is not broken."""
    attempt: str
    """Changes with whatever could make a recalibration come out differently."""
    plan: Plan | None
    skipped: str | None
    """Why there is no plan."""


@dataclass(frozen=True)
class Outcome:
    observed: Observation
    serving: Calibration | None
    """The current version after the step."""
    level: float | None = None
    """The level at which it serves the next window."""
    candidate: Candidate | None = None
    verdict: Verdict | None = None
    failure: InputError | None = None
    """Why the plan gave no candidate, such as too few rows."""


def step(stream: Stream, versions: Versions, rules: Rules, session: Session) -> Outcome:
    observed = observe(stream, versions, rules)
    outcome = Outcome(observed, observed.current)
    if observed.plan is not None:
        trailing = Trailing(stream, rules.policy, observed.plan, observed.counts)
        outcome = _recalibrate(trailing, observed, versions, rules, session)
    if outcome.serving is None:
        return outcome
    level = stream.controller_level(outcome.serving) if rules.policy.follows_controller else None
    return replace(outcome, level=level or outcome.serving.predictor.confidence)


def observe(stream: Stream, versions: Versions, rules: Rules) -> Observation:
    """Count the new rows against the versions that served them, and plan. `watch` stops after this."""
    current, policy = versions.current(), rules.policy
    # This comes first, since rows that a new version has learned from can no longer test the old one.
    drift_since = stream.observe(current) if current else None
    misfit = _misfit(current, stream)

    # A version that was made by hand keeps its own level until its map is refitted.
    confidence = max(rules.fit.confidence, current.predictor.confidence if current and not misfit else 0)
    finished = stream.finished(policy.horizon(confidence))
    sound = {window: totals for window, totals in finished.items() if window not in stream.broken}
    counts = {window: rows for window, (rows, _) in sound.items()}
    settings = [each.model_dump(mode="json") for each in (policy.settings, rules.gate)]
    attempt = key_of(stream.recipe, stream.model, settings, sorted(sound.items()))

    plan = None
    skipped: str | None = "No window with sound true values has ended yet."
    if counts:
        plan = policy.plan(counts, confidence, anew=misfit is not None, drift_since=drift_since)
        skipped = _why_not(plan, versions.made_from(attempt), policy)
    if plan and current and not misfit and not skipped and _has_seen_all(current, plan, policy):
        skipped = f"{current.version} has seen every window that has ended."
    return Observation(current, misfit, drift_since, counts, attempt, None if skipped else plan, skipped)


def _misfit(current: Calibration | None, stream: Stream) -> str | None:
    if current is None:
        return "There was no version yet."
    if stream.model is not None and current.facts.model_version != stream.model:
        return f"{current.version} was not calibrated for model version {stream.model}."
    if not stream.has_recipe(current):
        return f"The settings have changed since {current.version}."
    return None


def _why_not(plan: Plan | None, earlier: str | None, policy: Policy) -> str | None:
    if plan is None:
        return f"The policy ({policy.settings.policy}) asks for nothing now."
    if earlier is not None:
        return f"The sound data has not changed since {earlier} was made from it."
    return None


def _has_seen_all(current: Calibration, plan: Plan, policy: Policy) -> bool:
    """Whether a map that was made by hand has left no window for a threshold yet."""
    map_end = _map_end(current, plan, policy)
    is_by_hand = current.facts.map_until is None
    return policy.rolls and is_by_hand and map_end is not None and map_end >= plan.windows.stop


def _map_end(current: Calibration, plan: Plan, policy: Policy) -> int | None:
    """Return the first window after all that a map saw, or None if it may have seen any row."""
    last = current.facts.map_until
    if last is None and current.facts.time_range:
        last = current.facts.time_range[1]
    if last is None:
        return None
    map_end = policy.windows.index(last) + 1
    # A time far ahead of the data was mistyped, and must not hold the map in place until then.
    return map_end if map_end <= plan.windows.stop + policy.settings.label_delay + policy.recent else None


def _recalibrate(
    trailing: Trailing, observed: Observation, versions: Versions, rules: Rules, session: Session
) -> Outcome:
    windows, end, refusals = rules.policy.windows, trailing.plan.windows.stop, versions.refusals()
    try:
        candidate = _renewed(trailing, observed, refusals, session)
        if candidate is None:
            candidate = refitted(observed.current, rules.fit, trailing, session)
    except InputError as error:
        return Outcome(observed, observed.current, failure=error)
    calibration = candidate.calibration.at(None).with_facts(
        model_version=trailing.stream.model,
        recipe=trailing.stream.recipe,
        attempt=observed.attempt,
        map_until=windows.start(candidate.map_end) - 1,
        made_at=windows.start(end),
        fingerprint=None,
    )
    gate = Gate(
        calibration,
        versions.sound(),
        newest=trailing.newest,
        unseen=partial(trailing.held_out, candidate.held_times),
        settings=rules.gate,
        recent=rules.policy.recent,
        keeps_map=candidate.keeps_map,
        refused_since=_refused_since(refusals, range(candidate.threshold_start, end), rules.policy),
    )
    verdict = session.stage("gate", gate.verdict)
    verdict = replace(verdict, reason=f"{_occasion(observed, rules.policy)} {verdict.reason}")
    calibration = session.stage("publish", versions.add, calibration, verdict)
    serving = calibration if verdict.passed else observed.current
    return Outcome(observed, serving, candidate=replace(candidate, calibration=calibration), verdict=verdict)


def _renewed(
    trailing: Trailing, observed: Observation, refusals: Sequence[Refusal], session: Session
) -> Candidate | None:
    """Return the current map with new thresholds, or None if a new map is due."""
    current, policy, own = observed.current, trailing.policy, trailing.stream.layout
    if current is None or observed.misfit or not policy.rolls:
        return None
    map_end = _map_end(current, trailing.plan, policy)
    if map_end is None or (own.grouped and not current.layout.grouped):
        return None
    # While a new map keeps being refused, the old one must go on getting new thresholds.
    lately = policy.windows.start(trailing.plan.windows.stop - policy.recent)
    kept_until = policy.windows.start(map_end) - 1
    was_refused = any(lately < each.made_at and each.map_until != kept_until for each in refusals)
    return renewed(current, map_end, not was_refused, trailing, session)


def _refused_since(refusals: Sequence[Refusal], thresholds: range, policy: Policy) -> int | None:
    """Return the windows between the first of an unbroken series of refusals and these threshold windows."""
    first = thresholds.stop
    for refusal in reversed(refusals):
        end = policy.windows.index(refusal.made_at)
        if not refusal.stands or first - end > max(policy.recent, len(thresholds)):
            break
        first = end
    return thresholds.start - first if first < thresholds.stop else None


def _occasion(observed: Observation, policy: Policy) -> str:
    if observed.misfit:
        return observed.misfit
    if observed.drift_since is not None:
        return f"Alarm: coverage has been too low since {policy.windows.in_words(observed.drift_since)}."
    return "On schedule."
