"""Values as other programs store them: xarray's Zarr, Spark's Parquet, JSON Lines, spreadsheets, lists."""

import datetime
import json
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.table import open_table
from otcp_dist.tables.values import Values
from tests.tables.reading import read, refusal

pytestmark = pytest.mark.filterwarnings("ignore")


def times(data, **flags):
    return read(data, time="time", **flags)[1].time.astype("datetime64[us]").tolist()


def scores(data, **flags):
    return read(data, **flags)[1].cases.scores.ravel().tolist()


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2}, {"zarr_format": 3}, {"zarr_format": 3, "shards": (4,)}]
)
def test_a_lost_zarr_chunk_is_not_read_as_zeros(tmp_path, options):
    zarr.create_array(tmp_path, shape=(8,), dtype=float, chunks=(2,), **options)[:] = np.arange(1.0, 9)
    assert scores(tmp_path) == list(range(1, 9))
    next(tmp_path.rglob("1")).unlink()
    assert "1 is missing, and would be read as 0" in refusal(tmp_path)
    assert 0 in scores(tmp_path, sparse_zarr=True)


def test_a_missing_chunk_of_nan_is_pending_and_an_unused_array_does_not_matter(tmp_path):
    y = [1.0, 2.0, np.nan, np.nan]
    arrays = {"y": ("row", y), "pred": ("row", np.ones(4)), "unused": ("row", np.zeros(4, int))}
    xr.Dataset(arrays).to_zarr(tmp_path, encoding={"y": {"chunks": (2,)}})
    assert read(tmp_path)[1].known.tolist() == [True, True, False, False]


def test_unsigned_values_in_a_signed_zarr_array(tmp_path):
    zarr.create_array(tmp_path, data=np.array([200, 7], "u1").view("i1"), attributes={"_Unsigned": "true"})
    assert scores(tmp_path) == [200, 7]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_times_in_other_calendars_keep_their_dates(tmp_path, zarr_format):
    def saved(calendar):
        days = xr.date_range("2024-02-28", periods=3, calendar=calendar, use_cftime=True)
        encoding = {"time": {"units": "days since 1850-01-01"}}
        table = xr.Dataset({"s": ("time", [1.0, 2.0, 3.0])}, {"time": days})
        table.to_zarr(tmp_path / calendar, encoding=encoding, zarr_format=zarr_format)
        return tmp_path / calendar

    assert [f"{day:%Y-%m-%d}" for day in times(saved("noleap"))] == ["2024-02-28", "2024-03-01", "2024-03-02"]
    assert "a date that the standard calendar lacks" in refusal(saved("360_day"), time="time")


def test_int96_times_are_instants_in_any_year(tmp_path):
    instants = [datetime.datetime(2024, 1, 1, 12), datetime.datetime(9999, 12, 31)]
    table = pa.table({"s": [1.0, 2.0], "time": pa.array(instants, pa.timestamp("us", "UTC"))})
    pq.write_table(table, tmp_path / "a.parquet", flavor="spark", store_schema=False)
    assert times(tmp_path, timezone="America/New_York") == instants


def test_json_lines_keep_zones_and_may_leave_keys_out(tmp_path, monkeypatch):
    monkeypatch.setattr("otcp_dist.tables.formats.text.RANGE_BYTES", 100)
    lines = [{"id": "2024-01-01", "pred": 1, "time": "2024-01-01T12:00:00Z"}] * 5
    lines += [{"id": "007", "pred": 0.5, "y": 2, "time": "2024-01-01 07:00:00"}] * 5
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-8")
    _, rows = read(tmp_path)
    assert rows.id.to_pylist() == [line["id"] for line in lines]
    assert rows.known.tolist() == [False] * 5 + [True] * 5
    assert set(times(tmp_path, timezone="America/New_York")) == {datetime.datetime(2024, 1, 1, 12)}


