"""Label sets and tag sets from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from otcp_dist.api.arrays import as_columns, fit_table
from otcp_dist.conformal.inputs import as_keys, column_names
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.conformal.labels import checks, inputs
from otcp_dist.conformal.tag_sets import TagSets
from otcp_dist.errors import InputError
from otcp_dist.keys import NO_VALUE, as_text
from otcp_dist.spelling import class_key
from otcp_dist.tasks.classifier import set_column


def fit_label_sets(
    probabilities: Any = None,
    labels: Any = None,
    confidence_level: float = 0.9,
    *,
    logits: Any = None,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    **options: Any,
) -> LabelSets:
    """Calibrate label sets on (n, K) probabilities, or `logits=`, and the true labels.

    `classes` names the columns; by default a data frame's own names do, or else 0 to K - 1. For two classes,
    a vector is the probability of class 1, or of the second of `classes`. `groups="label"` gives each class a
    threshold. Rows without a label are left out.

    >>> chance = np.random.default_rng(0).random(2000)
    >>> sets = fit_label_sets(chance, np.random.default_rng(1).random(2000) < chance, method="lac")
    >>> sets.names, sets.predict_set([0.02, 0.5, 0.98]).tolist()
    (('false', 'true'), [[True, False], [True, True], [False, True]])
    """
    given, as_logits, columns = _outputs(probabilities, logits, labels)
    keys = as_keys(labels, "labels", len(next(iter(columns.values()))))
    label = pa.array([None if name == NO_VALUE else name for name in keys.names], pa.string()).take(
        keys.codes
    )
    if len(columns) > 1:
        table = _named(columns, classes, as_logits)
        return cast(LabelSets, fit_table(table | {"label": label}, confidence_level, groups, options))
    pair, place = _two_classes(given, classes, [name for name in keys.names if name != NO_VALUE])
    (column,) = columns.values()
    lone = inputs.checked(column[:, None], pair[place : place + 1], 0, logits=as_logits, exclusive=True)
    both = checks.for_both_classes(lone, place, as_logits)
    table = _named(dict(zip(pair, both.T, strict=True)), pair, as_logits)
    sets: LabelSets = fit_table(table | {"label": label}, confidence_level, groups, options)
    return replace(sets, lone_class=place)


def fit_tag_sets(
    probabilities: Any = None,
    labels: Any = None,
    confidence_level: float = 0.9,
    *,
    logits: Any = None,
    classes: Sequence[Any] | None = None,
    groups: Any = None,
    **options: Any,
) -> TagSets:
    """Calibrate sets for rows with several labels, on each tag's (n, K) probability, or on `logits=`.

    `labels` is a list of tags for each row, or an (n, K) indicator matrix. `classes` names the columns, as in
    `fit_label_sets`. A set holds all of a row's tags with the stated confidence; with `guarantee="recall"`,
    that share of them on average. Rows whose tags are None are left out.

    >>> chances = np.random.default_rng(0).random((2000, 3)) ** 4
    >>> sets = fit_tag_sets(chances, np.random.default_rng(1).random((2000, 3)) < chances, method="lac")
    >>> sets.predict_set([[0.9, 0.001, 0.5]]).tolist()
    [[True, False, True]]
    """
    _, as_logits, columns = _outputs(probabilities, logits, labels)
    numbered = all(name.isdecimal() for name in columns)
    if classes is None and numbered and len(column_names(labels)) == len(columns):
        classes = column_names(labels)
    table = _named(columns, classes, as_logits)
    names = tuple(map(inputs.without_prefix, table))
    tags, known = inputs.as_tags(labels, names, len(next(iter(table.values()))))
    lists = (
        set_column(tags, names).cast(pa.list_(pa.string())).take(pa.array(np.arange(len(known)), mask=~known))
    )
    sets: TagSets = fit_table(table | {"labels": lists}, confidence_level, groups, options)
    return sets


def _outputs(probabilities: Any, logits: Any, labels: Any) -> tuple[Any, bool, dict[str, Any]]:
    """Return the outputs as they were given, whether they are logits, and their columns by name."""
    if labels is None:
        raise InputError("Pass each row's true labels. With logits=, pass them as labels=.")
    given, said = inputs.chosen_outputs(probabilities, logits)
    names, columns = as_columns(given, "probabilities", "p")
    if len(set(names)) < len(names):
        raise InputError("Two columns of the probabilities have the same name. Rename or drop one.")
    as_logits = all(name.startswith("logit_") for name in names) if said is None else said
    return given, as_logits, dict(zip(names, columns.values(), strict=True))


def _named(columns: dict[str, Any], classes: Sequence[Any] | None, as_logits: bool) -> dict[str, Any]:
    """Return the columns under the names that a table gives them."""
    names = [inputs.without_prefix(name) for name in columns]
    if classes is not None:
        names = as_text(classes).to_pylist()
    if len(names) != len(columns):
        raise InputError(f"There are {len(columns)} columns of probabilities, but {len(names)} classes.")
    if len(set(names) - {None}) < len(names):
        raise InputError("Two classes have the same name, or one has none. Give each a name of its own.")
    prefix = "logit" if as_logits else "p"
    return {f"{prefix}_{name}": column for name, column in zip(names, columns.values(), strict=True)}


def _two_classes(
    column: Any, classes: Sequence[Any] | None, labels: list[str]
) -> tuple[tuple[str, ...], int]:
    """Return the two classes, and the place of the one that a lone column is for."""
    pair = tuple(sorted(labels) if classes is None else as_text(classes).to_pylist())
    keys = set(map(class_key, pair))
    if classes is None and keys <= {"0", "1"}:
        pair = ("false", "true") if {"false", "true"} & set(labels) else ("0", "1")
    if len(pair) != 2:
        raise InputError(f"There is one column of probabilities, but {len(pair)} classes. Give one for each.")
    named = inputs.class_named_by(column, pair)
    if named is not None:
        return pair, named
    if classes is None and not (keys <= {"0", "1"} or keys == {"-1", "1"}):
        raise InputError(
            f"One column cannot say whether it is for {pair[0]!r} or {pair[1]!r}. Pass classes=, with its "
            "class second."
        )
    return pair, 1
