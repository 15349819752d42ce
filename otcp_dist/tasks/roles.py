"""Which task a table holds, and which columns are its true values and its predictions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

from otcp_dist.errors import InputError
from otcp_dist.settings.base import flag
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.arrow import distinct_text
from otcp_dist.tables.model import Model
from otcp_dist.tables.names import Columns, class_key, listing, loose
from otcp_dist.tables.partition import MapTasks, Partition
from otcp_dist.tables.table import Table
from otcp_dist.tables.values import MISSING_WORDS

Task: TypeAlias = Literal["regression", "classification", "scores"]
Assignment: TypeAlias = tuple[tuple[str, ...], tuple[str, ...], tuple[str | None, ...]]
"""The names, the true-value columns and the prediction columns."""

_PREFIXES = {"target": "y", "prediction": "pred", "probability": "p", "score": "s"}
_FIELDS: dict[Task, tuple[str, ...]] = {
    "regression": ("target", "prediction"),
    "classification": ("label", "probability"),
    "scores": ("score",),
}


def choose_task(columns: Columns, settings: ColumnSettings, model: Model | None) -> Task:
    """Go by the flags, then by the model, then by the default column names."""
    flagged = [task for task, fields in _FIELDS.items() if any(getattr(settings, name) for name in fields)]
    if len(flagged) > 1:
        given = [flag(name) for task in flagged for name in _FIELDS[task] if getattr(settings, name)]
        raise InputError(f"{' and '.join(given)} belong to different tasks. Give the flags of one.")
    if flagged or model:
        return flagged[0] if flagged else "classification" if model and model.classes else "regression"
    present = {task: [bool(_chosen(columns, settings, name)) for name in _FIELDS[task]] for task in _FIELDS}
    whole = [task for task in _FIELDS if all(present[task])]
    if len(whole) > 1:
        flags = " or ".join(flag(_FIELDS[task][0]) for task in whole)
        raise InputError(f"{columns.where} has columns for {' and for '.join(whole)}. Choose with {flags}.")
    if tasks := whole or [task for task in _FIELDS if any(present[task])]:
        return tasks[0]
    raise InputError(
        f"{columns.where} has no y_NAME with pred_NAME, no label with p_CLASS and no s_NAME columns (it has "
        f"{listing(columns.names)}). Name yours with --target and --prediction, --label and --probability, "
        "or --score."
    )


def _chosen(columns: Columns, settings: ColumnSettings, field: str) -> list[tuple[str, str]]:
    """Return (name, column) for what a flag selects, or else for what has its default prefix."""
    if field == "label":
        found = columns.require(settings.label, "Check --label.") if settings.label else columns.find("label")
        return [("label", found)] if found else []
    prefix = _PREFIXES[field]
    if patterns := getattr(settings, field):
        return columns.select(patterns, flag(field), prefix)
    bare = columns.find(prefix)
    return columns.matching(f"{prefix}_*") or ([(prefix, bare)] if bare else [])


def _required(columns: Columns, settings: ColumnSettings, field: str) -> list[tuple[str, str]]:
    if chosen := _chosen(columns, settings, field):
        return chosen
    default = "label" if field == "label" else f"{_PREFIXES[field]}_*"
    raise columns.missing(default, f"Calibration needs it: add it, or name yours with {flag(field)}.")


def assign(
    table: Table, settings: ColumnSettings, task: Task, model: Model | None, map_tasks: MapTasks
) -> Assignment:
    """Return the names and columns of a task, for a calibration."""
    stems, truths = zip(*_required(table.columns, settings, _FIELDS[task][0]), strict=True)
    if model:
        names = model.classes if task == "classification" else stems
        return names, truths, computed_columns(task, names, model)
    if task == "scores":
        return stems, truths, ()
    if task == "regression":
        return stems, truths, _paired_predictions(table.columns, settings, stems)
    classes, probabilities = zip(*_required(table.columns, settings, "probability"), strict=True)
    if len(classes) == 1:
        return _two_classes(table, truths[0], classes[0], probabilities[0], map_tasks)
    return classes, truths, probabilities


def computed_columns(task: Task, names: Sequence[str], model: Model) -> tuple[str, ...]:
    """Name the columns that a model's answers go into."""
    if task == "scores":
        raise InputError(
            "Ready scores need no model. Leave out --model, or name the true values with --target."
        )
    if task == "regression":
        return tuple(f"pred_{name}" for name in names)
    if not model.classes:
        raise InputError(
            f"--model {model.address} has no classes_. Give a fitted classifier with predict_proba."
        )
    if sorted(map(class_key, model.classes)) != sorted(map(class_key, names)):
        raise InputError(
            f"--model has the classes {listing(model.classes)}, not {listing(names)}. Recalibrate."
        )
    return tuple(f"p_{name}" for name in names)


def _paired_predictions(columns: Columns, settings: ColumnSettings, names: Sequence[str]) -> tuple[str, ...]:
    chosen = _chosen(columns, settings, "prediction")
    paired = _pair(names, chosen, settings.prediction, loose)
    for name, column in zip(names, paired, strict=True):
        if column is None:
            advice = (
                f"Add a prediction of {name}, name it with --prediction, or choose outputs with --target."
            )
            raise columns.missing(f"pred_{name}", advice)
    spare = [column for _, column in chosen if column not in paired]
    if spare and (settings.prediction or not settings.target):
        raise InputError(
            f"{columns.where} has no true values for {listing(spare)}. Add them, "
            "or choose outputs with --target."
        )
    return tuple(filter(None, paired))


