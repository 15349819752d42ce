"""A batch's columns as the data frame that the user saved, with the model's own types and categories."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.errors import InputError
from otcp_dist.keys import as_text
from otcp_dist.spelling import MISSING_WORDS
from otcp_dist.tables.arrow import decoded, is_text
from otcp_dist.tables.models.fitted import Input
from otcp_dist.tables.numbers import without_missing
from otcp_dist.tables.partition import NUMERIC
from otcp_dist.tables.values import Values


def input_frame(values: Values, columns: Sequence[str], inputs: Sequence[Input]) -> pd.DataFrame:
    """Return the model's inputs, in columns that are numbered from 0."""
    series = [_series(values, name, expected) for name, expected in zip(columns, inputs, strict=True)]
    return pd.DataFrame(dict(enumerate(series)))


def _series(values: Values, name: str, expected: Input) -> pd.Series:
    column = values.column(name)
    if expected.form == "number":
        return pd.Series(values.numbers(name, "--model takes a number there. Fix the row"))
    if expected.form == "text":
        return decoded(column).cast(pa.string()).fill_null("").to_pandas()
    if expected.form == "token":
        return _tokens(values, name)
    if expected.categories is not None:
        return _as_fitted(values, name, expected)
    if expected.form == "codes" and not pa.types.is_dictionary(column.type):
        raise InputError(
            f"{values.batch.piece.name}: --model takes {name} as categories, but did not keep their order, "
            "and nor does this table. Fit it with XGBoost 3.1 or later."
        )
    return _as_saved(values, name)


def _as_saved(values: Values, name: str) -> pd.Series:
    """Return a column with its own type or, if the file has no types, with the one that it seems to have."""
    column, content = values.column(name), values.batch.piece.content(name)
    if not is_text(column.type) or content in (None, "text"):
        return (decoded(column) if column.type == pa.string_view() else column).to_pandas()
    if content in NUMERIC:
        return pd.Series(values.numbers(name))
    if content == "boolean":
        numbers = values.numbers(name)
        return pa.array(numbers != 0, mask=np.isnan(numbers)).to_pandas()
    text = without_missing(column).to_pandas()
    with suppress(ValueError):
        return pd.to_datetime(text, format="ISO8601")
    with suppress(ValueError):  # The offsets differ, as between summer and winter.
        return pd.to_datetime(text, format="ISO8601", utc=True).dt.tz_convert(values.spelling.timezone)
    return text


def _tokens(values: Values, name: str) -> pd.Series:
    """CatBoost hashes 7 as it does "7", and True as 1. It takes no gaps, so an empty cell was empty text."""
    column, content = decoded(values.column(name)), values.batch.piece.content(name)
    if content == "boolean":
        return _as_saved(values, name)
    return (column.cast(pa.string()).fill_null("") if content else column).to_pandas()


def _as_fitted(values: Values, name: str, expected: Input) -> pd.Series:
    """Replace each value by the category that is spelled like it. Others are left to the model."""
    categories = pd.Index(expected.categories, dtype=getattr(expected.categories, "dtype", None))
    if categories.dtype.kind == "M":
        return _as_saved(values, name)
    if categories.dtype.kind in "iufb":
        column = _as_numbers(values, name, categories.dtype)
    else:
        is_untyped = values.batch.piece.content(name) is not None
        encoded = pc.dictionary_encode(decoded(values.column(name)), null_encoding="encode")
        matched = _matched(encoded.dictionary.to_pylist(), categories.tolist(), is_untyped)
        column = pd.Series(matched[encoded.indices.to_numpy()], dtype=object)
    if expected.form == "value":
        return column
    unseen = pd.Index(column.dropna().unique()).difference(categories, sort=False)
    if len(unseen):
        categories = categories.append(unseen)
    return pd.Series(pd.Categorical.from_codes(categories.get_indexer(column), categories))


def _as_numbers(values: Values, name: str, dtype: Any) -> pd.Series:
    numbers = values.numbers(name, "--model takes a number there. Fix the row")
    if dtype.kind == "b":
        return pa.array(numbers != 0, mask=np.isnan(numbers)).to_pandas()
    # Text that was written from float32 finds its category only as float32 again.
    return pd.Series(numbers.astype(dtype) if dtype.kind == "f" else numbers)


def _matched(distinct: list[Any], categories: list[Any], is_untyped: bool) -> Any:
    # scikit-learn tells None from NaN, and a file without types tells neither from empty text.
    gaps = [each for each in categories if pd.isna(each)] or ([""] if is_untyped and "" in categories else [])
    gap = gaps[0] if gaps else np.nan
    present = [each for each in categories if not pd.isna(each)]
    by_text = {str(each): each for each in present}
    by_key = dict(zip(_keys(present), present, strict=True))
    matched = np.empty(len(distinct), object)
    for place, (value, key) in enumerate(zip(distinct, _keys(distinct), strict=True)):
        if value is None or value != value:
            matched[place] = gap
        elif str(value) in by_text:
            matched[place] = by_text[str(value)]
        elif is_untyped and key in by_key:
            matched[place] = by_key[key]
        elif is_untyped and str(value).lower() in MISSING_WORDS:
            matched[place] = gap
        else:
            matched[place] = str(value)
    return matched


def _keys(items: list[Any]) -> list[str | None]:
    return list(as_text(pa.array(map(str, items), pa.string())).to_pylist())
