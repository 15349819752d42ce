"""A classifier's outputs, labels and tags as a caller passes them, checked as a table's are."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.inputs import as_keys, as_matrix, column_names
from otcp_dist.conformal.labels import checks
from otcp_dist.errors import InputError
from otcp_dist.keys import NO_VALUE, distinct_text
from otcp_dist.spelling import MISSING, UNKNOWN, class_places

PREFIXES = ("", "p_", "logit_")


def chosen_outputs(probabilities: Any, logits: Any) -> tuple[Any, bool | None]:
    """Return the outputs that were passed, and whether they are logits, if the caller said.

    `logits` is the outputs themselves, or says whether the first argument holds logits.
    """
    if logits is None or isinstance(logits, bool | np.bool_):
        if probabilities is None:
            raise InputError("Pass the classifier's probabilities, or its logits as logits=.")
        return probabilities, None if logits is None else bool(logits)
    if probabilities is not None:
        raise InputError("Both probabilities and logits were passed. Pass one; logits lose less to rounding.")
    return logits, True


def shape_of(values: Any) -> tuple[int, ...]:
    """Return the shape of an array, a data frame or nested lists, without converting them."""
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if not isinstance(values, Collection) or isinstance(values, str):
        return ()
    return (len(values), *shape_of(next(iter(values), None)))


def class_named_by(column: Any, classes: Sequence[str]) -> int | None:
    """Return the class that a series or a lone column is named after: `p_cat`, `logit_cat` or `cat`."""
    name = (column_names(column) or [str(getattr(column, "name", ""))])[0]
    if name.isdecimal():  # pandas numbers the columns that nobody named.
        return None
    (place,) = class_places([without_prefix(name)], classes)
    return int(place) if place >= 0 else None


def without_prefix(column: str) -> str:
    return column.removeprefix("logit_") if column.startswith("logit_") else column.removeprefix("p_")


def are_logits(given: Any, outputs: Floats, calibrated_on_logits: bool, exclusive: bool) -> bool:
    """Take outputs that the caller said nothing of for the calibration's kind, unless they plainly differ."""
    names = column_names(given)
    if names and all(name.startswith("logit_") for name in names):
        return True
    if not calibrated_on_logits or (names and all(name.startswith("p_") for name in names)):
        return False
    if checks.are_probabilities(outputs, exclusive=exclusive):
        return False
    if exclusive and outputs.shape[1] > 1 and checks.could_be_probabilities(outputs):
        raise InputError("These few rows could be probabilities or logits. Pass logits=True or logits=False.")
    return True


def checked(
    outputs: Floats, names: Sequence[str], first_row: int, *, logits: bool, exclusive: bool
) -> Floats:
    """Refuse what a table's rows are refused for. `names` are those of the columns."""
    prefix = "logit" if logits else "p"
    columns = [f"{prefix}_{name}" for name in names]
    for fault in checks.faults(outputs, columns, logits=logits, exclusive=exclusive):
        if fault.rows.any():
            row = int(fault.rows.argmax())
            raise InputError(f"Row {first_row + row + 1:,}: {fault.problem(row)}. {fault.advice}.")
    return checks.within_range(outputs, logits)


def as_labels(labels: Iterable[Any], classes: Sequence[str], rows: int) -> Ints:
    """Return each row's place among the classes. Every row must have a label."""
    given = as_keys(labels, "labels", rows)
    places = class_places([None if name == NO_VALUE else name for name in given.names], classes)[given.codes]
    if (places < 0).any():
        row = int(np.argmax(places < 0))
        if places[row] == MISSING:
            raise InputError(f"Row {row + 1:,} has no label. Leave the row out.")
        label = given.names[given.codes[row]]
        raise InputError(f"Row {row + 1:,}: the label {label!r} is not one of the {len(classes)} classes.")
    return places


