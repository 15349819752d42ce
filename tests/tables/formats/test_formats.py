"""Parquet, Zarr and tables in memory all give the same rows."""

import pickle
import subprocess
import sys

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.formats import parquet
from otcp_dist.tables.listing import list_files
from otcp_dist.tables.table import open_table
from tests.tables.reading import read, refusal, regression, residuals


def plan(data):
    return open_table(data, ColumnSettings())


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pa.record_batch,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: dd.from_pandas(frame, npartitions=3),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.to_dict("list"),
        lambda frame: {"id": frame.id, "y": frame[["y_a", "y_b"]], "pred": frame[["pred_b", "pred_a"]]},
        lambda frame: frame.set_axis(
            frame.columns.str.replace("id", "id_").str.split("_", expand=True), axis=1
        ),
        lambda frame: frame.convert_dtypes().set_index("id"),
        lambda frame: frame.assign(unused=[object(), 1] * 20),
        lambda frame: frame.assign(band=pd.cut(frame.y_a, 3)),
    ],
)
def test_tables_in_memory(convert):
    frame = regression()
    _, rows = read(convert(frame))
    assert_array_equal(rows.cases.scores, residuals(frame))
    assert rows.id.to_pylist() == frame.id.tolist()


def test_matrices_are_spread_over_numbered_columns():
    values = np.arange(6.0).reshape(3, 2)
    assert_array_equal(read(values)[1].cases.scores, values)
    layout, rows = read({"y": np.asfortranarray(values), "pred": values.astype(">f4") / 2})
    assert layout.names == ("0", "1")
    assert_array_equal(rows.cases.scores, values / 2)
    assert "pred has 2 rows, but y has 3" in refusal({"y": values, "pred": values[:2]})
    assert "cannot be a int" in refusal(3)


def test_a_partition_in_memory_pickles_only_its_own_rows():
    table = plan(pa.table({"s": np.zeros(200_000)}))
    assert len(pickle.dumps(table.partitions[0])) < 8 * 200_000 / 4


def test_partitions_follow_row_groups_and_gather_small_files(tmp_path):
    frame = regression(120_000)
    frame[:119_900].to_parquet(tmp_path / "part-1.parquet", row_group_size=5_000)
    for number in range(10):
        frame[119_900 + 10 * number :][:10].to_parquet(tmp_path / f"part-{number + 2}.parquet")
    assert 4 <= len(plan(tmp_path).partitions) <= 10
    _, rows = read(tmp_path)
    assert_array_equal(rows.position, np.arange(120_000))
    assert_array_equal(rows.cases.scores, residuals(frame))


def test_files_may_differ_and_have_company(tmp_path):
    folder = tmp_path / "run [1]"
    folder.mkdir()
    frame = regression()
    frame[:10].to_parquet(folder / "a.parquet")
    frame[10:20].iloc[:, ::-1].rename(columns=str.upper).astype({"ID": str}).to_parquet(folder / "b.PARQUET")
    frame[20:30].astype({"id": "int16"}).to_parquet(folder / "c.parquet")
    frame[30:].drop(columns=["y_a", "y_b"]).to_parquet(folder / "d.parquet")
    frame[:0].to_parquet(folder / "e.parquet")
    for name in ("_SUCCESS", ".a.parquet.crc", "README.md", "_tmp.parquet"):
        (folder / name).write_text("not data")
    _, rows = read(folder)
    assert rows.id.to_pylist() == frame.id.astype(str).tolist()
    assert rows.known.tolist() == [True] * 30 + [False] * 10
    assert_array_equal(rows.cases.scores[:30], residuals(frame)[:30])


def test_hive_folders_give_columns(tmp_path):
    frame = regression(6).assign(site=["New York"] * 2 + ["a/b"] * 2 + [None] * 2)
    pq.write_to_dataset(pa.table(frame), tmp_path, partition_cols=["site"], basename_template="{i}")
    for data in (tmp_path, f"{tmp_path}/site=*"):
        _, rows = read(data, group="site")
        sites = dict(zip(rows.id.to_pylist(), rows.cases.group.to_arrow().to_pylist(), strict=True))
        assert sites == dict(zip(frame.id, frame.site.fillna("(missing)"), strict=True))


def test_list_columns(tmp_path):
    path = tmp_path / "lists.parquet"
    pq.write_table(pa.table({"truth": [None, [1.0, 2.0], [3.0, None]], "guess": [[1, 1]] * 3}), path)
    layout, rows = read(path, target="truth", prediction="guess")
    assert (layout.names, rows.known.tolist()) == (("0", "1"), [False, True, False])
    assert rows.cases.scores[1].tolist() == [0, 1]
    ragged = {"y": [[1, 2], [1, 2], [1, 2, 3]], "pred": [[0, 0]] * 3}
    assert "row 3: y has 3 values, where other rows have 2" in refusal(ragged)


def test_urls_globs_and_lists(tmp_path):
    frame, root = regression(), f"memory://{tmp_path.name}"
    frame[:20].to_parquet(f"{root}/a.parquet")
    frame[20:].to_parquet(f"{root}/b.parquet")
    for data in (root, f"{root}/*.parquet", [f"{root}/a.parquet", f"{root}/b.parquet"]):
        assert_array_equal(read(data)[1].cases.scores, residuals(frame))
    fsspec.filesystem("memory").rm(root, recursive=True)


