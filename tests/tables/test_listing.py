"""Every row of a folder is read once, from one state of the input, or the job says why not."""

import gzip
import json
import os
import pickle
import re
import shutil
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_allclose

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import list_files
from otcp_dist.tables.table import open_table
from tests.store.samples import publish
from tests.tables.reading import read, refusal, regression, residuals

FRAME = regression()


def ids(data, **flags):
    return read(data, **flags)[1].id.to_pylist()


def arrow_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


def json_lines(frame, path):
    frame.to_json(path, orient="records", lines=True)


def as_csv(frame, path):
    frame.to_csv(path, index=False)


WRITERS = {
    "2.parquet.gzip": lambda frame, path: frame.to_parquet(path, compression="gzip"),
    "2": pd.DataFrame.to_parquet,
    "2.bin": pd.DataFrame.to_parquet,
    "2.feather": lambda frame, path: pyarrow.feather.write_feather(frame, path, chunksize=7),
    "2.ipc": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "2.arrow": arrow_stream,
    "2.jsonl": json_lines,
    "2.json": json_lines,
    "2.ndjson.gz": json_lines,
    "2.zarr": lambda frame, path: frame.to_xarray().to_zarr(path, consolidated=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_beside_parquet_is_read_and_so_it_is_alone(tmp_path, name):
    FRAME[:20].to_parquet(tmp_path / "1.parquet")
    WRITERS[name](FRAME[20:], tmp_path / name)
    _, rows = read(tmp_path)
    assert rows.id.to_pylist() == FRAME.id.tolist()
    assert_allclose(rows.cases.scores, residuals(FRAME))
    assert ids(tmp_path / name) == FRAME.id[20:].tolist()


@pytest.mark.parametrize("name", ["2.txt", "2.dat", "2", "2.txt.gz"])
def test_delimited_text_beside_csv_is_read_and_notes_are_not(tmp_path, name):
    as_csv(FRAME[:20], tmp_path / "1.csv")
    as_csv(FRAME[20:], tmp_path / name)
    (tmp_path / "notes.txt").write_text("Exported by Ann, on Monday.\nAsk her, or Bob.\n")
    (tmp_path / "metadata.json").write_text('{"rows": 40, "model": {"name": "a"}}\n')
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"weights": [1]}))
    as_csv(FRAME, tmp_path / "3.csv.tmp")
    assert ids(tmp_path) == FRAME.id.tolist()


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("2.xlsx", lambda path: path.write_bytes(b"PK\x03\x04"), "2.xlsx is an Excel workbook"),
        ("2.npy", lambda path: np.save(path, np.zeros((3, 2))), "2.npy is a NumPy file"),
        ("2.orc", FRAME.to_orc, "2.orc is an ORC file"),
        ("2.pkl", FRAME.to_pickle, "2.pkl is a pickled data frame"),
        ("2.json", FRAME.to_json, "2.json is one JSON document"),
        ("2.json", lambda path: FRAME.to_json(path, orient="records"), "2.json is one JSON document"),
        ("2.feather", lambda path: path.write_bytes(b"ARROW1 and no more"), "cannot be read as Feather"),
        ("2.jsonl", lambda path: path.write_text('{"y_a": 1}\n{"y_a": '), "cannot be read as JSON Lines"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_by_name(tmp_path, name, write, words):
    FRAME.to_parquet(tmp_path / "1.parquet")
    write(tmp_path / name)
    assert words in refusal(tmp_path)
    assert words in refusal(tmp_path / name)
    assert len(list_files(str(tmp_path), allow_empty=True)) == 2


def test_a_file_under_another_format_s_name_is_not_blamed_on_its_encoding(tmp_path):
    FRAME.to_parquet(tmp_path / "table.csv")
    assert "is not CSV: it is Parquet" in refusal(tmp_path / "table.csv")


def test_an_archive_is_read_whole_or_not_at_all(tmp_path):
    text = FRAME.to_csv(index=False).encode()
    header, _, body = text.partition(b"\n")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(header + b"\n") + gzip.compress(body))
    assert ids(tmp_path / "a.csv.gz") == FRAME.id.tolist()
    with zipfile.ZipFile(tmp_path / "b.csv.zip", "w") as archive:
        archive.writestr("1.csv", text)
        archive.writestr("2.csv", text)
    assert "holds 2 files, not one" in refusal(tmp_path / "b.csv.zip")


@pytest.mark.parametrize("copy", ["1.feather", "1.parquet.bak"])
def test_what_may_be_a_copy_is_not_read_twice(tmp_path, copy):
    FRAME.to_parquet(tmp_path / "1.parquet")
    (FRAME.to_feather if "feather" in copy else FRAME.to_parquet)(tmp_path / copy)
    assert "may be the same rows" in refusal(tmp_path)


def test_links_are_followed_and_each_file_counts_once(tmp_path):
    for folder in ("data", "elsewhere"):
        (tmp_path / folder).mkdir()
    FRAME[:20].to_parquet(tmp_path / "data/1.parquet")
    FRAME[20:].to_parquet(tmp_path / "elsewhere/2.parquet")
    (tmp_path / "data/2").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/latest.parquet").symlink_to("1.parquet")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert ids(tmp_path / "data") == FRAME.id.tolist()


