"""One function spells keys, whatever their type and whichever door they come through."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from otcp_dist import InputError
from otcp_dist.conformal.inputs import as_keys, as_matrix
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.keys import NO_VALUE, Keys


def spelled(values):
    return as_keys(values, "groups").to_arrow().to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        [7, None],
        ["7.0", " "],
        (7.0, np.nan),
        [Decimal("7.00"), None],
        [np.int8(7), pd.NA],
        [[7], [None]],
        np.array([[7], [np.nan]]),
        np.ma.masked_array([7, 8], [False, True]),
        pd.Series([7, None], dtype="Int64"),
        pd.Series(["7", None], dtype="category"),
        pd.Series(["7", None], dtype="string"),
        pd.DataFrame({"site": pd.array([7, None], dtype="Float32")}),
        pl.Series([7, None]),
        pl.DataFrame({"site": ["7", None]}, schema={"site": pl.Categorical}),
        pa.table({"site": [7, None]}),
        iter([7, None]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_a_number_and_a_gap_are_spelled_alike_in_every_container(values):
    assert spelled(values) == ["7", NO_VALUE]


@pytest.mark.parametrize(
    "values",
    [
        ["2024-03-01", "2024-03-01T06:30:00"],
        [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 6, 30)],
        *(np.array(["2024-03-01", "2024-03-01T06:30"], f"M8[{unit}]") for unit in ("s", "us", "ns")),
        pd.to_datetime(["2024-03-01 00:00", "2024-03-01 06:30"]),
    ],
)
def test_a_time_is_one_key_in_any_unit(values):
    assert spelled(values) == ["2024-03-01", "2024-03-01 06:30:00"]


def test_a_group_that_was_stored_in_another_spelling_keeps_its_threshold():
    groups = Groups(("2024-03-01 00:00:00.000000", "other"), True)
    assert groups.of_rows(Keys.of([datetime.date(2024, 3, 1), "x"])).tolist() == [0, 1]


@pytest.mark.parametrize("values", ["north", 3, np.zeros((2, 2))], ids=repr)
def test_what_is_not_a_column_of_keys_is_refused(values):
    with pytest.raises(InputError, match="for each row"):
        spelled(values)


@pytest.mark.parametrize(
    "values",
    [
        pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "b": [2.0, 3.0]}),
        pl.DataFrame({"a": [1, None], "b": [2.0, 3.0]}),
        np.ma.masked_array([[1, 2], [9, 3]], [[0, 0], [1, 0]]),
        [[1, 2], [pd.NA, 3]],
    ],
    ids=lambda values: type(values).__name__,
)
def test_every_kind_of_missing_number_is_nan(values):
    np.testing.assert_array_equal(as_matrix(values, "scores", 2), [[1, 2], [np.nan, 3]])


def test_keys_survive_being_cut_and_joined(rng):
    names = rng.integers(500, size=2000).astype(str)
    keys, order = Keys.of(names), rng.permutation(2000)
    joined = Keys.concat([keys.take(part) for part in np.split(order, [3, 40, 900])])
    assert joined.to_arrow().to_pylist() == names[order].tolist()
