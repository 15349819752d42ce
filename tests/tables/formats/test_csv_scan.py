"""Rows are counted as a parser finds them, and parsed once."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.tables.formats.csv_file import CsvPiece
from otcp_dist.tables.formats.csv_scan import scan
from otcp_dist.tables.table import open_table
from tests.tables.reading import read, refusal, regression

CELLS = st.sampled_from(
    ["", " ", "0", "-0", "007", "-12", " 5", "9" * 19, "1.5", "é" * 9, 'a"b', "a,\nb", "-"]
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.lists(st.booleans(), min_size=3, max_size=3),
)
def test_a_scan_agrees_with_the_rows_that_were_written(rows, line_end, quoting, checked):
    csv.writer(text := io.StringIO(), lineterminator=line_end, quoting=quoting).writerows(rows)
    whole = text.getvalue().encode()
    found = scan(whole + b',"an open\ncell\n', ",", np.array(checked))
    filled = [row for row in rows if "".join(row).strip()]
    assert (found.rows, found.end) == (len(filled), len(whole))
    assert list(filter(None, csv.reader(io.StringIO(found.text.tobytes().decode())))) == filled
    for column, is_checked in enumerate(checked):
        cells = [row[column].strip() for row in rows]
        is_integer = all(re.fullmatch(r"|0|-?[1-9]\d{0,17}", cell) for cell in cells)
        assert found.integers[column] == (is_checked and is_integer)


def test_a_quote_within_a_cell_is_text_and_one_left_open_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text('s,id\n1,5" nail\n2,6" nail\n3,bolt\n')
    assert read(path)[1].id.to_pylist() == ['5" nail', '6" nail', "bolt"]
    path.write_text('s,id\n1,a\n2,"b\n3,c\n')
    assert "opens a quote that is never closed" in refusal(path)


def test_text_full_of_another_delimiter_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("s,id\n1,a;b;c;d;e;f\n2,g;h\n3,i\n")
    assert read(tmp_path)[1].id.to_pylist() == ["a;b;c;d;e;f", "g;h", "i"]


def test_an_id_that_is_an_integer_in_all_but_the_last_range_is_text(tmp_path, monkeypatch):
    monkeypatch.setattr("otcp_dist.tables.formats.text.RANGE_BYTES", 1_000)
    ids = [*map(str, range(2_000)), "007"]
    regression(2_001).assign(id=ids).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path)[1].id.to_pylist() == ids


@pytest.mark.parametrize(("room", "parses"), [(1 << 30, 1), (10, 2)])
def test_a_calibration_parses_its_text_once_if_there_is_room(tmp_path, monkeypatch, room, parses):
    monkeypatch.setattr("otcp_dist.tables.formats.spill._MOST_BYTES", room)
    calls, parse = [], CsvPiece._parse
    monkeypatch.setattr(CsvPiece, "_parse", lambda *arguments: calls.append(1) or parse(*arguments))
    regression().to_csv(tmp_path / "a.csv", index=False)
    [partition] = open_table(tmp_path, CalibrationColumns()).partitions
    for _ in range(2):
        [batch] = partition.batches(["y_a"], 100, numbers=["y_a"])
        assert batch.columns["y_a"].to_pylist() == regression().y_a.tolist()
    assert len(calls) == parses
