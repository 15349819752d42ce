"""A version's recipe: the settings that its fit depends on. When they change, it is fitted again."""

from fnmatch import fnmatchcase

from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.reading import ReadingSettings
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of
from otcp_dist.store.calibration import Calibration
from otcp_dist.tables.names import loose

_PREFIX = "2-"
"""Recipes of format 1 lack it. They were digests of every setting, so no two releases agree on them."""
_NO_BEARING = {*ReadingSettings.model_fields, "id", "time", "max_iterations"} - {"features"}
"""These say how to read the rows, or when to give up. A model counts by its fingerprint, not its path."""


def recipe_of(job: WatchJob, model_fingerprint: str | None) -> str:
    """Return a digest of the settings that are not at their defaults. A new setting does not change it."""
    return _PREFIX + key_of(_chosen(job), model_fingerprint)


def same_recipe(calibration: Calibration, job: WatchJob, model_fingerprint: str | None) -> bool:
    """Whether a version suits the job's settings. One that was calibrated by hand is taken to."""
    recipe = calibration.facts.recipe
    if recipe is None or recipe.startswith(_PREFIX):
        return recipe in (None, recipe_of(job, model_fingerprint))
    return calibration.layout.model_fingerprint == model_fingerprint and _suits_format_1(calibration, job)


def _chosen(job: WatchJob) -> dict[str, object]:
    names = {*CalibrationColumns.model_fields, *FitSettings.model_fields} - _NO_BEARING
    return job.model_dump(mode="json", include=names, exclude_defaults=True)


def _suits_format_1(calibration: Calibration, job: WatchJob) -> bool:
    """Compare the job with the settings and the columns that the version itself has stored."""
    layout, stored = calibration.layout, calibration.details.settings
    # The default of adapt_method has changed since, which is no choice of the user's.
    compared = stored.keys() - _NO_BEARING - ({"adapt_method"} - job.model_fields_set)
    if job.model_dump(mode="json", include=compared) != {name: stored[name] for name in compared}:
        return False
    named = {"target": layout.truths, "score": layout.truths, "label": layout.truths}
    named |= {"features": layout.model_features, "adapt": layout.features}
    named |= dict.fromkeys(("prediction", "probability"), tuple(filter(None, layout.predictions)))
    named |= {"block": (layout.block or "",), "model_version": (layout.model_version or "",)}
    named["group"] = (layout.truths[0], "label") if layout.group_by_label else (layout.group or "",)
    chosen = _chosen(job)
    if chosen.get("adapt") in (["off"], ["auto"]):
        del chosen["adapt"]
    in_use = {"group": layout.grouped, "block": layout.block, "adapt": layout.features}
    if any(used and name not in chosen for name, used in in_use.items()):
        return False
    return all(
        name in named and _all_match(chosen[name], named[name]) for name in chosen.keys() - stored.keys()
    )


def _all_match(patterns: object, columns: tuple[str, ...]) -> bool:
    """Whether each name or glob stands for some of these columns."""
    return all(
        any(
            loose(column) == loose(pattern) or fnmatchcase(column.lower(), pattern.lower())
            for column in columns
        )
        for pattern in map(str, patterns if isinstance(patterns, list) else [patterns])
    )
