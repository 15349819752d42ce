"""A layout says which column plays which part. A stored version remembers it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.model import Model, bind_model, open_model
from otcp_dist.tables.names import Columns, listing, loose
from otcp_dist.tables.partition import MapTasks
from otcp_dist.tables.table import Table
from otcp_dist.tasks import roles
from otcp_dist.tasks.roles import Task

MAX_OUTPUTS = 64
MAX_CLASSES = 1_000
MAX_FEATURES = 256
_THIS_RUN = ("model", "extra", "skip_invalid")


@dataclass(frozen=True)
class Layout:
    """The columns of one task. `truths` and `predictions` are in the order of `names`."""

    task: Task
    names: tuple[str, ...]
    """The outputs, the classes or the scores."""
    truths: tuple[str, ...] = ()
    """The true values, the label column or the ready scores. Empty if the table has predictions only."""
    predictions: tuple[str | None, ...] = ()
    """Predictions or probabilities. Of two classes one may have None: it gets what the other leaves."""
    features: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    group_by_label: bool = False
    """Each class is a group. `group` is then None."""
    time: str | None = None
    block: str | None = None
    model_version: str | None = None
    model_fingerprint: str | None = None
    model_features: tuple[str, ...] = ()
    model: Model | None = field(default=None, compare=False)
    extra: tuple[str, ...] = field(default=(), compare=False)
    skip_invalid: bool = field(default=False, compare=False)

    @property
    def has_truth(self) -> bool:
        return bool(self.truths)

    def to_json(self) -> dict[str, Any]:
        """Return what a version stores. A model is never loaded on a store's word, so it is left out."""
        stored = {name: value for name, value in asdict(self).items() if name not in _THIS_RUN}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stored.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Layout:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**values)

    def carrying(self, columns: Iterable[str]) -> Layout:
        """Also read these columns, into `Rows.extra` under the names given here."""
        return replace(self, extra=tuple(dict.fromkeys([*self.extra, *columns])))

    def bind(self, table: Table, settings: ColumnSettings) -> Layout:
        """Fit this layout to another table. Flags win over remembered names, and those over the defaults."""
        model = bind_model(table, settings, self.model_fingerprint, self.model_features)
        computed = roles.computed_columns(self.task, self.names, model) if model else ()
        columns = _with(table.columns, computed)
        predictions = computed or roles.bind_predictions(
            columns, settings, self.task, self.names, self.predictions, bool(self.model_fingerprint)
        )
        renamed = dict(zip(self.predictions, predictions, strict=True))
        advice = "The version was calibrated with it, so add it to the table."
        return replace(
            self,
            truths=roles.bind_truths(table.columns, settings, self.task, self.names, self.truths),
            predictions=predictions,
            features=tuple(columns.require(renamed.get(name) or name, advice) for name in self.features),
            group=self.group and columns.require(self.group, advice),
            id=_optional(columns, "--id", settings.id, self.id, "id"),
            time=_optional(columns, "--time", settings.time, self.time),
            block=_optional(columns, "--block", getattr(settings, "block", None), self.block),
            model_version=_optional(columns, "--model-version", settings.model_version, self.model_version),
            model=model,
            skip_invalid=settings.skip_invalid,
        )


def resolve_layout(table: Table, settings: ColumnSettings, map_tasks: MapTasks = map) -> Layout:
    """Work out the task and its columns for a calibration, from the flags and the default names."""
    model = open_model(table, settings)
    task = roles.choose_task(table.columns, settings, model)
    names, truths, predictions = roles.assign(table, settings, task, model, map_tasks)
    _check_names(task, names, table.name)
    columns = _with(table.columns, [name for name in predictions if name] if model else ())
    group = getattr(settings, "group", None)
    by_label = task == "classification" and loose(group or "") in ("label", loose(truths[0]))
    layout = Layout(
        task,
        names,
        truths,
        predictions,
        features=tuple(column for _, column in columns.select(getattr(settings, "adapt", ()), "--adapt")),
        id=_optional(columns, "--id", settings.id, "id"),
        group=None if by_label else _optional(columns, "--group", group),
        group_by_label=by_label,
        time=_optional(columns, "--time", settings.time),
        block=_optional(columns, "--block", getattr(settings, "block", None)),
        model_version=_optional(columns, "--model-version", settings.model_version),
        model_fingerprint=model.fingerprint if model else None,
        model_features=model.features if model else (),
        model=model,
        skip_invalid=settings.skip_invalid,
    )
    _check_inputs(layout)
    return layout


def _with(columns: Columns, computed: Sequence[str]) -> Columns:
    """Add the columns that a model computes, in place of any that the table has under those names."""
    keys = {loose(name) for name in computed}
    return Columns([*(name for name in columns.names if loose(name) not in keys), *computed], columns.where)


def _optional(columns: Columns, flag: str, given: str | None, *fallbacks: str | None) -> str | None:
    if given:
        return columns.require(given, f"Check {flag}.")
    return next(filter(None, (columns.find(name) for name in fallbacks if name)), None)


def _check_names(task: Task, names: tuple[str, ...], where: str) -> None:
    if task == "classification" and len(names) > MAX_CLASSES:
        raise InputError(
            f"{where} has {len(names):,} classes; the limit is {MAX_CLASSES:,}. Merge rare classes."
        )
    if task != "classification" and len(names) > MAX_OUTPUTS:
        what, flag = ("outputs", "--target") if task == "regression" else ("scores", "--score")
        raise InputError(
            f"{where} has {len(names):,} {what}; the limit is {MAX_OUTPUTS}. Choose some with {flag}, "
            "and calibrate the others under another --name."
        )
    repeated = [name for name in dict.fromkeys(names) if names.count(name) > 1]
    if repeated:
        raise InputError(f"{where}: several columns stand for {listing(repeated)}. Rename or drop one.")


def _check_inputs(layout: Layout) -> None:
    if len(layout.features) > MAX_FEATURES:
        raise InputError(
            f"--adapt names {len(layout.features):,} columns; the limit is {MAX_FEATURES}. Name fewer, "
            "or add a column that sums them up."
        )
    inputs = {
        "--adapt": layout.features,
        "--group": (layout.group,),
        "--features": layout.model_features,
        "--probability" if layout.task == "classification" else "--prediction": layout.predictions,
    }
    for flag, columns in inputs.items():
        if leaked := [name for name in layout.truths if name in columns]:
            raise InputError(
                f"{flag} takes in {listing(leaked)}, which is unknown at prediction time. Leave it out."
            )