def tag_mask(lists: pa.Array, tags: Sequence[str]) -> tuple[Bools, dict[int, str]]:
    """Return the (n, K) mask of a column of lists, and for each row that has one, a tag that is unknown."""
    texts, codes = distinct_text(pc.list_flatten(lists))
    names = texts.to_pylist()
    places = class_places(names, tags)[codes]
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    mask = np.zeros((len(lists), len(tags)), bool, order="F")
    mask[rows[places >= 0], places[places >= 0]] = True
    return mask, {int(rows[at]): names[codes[at]] for at in np.flatnonzero(places == UNKNOWN)}


def as_tags(labels: Any, tags: tuple[str, ...], rows: int) -> tuple[Bools, Bools]:
    """Read a list of tags for each row, or an indicator matrix. Return the mask, and which rows are known."""
    if hasattr(labels, "toarray"):  # A SciPy sparse matrix.
        labels = labels.toarray()
    if len(column_names(labels)) == 1 and len(tags) > 1:
        labels = labels[getattr(labels, "column_names", labels.columns)[0]]
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        labels = labels.to_pylist()
    if _is_indicator(labels, len(tags)):
        mask, known = _from_indicator(labels, tags)
    else:
        lists = _as_lists(labels)
        mask, unknown = tag_mask(lists, tags)
        known = lists.is_valid().to_numpy(zero_copy_only=False)
        for row, tag in unknown.items():
            raise InputError(
                f"Row {row + 1:,}: the tag {tag!r} is not one of the {len(tags)} tags. Fix the row, or "
                "give the tag a column and name the columns with classes=."
            )
    if len(mask) != rows:
        raise InputError(f"There are {rows:,} rows, but tags for {len(mask):,}. Give them for each row.")
    return mask, known


def _is_indicator(labels: Any, width: int) -> bool:
    """A matrix or data frame with a column for each tag is one, and so are nested lists of that shape."""
    if column_names(labels):
        return True
    if len(getattr(labels, "shape", ())) == 2:
        return bool(np.asarray(labels).dtype.kind in "bf" or _only_zeros_and_ones(labels))
    is_rectangle = all(isinstance(row, Sequence | np.ndarray) and len(row) == width for row in labels)
    return is_rectangle and _only_zeros_and_ones(list(labels))


def _only_zeros_and_ones(labels: Any) -> bool:
    matrix = np.asarray(labels)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        return False
    return bool(((matrix == 0) | (matrix == 1)).all())


def _from_indicator(labels: Any, tags: tuple[str, ...]) -> tuple[Bools, Bools]:
    if not column_names(labels) and len(getattr(labels, "shape", ())) != 2:
        labels = list(labels)
    matrix = as_matrix(labels, "true tags", tags, (*PREFIXES, "y_", "label_"))
    gaps = np.isnan(matrix)
    wrong = ~(gaps | (matrix == 0) | (matrix == 1))
    if wrong.any():
        row, place = np.argwhere(wrong)[0]
        raise InputError(
            f"Row {row + 1:,}: the indicator of the tag {tags[place]!r} is {matrix[row, place]:g}. "
            "Give 0 or 1, or a list of tags for each row."
        )
    return matrix == 1, np.logical_not(gaps.any(axis=1))


def _as_lists(labels: Iterable[Any]) -> pa.Array:
    flat: list[Any] = []
    offsets, missing = [0], []
    for row, tags in enumerate(labels):
        is_list = isinstance(tags, Iterable) and not isinstance(tags, str | bytes)
        if is_list:
            flat.extend(tags)
        elif distinct_text([tags])[0][0].is_valid:
            raise InputError(f"Row {row + 1:,} has {tags!r} for its tags. Give a list, even of one tag.")
        offsets.append(len(flat))
        missing.append(not is_list)
    texts, codes = distinct_text(flat)
    return pa.ListArray.from_arrays(offsets, texts.take(codes), mask=pa.array(missing, pa.bool_()))