@pytest.mark.parametrize(
    "text",
    [
        's\n"1,234.25"\n"-1,234"\n"1,234,567"\n',
        "s;id\n1,234.25;1\n-1,234;2\n1,234,567;3\n",
        "s;id\n1.234,25;1\n-1.234;2\n1.234.567;3\n",
        "s;id\n1 234,25;1\n-1\N{NO-BREAK SPACE}234;2\n1 234 567;3\n",
        "s,id\n1'234.25,1\n-1'234,2\n\"12,34,567\",3\n",
    ],
)
def test_separators_of_thousands(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert scores(tmp_path) == [1234.25, -1234, 1234567]


def test_a_number_that_can_be_read_in_two_ways_is_never_guessed_or_skipped(tmp_path):
    (tmp_path / "a.csv").write_text('s,id\n"1,234",1\n5,2\n')
    assert "Pass --decimal '.' if commas separate thousands" in refusal(tmp_path, skip_invalid=True)
    assert (scores(tmp_path, decimal="."), scores(tmp_path, decimal=",")) == ([1234, 5], [1.234, 5])


def test_a_spreadsheet_s_serial_dates():
    data = {"s": [1.0, 2.0], "time": [45_364.5, 45_364.04166667]}
    assert "serial date: if so, pass --time-format excel" in refusal(data, time="time")
    expected = [datetime.datetime(2024, 3, 13, 11), datetime.datetime(2024, 3, 13, 0)]
    assert times(data, time_format="excel", timezone="Europe/Paris") == expected


LISTS = [["a", "b c"], [], None, ["d,e"], ["it's", "é"]]


def lists_in(data, names=("a", "b c", "d,e", "it's", "é")):
    table = open_table(data, ColumnSettings())
    column, partition = table.columns.require("Labels", ""), table.partitions[0]
    [batch] = partition.batches([column], 100)
    return Values(batch, partition.spelling, False).lists(column, names).to_pylist()


def test_lists_of_labels_stay_whole_in_every_format(tmp_path):
    frame = pd.DataFrame({"id": range(5), "labels": LISTS})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    pl.from_pandas(frame).write_ipc(tmp_path / "a.feather")
    for data in (frame, pl.from_pandas(frame), {"labels": LISTS}, *tmp_path.iterdir()):
        assert lists_in(data) == LISTS
    assert lists_in({"labels": [[1, 2], [3], [None, 4], []]}) == [["1", "2"], ["3"], ["4"], []]


@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, np.array, tuple, lambda row: "|".join(row) or "[]", lambda row: "; ".join(row) or "{}"],
)
def test_lists_of_labels_in_a_cell_of_text(tmp_path, spell):
    cells = [None if row is None else str(spell(row)) for row in LISTS]
    pd.DataFrame({"id": range(5), "labels": cells}).to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(np.array(lists_in(tmp_path), object), np.array(LISTS, object))


def test_json_lines_as_python_writes_them(tmp_path, monkeypatch):
    monkeypatch.setattr("otcp_dist.tables.formats.text.RANGE_BYTES", 60)
    cells = [(1, 1.5), (2, np.nan), (3, 2), (4, 2), ("5b", "NA"), (6, "2.5")]
    lines = [json.dumps({"id": key, "y": y, "pred": 0}) for key, y in cells]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert scores(tmp_path) == [1.5, 0, 2, 2, 0, 2.5]
    assert read(tmp_path)[1].id.to_pylist() == ["1", "2", "3", "4", "5b", "6"]


def test_an_index_that_pandas_stores_as_a_range_is_still_a_column(tmp_path):
    frame = pd.DataFrame({"s": np.zeros(40_000)}, pd.RangeIndex(100, 80_100, 2, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=10_000)
    pyarrow.feather.write_feather(frame, tmp_path / "a.feather", chunksize=10_000)
    for data in (pa.table(frame), *tmp_path.iterdir()):
        assert_array_equal(read(data)[1].id, frame.index)


def test_a_dask_frame_that_changes_between_passes_is_refused():
    frame = dd.from_pandas(pd.DataFrame({"s": np.arange(100.0)}), npartitions=2)
    shuffled = frame.map_partitions(pd.DataFrame.sample, frac=1, meta=frame)
    assert "Call persist() on it first" in refusal(shuffled)
    assert sorted(scores(shuffled.persist())) == list(range(100))


def test_a_uuid_is_an_id_in_text(tmp_path):
    key = uuid.UUID(int=7)
    pq.write_table(pa.table({"id": pa.array([key.bytes], pa.uuid()), "s": [1.0]}), tmp_path / "a.parquet")
    assert read(tmp_path)[1].id.to_pylist() == [str(key)]


def test_a_csv_file_on_a_web_server_that_sends_only_whole_files(tmp_path):
    (tmp_path / "a.csv").write_text("s\n" + "1.5\n" * 100_000)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert scores(f"http://127.0.0.1:{server.server_port}/a.csv") == [1.5] * 100_000
        finally:
            server.shutdown()