def test_what_is_not_a_table_is_named(tmp_path):
    assert "no such file or folder" in refusal(tmp_path / "absent.parquet")
    assert "holds no Parquet, CSV or Zarr" in refusal(tmp_path)
    regression().to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    assert "b.parquet cannot be read as Parquet" in refusal(tmp_path)
    regression().drop(columns="pred_b").to_parquet(tmp_path / "b.parquet")
    assert "b.parquet has no column 'pred_b'" in refusal(tmp_path)
    regression().to_csv(tmp_path / "c.csv")
    assert "both Parquet and CSV" in refusal(tmp_path)


def test_an_inbox_may_be_empty_or_mixed(tmp_path):
    assert list_files(str(tmp_path / "absent"), allow_empty=True) == []
    for name in ("a.parquet", "b.csv"):
        (tmp_path / name).touch()
    assert [file.format for file in list_files(str(tmp_path), allow_empty=True)] == ["Parquet", "CSV"]


def test_the_fingerprint_follows_the_data(tmp_path):
    path = tmp_path / "a.parquet"
    regression().to_parquet(path)
    before = plan(path).fingerprint
    assert plan(tmp_path).fingerprint == before
    regression(41).to_parquet(path)
    assert plan(path).fingerprint != before
    assert (
        plan(regression()).fingerprint
        == plan(regression()).fingerprint
        != plan(regression(seed=1)).fingerprint
    )


def test_plain_zarr(tmp_path):
    values = np.random.default_rng(0).normal(size=(40_000, 2))
    group = zarr.create_group(tmp_path / "table")
    group.create_array("y", data=values, chunks=(7_000, 1))
    group.create_array("pred", data=values / 2)
    zarr.create_array(tmp_path / "bare.zarr", data=values, chunks=(7_000, 2))
    assert_array_equal(read(tmp_path / "table")[1].cases.scores, values / 2)
    assert_array_equal(read(tmp_path / "bare.zarr")[1].cases.scores, values)
    assert len(plan(tmp_path / "bare.zarr").partitions) > 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_from_xarray(tmp_path, zarr_format):
    times = pd.date_range("2024-01-01", periods=3, freq="h")
    y = [[1.5, 2.0], [np.nan, 3.0], [0.0, 1.0]]
    xr.Dataset(
        {"y": (("time", "output"), y), "pred": (("time", "output"), np.zeros((3, 2)))},
        {"time": times, "output": ["no2", "o3"], "site": ("time", ["a", "b", "a"])},
    ).to_zarr(
        tmp_path / "air.zarr",
        zarr_format=zarr_format,
        write_empty_chunks=True,
        encoding={"y": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -99}},
    )
    layout, rows = read(tmp_path / "air.zarr", time="time", group="site")
    assert layout.names == ("no2", "o3")
    assert rows.known.tolist() == [True, False, True]
    assert_allclose(rows.cases.scores, [y[0], [0, 0], y[2]])
    assert_array_equal(rows.time, times.as_unit("us").asi8)
    assert rows.cases.group.to_arrow().to_pylist() == ["a", "b", "a"]


def test_reading_parquet_imports_nothing_heavy(tmp_path):
    frame = regression().assign(time=pd.Timestamp("2024-01-01"), site="a")
    frame.loc[0, "y_a"] = None
    frame.to_parquet(tmp_path / "a.parquet")
    script = """
import sys
from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.tasks import binding, reading
from otcp_dist.tables import output
from otcp_dist.tables import table
settings = CalibrationColumns(time="time", group="site", block="site", adapt=("pred_*",))
opened = table.open_table(sys.argv[1], settings)
(batch,) = reading.read_rows(opened.partitions[0], binding.resolve_layout(opened, settings))
table.open_table({"s": batch.cases.scores}, settings)
print(len(batch.take(batch.known)), {"duckdb", "zarr", "sklearn", "dask"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.strip() == "39 set()"


def test_every_format_on_s3(minio, tmp_path):
    frame = regression()
    frame.to_parquet(f"{minio.url}/parquet/site=a/part.parquet")
    frame.to_csv(f"{minio.url}/csv/part.csv.gz", index=False)
    frame.to_xarray().to_zarr(tmp_path / "table.zarr", consolidated=False)
    fsspec.filesystem("s3").put(str(tmp_path / "table.zarr"), f"{minio.url}/table.zarr", recursive=True)
    for name in ("parquet", "csv/*.gz", "table.zarr"):
        assert_array_equal(read(f"{minio.url}/{name}")[1].cases.scores, residuals(frame))
    assert "no such file or folder" in refusal(f"{minio.url}/absent")


@pytest.mark.parametrize("prefetched_bytes", [0, 2**28])
def test_a_pass_over_parquet_on_s3_fetches_only_the_columns_it_needs(minio, monkeypatch, prefetched_bytes):
    frame = regression(400_000)
    frame = frame.assign(**{f"unused_{k}": frame["y_a"] + k for k in range(5)})
    frame.to_parquet(url := f"{minio.url}/wide.parquet", row_group_size=200_000, use_dictionary=False)
    fetched, fetch = [], s3fs.S3File._fetch_range

    def counted(file, start, end):
        fetched.append(end - start)
        return fetch(file, start, end)

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counted)
    monkeypatch.setattr(parquet, "_MOST_PREFETCHED_BYTES", prefetched_bytes)
    assert_array_equal(read(url)[1].cases.scores, residuals(frame))
    assert 0 < sum(fetched) < 0.6 * fsspec.filesystem("s3").size(url)
