"""CSV files as people save them."""

import csv
import re

import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.table import open_table
from tests.tables.reading import read, refusal, regression, residuals

FRAME = regression()
CLEAN = FRAME.to_csv(index=False)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "title and decimal commas": f"Forecast, week 3\n\n{EUROPEAN}",
    "padded title": f"Forecast,,,,\n,,,,\n{CLEAN}",
    "export details": f"Exported by,Ann\nRows,40\n{CLEAN}",
    "separator line": f"sep=;\n{EUROPEAN}",
    "byte-order mark": f"\ufeff{CLEAN}",
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": f"\n{HEADER}\n\n   \n,,,,\n{BODY},,,,\n,,\n\n",
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", ", "),
    "header as words": f"{HEADER.title().replace('_', ' ')}\n{BODY}",
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "index": FRAME.to_csv(),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


def assert_is_the_frame(rows):
    assert_array_equal(rows.cases.scores, residuals(FRAME))
    assert rows.id.to_pylist() == FRAME.id.tolist()


@pytest.mark.parametrize("name", SAME)
def test_spellings_of_one_table(save, name):
    assert_is_the_frame(read(save(SAME[name]))[1])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst"])
def test_compressed(tmp_path, suffix):
    path = tmp_path / f"table.csv.{suffix}"
    if suffix == "zst":
        path.write_bytes(pa.compress(CLEAN.encode(), "zstd", asbytes=True))
    else:
        FRAME.to_csv(path, index=False)
    assert_is_the_frame(read(tmp_path)[1])
    path.write_bytes(path.read_bytes()[:-40])
    assert "cannot be read as CSV" in refusal(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_by_the_user(save, encoding):
    path = save(FRAME.assign(site="Zürich").to_csv(index=False), encoding)
    assert "--encoding" in refusal(path)
    assert read(path, encoding=encoding, group="site")[1].cases.group.to_arrow()[0].as_py() == "Zürich"


def test_ids_are_kept_as_written(save):
    ids = ["007", "1e3", "#5", "NA", "12345678901234567890", "a,b"]
    assert read(save(regression(6).assign(id=ids).to_csv(index=False)))[1].id.to_pylist() == ids
    assert read(save("id,s\n7,1\n007,2\n"))[1].id.to_pylist() == ["7", "007"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (f"{HEADER}\n", "has no rows"),
        (f"{CLEAN}1,2\n", "the row '1,2' has 2 cells, not 5"),
        ("id,y,pred\na,1,2\nb,3,4\nTotal,4,6\n", "row of totals"),
        (
            'y,pred\n"1,5",2\n',
            "row 1: y is '1,5', not a number. If the comma is a decimal mark, pass --decimal",
        ),
        ("y;pred\n1.234;1230,5\n", "y is '1.234', in a file with decimal commas"),
        ("y,pred\nkg,kg\n1,2\n", "row 1: pred is 'kg', not a number"),
        ("y,pred,y\n1,2,3\n", "2 columns could be 'y'"),
    ],
)
def test_unclear_files_are_refused(save, text, words):
    assert words in refusal(save(text))


def test_flags_settle_what_is_unclear(save):
    assert read(save("y;pred\n1.234;2\n1,5;2\n"), decimal=",")[1].cases.scores.tolist() == [[1232], [-0.5]]
    assert read(save("y:pred\n1:3\n"), delimiter=":")[1].cases.scores.tolist() == [[-2]]


def test_a_point_that_can_mean_only_one_thing_needs_no_flag(save):
    assert read(save("y;pred\n1.234,5;2.5\n"))[1].cases.scores.tolist() == [[1232]]


@pytest.mark.parametrize("note", ["plain", "a, b", 'two\nlines, "quoted"\n'])
def test_a_large_file_is_divided_without_cutting_a_row(tmp_path, monkeypatch, note):
    monkeypatch.setattr("otcp_dist.tables.formats.text.RANGE_BYTES", 100_000)
    frame = regression(20_000).assign(note=note)
    url = f"memory://{tmp_path.name}/large.csv"
    frame.to_csv(url, index=False)
    assert len(open_table(url, ColumnSettings()).partitions) > 1
    _, rows = read(url, group="note")
    assert_array_equal(rows.cases.scores, residuals(frame))
    assert_array_equal(rows.position, frame.index)
    assert rows.cases.group.to_arrow().dictionary_decode().unique().to_pylist() == [note.strip()]
    frame.assign(pred_a=frame.pred_a.mask(frame.index == 19_000)).to_csv(url, index=False)
    assert re.match("large.csv, row 19,001: pred_a is missing", refusal(url))


def test_labels_and_times_from_text(save):
    layout, rows = read(save("time;label;p_0;p_1\n02.01.2024;1,0;0,25;0,75\n03.01.2024;;1;0\n"), time="time")
    assert (layout.task.name, rows.cases.label.tolist()) == ("classification", [1, -1])
    assert pd.to_datetime(rows.time, unit="us").day.tolist() == [2, 3]