def test_a_store_inside_the_folder_is_not_more_data(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    publish(Store(tmp_path / "store"))
    FRAME.to_parquet(tmp_path / "store/default/history.parquet")
    assert ids(tmp_path) == FRAME.id.tolist()


@pytest.mark.parametrize("name", ["run[1]", "a::b", "what?"])
def test_a_folder_that_exists_is_never_a_pattern(tmp_path, monkeypatch, name):
    for folder, rows in ((name, FRAME[:20]), ("run1", FRAME[20:]), ("whats", FRAME[20:])):
        (tmp_path / folder).mkdir()
        pa.parquet.write_table(pa.table(rows), pa.OSFile(str(tmp_path / folder / "a.parquet"), "wb"))
    monkeypatch.chdir(tmp_path / name)
    for data in (tmp_path / name, tmp_path / name / "*.parquet", "*.parquet", "a.parquet"):
        assert ids(data) == FRAME.id[:20].tolist()


def overwritten_delta_table(url, **options):
    write_deltalake(url, regression(seed=1).assign(site="New York"), partition_by=["site"], **options)
    live = FRAME.assign(site=["New York", "a/b%"] * 20)
    write_deltalake(url, live, mode="overwrite", partition_by=["site"], **options)
    DeltaTable(url, **options).delete("id >= 130")
    return live[:30]


def test_only_the_live_rows_of_a_delta_table_are_read(tmp_path):
    live = overwritten_delta_table(tmp_path / "table")
    for data in (tmp_path / "table", tmp_path, tmp_path / "table/*/*.parquet"):
        _, rows = read(data, group="site")
        order = np.argsort(rows.id)
        assert_allclose(rows.cases.scores[order], residuals(live))
        assert rows.cases.group.counts() == {"New York": 15, "a/b%": 15}
    assert len(ids(next((tmp_path / "table").glob("site=New*")))) == 15


def test_a_delta_table_on_s3(minio):
    live = overwritten_delta_table(f"{minio.url}/table", storage_options={"allow_http": "true"})
    assert sorted(ids(f"{minio.url}/table")) == live.id.tolist()


def test_a_delta_table_that_cannot_be_read_rightly_is_refused(tmp_path, monkeypatch):
    write_deltalake(tmp_path, FRAME)
    write_deltalake(tmp_path, FRAME, mode="append")
    next(tmp_path.glob("*.parquet")).unlink()
    assert "which is missing" in refusal(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "is a Delta table" in refusal(tmp_path)


@pytest.mark.parametrize("feature", ["deletion vectors", "column mapping"])
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(tmp_path, feature):
    write_deltalake(tmp_path, FRAME, configuration={"delta.enableDeletionVectors": "true"})
    assert ids(tmp_path) == FRAME.id.tolist()
    # deltalake writes neither, so the log is edited into what Spark would have written.
    [log] = tmp_path.glob("_delta_log/*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    entries = {name: entry for action in actions for name, entry in action.items()}
    if feature == "deletion vectors":
        vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 34}
        entries["add"]["deletionVector"] = vector | {"cardinality": 1}
    else:
        entries["metaData"]["configuration"]["delta.columnMapping.mode"] = "name"
    log.write_text("\n".join(map(json.dumps, actions)))
    assert re.search("Delta table.*Export its current rows", refusal(tmp_path))


@pytest.mark.parametrize(("log", "name"), [("metadata/v2.metadata.json", "Iceberg"), (".hoodie/log", "Hudi")])
def test_other_tables_with_a_log_are_refused_by_name(tmp_path, log, name):
    for path in (tmp_path / log, tmp_path / "data/day=1/a.parquet"):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    FRAME.to_parquet(tmp_path / "data/day=1/a.parquet")
    for data in (tmp_path, tmp_path / "data", tmp_path / "data/*/*.parquet"):
        assert f"{name} table" in refusal(data)


def read_planned(table):
    return [batch.rows for partition in table.partitions for batch in partition.batches(["y_a"], 10)]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "2.feather", "2.jsonl"])
def test_a_file_that_is_replaced_by_one_of_the_same_size_and_time_stops_the_job(tmp_path, name):
    write = {"a.parquet": pd.DataFrame.to_parquet, "a.csv": as_csv, **WRITERS}[name]
    write(FRAME, path := tmp_path / name)
    table = open_table(path, ColumnSettings())
    assert sum(read_planned(table)) == 40
    os.replace(shutil.copy2(path, tmp_path / "new"), path)
    with pytest.raises(InputError, match="changed, or was replaced, while it was being read"):
        read_planned(table)
    path.unlink()
    with pytest.raises(InputError, match="was deleted while it was being read"):
        read_planned(table)


def test_a_change_in_the_middle_of_a_read_stops_the_job(anywhere):
    FRAME.to_parquet(url := f"{anywhere}.parquet", row_group_size=10)
    batches = open_table(url, ColumnSettings()).partitions[0].batches(["y_a"], 10)
    next(batches)
    regression(seed=1).to_parquet(url, row_group_size=10)
    with pytest.raises(InputError, match="while it was being read"):
        list(batches)


def test_a_zarr_store_that_is_rewritten_stops_the_job(tmp_path):
    FRAME.to_xarray().to_zarr(tmp_path, consolidated=False)
    table = open_table(tmp_path, ColumnSettings())
    regression(seed=1).to_xarray().to_zarr(tmp_path, mode="w", consolidated=False)
    with pytest.raises(InputError, match="while it was being read"):
        read_planned(table)