def _pair(
    names: Sequence[str], chosen: list[tuple[str, str]], given: Sequence[str], key: Callable[[str], str]
) -> list[str | None]:
    """Match columns to names by their stems. Failing that, go by the order in which the user listed them."""
    exact = dict(chosen)
    alike = {key(stem): column for stem, column in chosen if stem not in names}
    paired = [exact.get(name) or alike.get(key(name)) for name in names]
    listed = len(given) == len(chosen) == len(names)
    bare = len(chosen) == len(names) == 1 and chosen[0][0] in _PREFIXES.values()
    numbered = bool(given) and [stem for stem, _ in chosen] == [str(i) for i in range(len(names))]
    in_order: list[str | None] = [column for _, column in chosen]
    agrees = all(column in (None, other) for column, other in zip(paired, in_order, strict=False))
    return in_order if (listed or bare or numbered) and agrees else paired


def _two_classes(table: Table, label: str, stem: str, column: str, map_tasks: MapTasks) -> Assignment:
    found = sorted(set().union(*map_tasks(partial(_some_labels, label), table.partitions)))
    labels = {class_key(name): name for name in found}
    if labels.keys() <= {"0", "1"}:
        pair = ("false", "true") if {"false", "true"} & set(found) else ("0", "1")
        labels = dict(zip("01", pair, strict=True))
    # By convention, a lone probability beside labels 0 and 1 (or -1 and 1) is that of 1.
    key = (
        "1"
        if class_key(stem) not in labels and labels.keys() in ({"0", "1"}, {"-1", "1"})
        else class_key(stem)
    )
    others = [name for other, name in labels.items() if other != key]
    if len(others) != 1:
        raise InputError(
            f"{table.name} has one probability column, {column}, and the labels {listing(found)}. Give a "
            "column p_CLASS for each class, or with two classes for one of them."
        )
    names = tuple(sorted([others[0], labels.get(key, stem)]))
    return names, (label,), tuple(None if name == others[0] else column for name in names)


def _some_labels(label: str, partition: Partition) -> set[str]:
    """Return the partition's labels, or enough of them to show that there are more than two."""
    labels: set[str] = set()
    for batch in partition.batches([label], 1 << 17):
        if label in batch.columns and len(labels) < 10:
            texts = distinct_text(batch.columns[label])[0].drop_null()[:20].to_pylist()
            labels.update(text for text in texts if text.lower() not in MISSING_WORDS - {"none"})
    return labels


def bind_truths(
    columns: Columns, settings: ColumnSettings, task: Task, names: Sequence[str], remembered: Sequence[str]
) -> tuple[str, ...]:
    """Find a stored task's true values in another table: all of them, or none."""
    field = _FIELDS[task][0]
    if task == "classification":
        kept = None if settings.label or not remembered else columns.find(remembered[0])
        return (kept,) if kept else tuple(column for _, column in _chosen(columns, settings, field))
    found = _bind(columns, settings, field, names, remembered)
    if None in found and (any(found) or task == "scores" or getattr(settings, field)):
        advice = f"Add it, or name the columns with {flag(field)}."
        advice += " A table has all the true values or none." * (task == "regression")
        raise columns.missing(_expected(field, names, remembered, found.index(None)), advice)
    return tuple(filter(None, found))


def bind_predictions(
    columns: Columns,
    settings: ColumnSettings,
    task: Task,
    names: Sequence[str],
    remembered: Sequence[str | None],
    had_model: bool,
) -> tuple[str | None, ...]:
    """Find a stored task's predictions in another table."""
    if task == "scores":
        return ()
    field = _FIELDS[task][1]
    found = _bind(columns, settings, field, names, remembered)
    one_of_two = task == "classification" and len(names) == 2
    if one_of_two and not any(found) and len(settings.probability) == 1:
        column = columns.require(settings.probability[0], "Check --probability.")
        positive = [class_key(name) == "1" for name in names]
        found = [column if flagged else None for flagged in (remembered if None in remembered else positive)]
    if None in found and not (one_of_two and any(found)):
        advice = (
            "Pass the same --model as at calibration." if had_model else f"Add it, or pass {flag(field)}."
        )
        raise columns.missing(_expected(field, names, remembered, found.index(None)), advice)
    return tuple(found)


def _bind(
    columns: Columns,
    settings: ColumnSettings,
    field: str,
    names: Sequence[str],
    remembered: Sequence[str | None],
) -> list[str | None]:
    given = getattr(settings, field)
    kept = [name and columns.find(name) for name in remembered] or [None] * len(names)
    chosen = _chosen(columns, settings, field) if given or not all(kept) else []
    if given and all(kept) and set(kept) == {column for _, column in chosen}:
        return kept
    paired = _pair(names, chosen, given, class_key if field == "probability" else loose)
    return paired if given else [column or other for column, other in zip(kept, paired, strict=True)]


def _expected(field: str, names: Sequence[str], remembered: Sequence[str | None], index: int) -> str:
    return (remembered[index] if remembered else None) or f"{_PREFIXES[field]}_{names[index]}"
