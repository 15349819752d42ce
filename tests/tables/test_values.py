"""Bad values are named by file, row and column, or dropped and counted."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.tables.reading import read, refusal, regression, residuals

NOON = int(pd.Timestamp("2024-03-13 12:00", tz="UTC").timestamp()) * 10**6


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("pred_b", np.inf, "pred_b is infinite"),
        ("y_a", -np.inf, "y_a is infinite"),
        ("pred_a", np.nan, "pred_a is missing"),
        ("y_b", "twelve", "y_b is 'twelve', not a number"),
    ],
)
def test_a_bad_row_is_located_or_skipped(tmp_path, column, value, words):
    frame = regression(20_000)
    bad = frame.astype({column: type(value)})
    bad.loc[18_203, column] = value
    bad[:1_000].to_parquet(tmp_path / "part-1.parquet")
    bad[1_000:].to_parquet(tmp_path / "part-2.parquet", row_group_size=3_000)
    assert refusal(tmp_path) == f"part-2.parquet, row 17,204: {words}. Fix the row, or pass --skip-invalid."
    _, rows = read(tmp_path, skip_invalid=True)
    assert rows.skipped == 1
    assert_array_equal(rows.position, frame.index.drop(18_203))
    assert_array_equal(rows.cases.scores, residuals(frame.drop(18_203)))


def test_one_missing_true_value_makes_the_row_pending():
    frame = regression()
    frame.loc[3, "y_b"] = None
    _, rows = read(frame)
    assert np.flatnonzero(~rows.known).tolist() == [3]
    assert rows.cases.scores[3].tolist() == [0, 0]


@pytest.mark.parametrize(
    "kind", [pa.float16(), pa.float32(), pa.uint8(), pa.int64(), pa.decimal128(9, 2), pa.string_view()]
)
def test_any_numeric_type_is_subtracted_in_float64(kind):
    def column(*values):
        return pa.array([Decimal(value) for value in values]).cast(pa.string()).cast(kind)

    assert read({"y": column(1, 200), "pred": column(3, 100)})[1].cases.scores.tolist() == [[-2], [100]]


def test_extreme_magnitudes_pass_unless_the_difference_overflows():
    assert read({"y": [1e308, 1e308], "pred": [0.0, 1e-308]})[1].known.all()
    assert "row 2: y is too far" in refusal({"y": [0, 1e308], "pred": [0, -1e308]})


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (("bird", 0.5, 0.5), "label is 'bird', which is none of the classes (cat, dog)"),
        (("cat", 1.5, -0.5), "p_cat is 1.5, not between 0 and 1"),
        (("cat", 0.5, 0.4), "the probabilities (p_cat, p_dog) add up to 0.9, not 1"),
        (("cat", None, 0.4), "p_cat is missing"),
    ],
)
def test_bad_labels_and_probabilities(row, words):
    frame = pd.DataFrame([("dog", 0.33, 0.66), row], columns=["label", "p_cat", "p_dog"])
    assert f"row 2: {words}" in refusal(frame)
    assert read(frame, skip_invalid=True)[1].cases.label.tolist() == [1]


def test_a_label_must_be_one_value():
    assert "label holds struct" in refusal({"label": [{"a": 1}], "p_a": [1.0], "p_b": [0.0]})


def test_features_may_have_gaps_but_not_dates():
    data = {"s": [1, 2], "x": [None, 2], "site": ["a", "b"], "when": [datetime.date(2024, 1, 1)] * 2}
    assert_array_equal(read(data, adapt="x")[1].cases.features, [[np.nan], [2]])
    assert "when holds date32[day], not numbers" in refusal(data, adapt="when")


@pytest.mark.parametrize(
    ("value", "flags"),
    [
        (pd.Timestamp("2024-03-13 21:00", tz="Asia/Tokyo"), {"timezone": "Europe/Paris"}),
        (pd.Timestamp("2024-03-13 12:00:00.000000001"), {}),
        (pd.Timestamp("2024-03-13 08:00"), {"timezone": "America/New_York"}),
        (datetime.date(2024, 3, 14), {"timezone": "Etc/GMT-12"}),
        ("2024-03-13T12:00:00Z", {}),
        ("2024-03-13 17:30+0530", {"timezone": "Europe/Paris"}),
        ("2024-03-13 12:00:00 UTC", {"timezone": "Europe/Paris"}),
        ("2024-03-13 13:00", {"timezone": "Europe/Paris"}),
        ("2024/03/13 12:00", {}),
        ("13/03/2024 12:00", {}),
        ("3/13/2024 1:00 PM", {"timezone": "Europe/Paris"}),
        ("13.03.2024 12:00", {}),
        ("13 March 2024 12:00", {}),
        ("Wed, 13 Mar 2024 12:00:00 GMT", {}),
        (2024031312, {"time_format": "%Y%m%d%H"}),
        (NOON // 10**6, {}),
        (NOON / 1e3, {}),
        (str(NOON), {}),
        (NOON * 1000, {"time_format": "ns"}),
    ],
    ids=str,
)
def test_spellings_of_one_instant(value, flags):
    assert read({"s": [1.0], "t": [value]}, time="t", **flags)[1].time.tolist() == [NOON]


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["01/02/2024", "03/02/2024"], "--time-format '%d/%m/%Y' or --time-format '%m/%d/%Y'"),
        ([45_000, 45_001], "is the number '45000'"),
        ([2024010112, 2024010113], "--time-format"),
        (["2024-01-01", "soon"], "row 2: t is 'soon', not a time"),
        (["2024-01-01", None], "row 2: t is missing"),
    ],
)
def test_unclear_times_are_refused(times, words):
    assert words in refusal({"s": [1.0, 2.0], "t": times}, time="t")


def test_one_clear_date_settles_the_others():
    _, rows = read({"s": [1, 2], "t": ["01/03/2024 12:00", "13/03/2024 12:00"]}, time="t")
    assert rows.time.tolist() == [NOON - 12 * 86_400 * 10**6, NOON]


def test_times_with_and_without_a_zone_may_share_a_column():
    data = {"s": [1, 2], "t": ["2024-03-13 13:00", "2024-03-13 12:00Z"]}
    assert read(data, time="t", timezone="Europe/Paris")[1].time.tolist() == [NOON, NOON]
