"""The tasks, and which of them a table holds. A new task is one file, and one line here."""

from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.settings.base import flag
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns, listing
from otcp_dist.tasks.base import Task
from otcp_dist.tasks.classification import Classification
from otcp_dist.tasks.forecasts.task import Forecasts
from otcp_dist.tasks.regression import Regression
from otcp_dist.tasks.scores import Scores
from otcp_dist.tasks.tags import Tags

TASKS: tuple[type[Task[Any]], ...] = (
    Regression,
    Classification,
    Scores,
    Tags,
    Forecasts,
)


def choose_task(columns: Columns, settings: ColumnSettings, model: Model | None) -> type[Task[Any]]:
    """Go by the flags, then by the model, then by the default column names."""
    given = list(dict.fromkeys(name for task in TASKS for name in task.flags if getattr(settings, name)))
    candidates = [task for task in TASKS if set(given) <= set(task.flags)]
    if not candidates:
        raise InputError(
            f"{' and '.join(map(flag, given))} belong to different tasks. Give the flags of one."
        )
    if not settings.series:
        if settings.cutoff:
            raise InputError("--cutoff is for long tables of forecasts. Name their series with --series.")
        candidates = [task for task in candidates if task is not Forecasts]
        if model is None:
            _suggest_series(columns, given)
    if model:
        candidates = [task for task in candidates if task.suits(model)] or candidates
    if len(candidates) == 1:
        return candidates[0]
    present = {task: task.columns_present(columns, settings) for task in candidates}
    whole = [task for task in candidates if all(present[task])]
    if len(whole) > 1:
        names = " and for ".join(task.name for task in whole)
        flags = " or ".join(flag(task.flags[0]) for task in whole)
        raise InputError(f"{columns.where} has columns for {names}. Choose with {flags}.")
    # A task that is there in part goes on, to say which of its columns is missing.
    likely = whole or [task for task in candidates if any(present[task])]
    if likely or given or model:
        return (likely or candidates)[0]
    raise InputError(
        f"{columns.where} has no y_NAME with pred_NAME, no label or labels with p_CLASS or logit_CLASS, and "
        f"no s_NAME columns (it has {listing(columns.names)}). Name yours with --target and --prediction, "
        "--label and --probability, or --score."
    )


def _suggest_series(columns: Columns, given: list[str]) -> None:
    """A forecasting library's table has `y`, which alone would be taken for a regression's one output."""
    is_long = all(columns.find(name) for name in ("unique_id", "ds", "y"))
    if is_long and not given and not columns.matching("pred*"):
        raise InputError(f"{columns.where} looks like a long table of forecasts. Pass --series unique_id.")
