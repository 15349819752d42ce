"""An output folder is whole or unreadable."""

import errno
import os
import pickle

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import StorageError, list_names, open_location
from otcp_dist.tables.output import Output, finished_folders
from otcp_dist.tables.writing import write_parquet
from tests.tables.reading import read, refusal, regression


def write(output, index, value=0):
    batches = [pa.table({"id": [2 * index + row], "s": [value], "set": [["a"]]}) for row in range(2)]
    pickle.loads(pickle.dumps(output)).write_part(index, iter(batches), lambda: {"part": index})


def run(url, key, parts, value=0, inputs=()):
    output = Output(str(url), key, parts)
    with output.writing(inputs) as finished:
        for index in sorted(set(range(parts)) - finished, reverse=True):
            write(output, index, value)
        return output.commit()


def test_parts_read_in_order_and_a_rerun_leaves_none_stale(tmp_path):
    out = tmp_path / "out [1]"
    assert run(out, "first", 12) == [{"part": index} for index in range(12)]
    assert pd.read_parquet(out).id.tolist() == list(range(24))
    (out / "_notes.txt").write_text("mine")
    run(out, "second", 2, value=1)
    assert pq.read_table(out)["s"].to_pylist() == [1] * 4
    assert len(os.listdir(out)) == 4
    assert (out / "_notes.txt").read_text() == "mine"


def test_an_interrupted_run_is_unreadable_and_resumes(tmp_path):
    output = Output(str(tmp_path), "key", 3)
    assert output.begin() == set()
    write(output, 1, value=7)
    write(output, 1, value=7)
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(tmp_path)
    assert "has not finished" in refusal(tmp_path)
    with pytest.raises(OtcpError, match="2 of 3 parts are missing"):
        output.commit()
    assert len(run(tmp_path, "key", 3)) == 3
    assert pq.read_table(tmp_path)["s"].to_pylist() == [0, 0, 7, 7, 0, 0]


def test_another_run_or_a_cut_part_is_not_resumed(tmp_path):
    output = Output(str(tmp_path), "key", 2)
    output.begin()
    write(output, 0)
    write(output, 1)
    next(tmp_path.rglob("0-*.part")).write_bytes(b"PAR1")
    assert output.begin() == {1}
    assert Output(str(tmp_path), "other", 2).begin() == set()
    assert not list(tmp_path.rglob("*.part"))


def test_a_failed_rerun_leaves_the_earlier_output(tmp_path):
    def failing():
        yield pa.table({"id": [0]})
        raise InputError("bad row")

    run(tmp_path, "first", 2)
    output = Output(str(tmp_path), "second", 2)
    output.begin()
    write(output, 0, value=1)
    with pytest.raises(InputError):
        output.write_part(1, failing(), dict)
    assert pq.read_table(tmp_path)["s"].to_pylist() == [0] * 4


def test_a_commit_that_stops_midway_is_unreadable_until_run_again(tmp_path, monkeypatch):
    def stop_at_second_part(source, target, replace=os.replace):
        if "part-00001" in str(target):
            raise KeyboardInterrupt
        replace(source, target)

    run(tmp_path, "first", 3)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", stop_at_second_part)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, "second", 3, value=1)
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(tmp_path)
    with pytest.raises(duckdb.Error):
        duckdb.read_parquet(f"{tmp_path}/*.parquet").fetchall()
    assert "has not finished" in refusal(f"{tmp_path}/*.parquet")
    run(tmp_path, "second", 3, value=1)
    assert pq.read_table(tmp_path)["s"].to_pylist() == [1] * 6


def test_folders_of_others_are_refused(tmp_path):
    regression().to_parquet(tmp_path / "part-00000.parquet")
    with pytest.raises(InputError, match=r"holds part-00000\.parquet"):
        run(tmp_path, "key", 1)
    with pytest.raises(InputError, match="is a file"):
        run(tmp_path / "part-00000.parquet", "key", 1)
    with pytest.raises(InputError, match="holds the input"):
        run(tmp_path, "key", 1, inputs=[str(tmp_path / "data.csv")])
    assert os.listdir(tmp_path) == ["part-00000.parquet"]


def test_an_output_inside_its_input_is_not_more_input(tmp_path):
    regression().to_parquet(tmp_path / "data.parquet")
    run(tmp_path / "scored", "key", 1)
    assert (len(read(tmp_path)[1]), len(read(tmp_path / "scored")[1])) == (40, 2)


def test_on_s3(minio):
    url = f"{minio.url}/out"
    run(url, "first", 3)
    interrupted = Output(url, "second", 2)
    interrupted.begin()
    write(interrupted, 1, value=7)
    assert len(read(url)[1]) == 6
    run(url, "second", 2, value=1)
    assert read(url)[1].cases.scores.ravel().tolist() == [1, 1, 7, 7]
    assert len(fsspec.filesystem("s3").find(url)) == 3
    assert open_uploads(minio) == []


def open_uploads(minio):
    bucket = minio.url.removeprefix("s3://")
    return fsspec.filesystem("s3").call_s3("list_multipart_uploads", Bucket=bucket).get("Uploads", [])


def test_parts_reach_s3_without_a_copy_in_requests_of_any_number(minio, monkeypatch):
    monkeypatch.setattr("otcp_dist.tables.staging._UPLOAD_BYTES", 5 << 20)
    monkeypatch.setattr(open_location(minio.url)[0], "cp_file", None)
    values = np.random.default_rng(0).normal(size=1_500_000)
    output = Output(f"{minio.url}/out", "key", 1)
    output.begin()
    output.write_part(0, pa.table({"s": values}).to_batches(400_000), dict)
    output.commit()
    assert (pd.read_parquet(f"{minio.url}/out/part-00000.otcp.parquet").s == values).all()


def fail_after_one_part(url, error):
    def failing():
        yield pa.table({"id": [0]})
        raise error

    output = Output(str(url), "failing", 2)
    with output.writing():
        write(output, 0, value=9)
        output.write_part(1, failing(), dict)


def test_a_failure_leaves_what_was_there_and_nothing_else(anywhere, request):
    fs, root = open_location(anywhere)
    with pytest.raises(InputError, match="the model failed"):
        fail_after_one_part(anywhere, InputError("the model failed"))
    assert not fs.exists(root)
    run(anywhere, "first", 2)
    before = fs.find(root, withdirs=True)
    with pytest.raises(StorageError, match=r"No space left on device\. Free some space"):
        fail_after_one_part(anywhere, OSError(errno.ENOSPC, "No space left on device"))
    assert fs.find(root, withdirs=True) == before
    assert list(finished_folders(anywhere)) == ["."]
    if anywhere.startswith("s3"):
        assert open_uploads(request.getfixturevalue("minio")) == []


def test_an_interruption_keeps_the_finished_parts_until_another_run_claims_the_folder(anywhere, request):
    with pytest.raises(KeyboardInterrupt):
        fail_after_one_part(anywhere, KeyboardInterrupt)
    assert (Output(anywhere, "failing", 2).begin(), finished_folders(anywhere)) == ({0}, {})
    assert Output(anywhere, "other", 2).begin() == set()
    if anywhere.startswith("s3"):
        assert open_uploads(request.getfixturevalue("minio")) == []


def test_a_folder_of_the_first_release_is_read_and_overwritten(tmp_path):
    pq.write_table(pa.table({"id": [5], "s": [1.0]}), tmp_path / "part-00007.otcp.parquet")
    (tmp_path / "_otcp.json").write_text('{"version": "v1", "rows": 1, "files": ["part-00007.otcp.parquet"]}')
    assert (read(tmp_path)[1].id.to_pylist(), list(finished_folders(str(tmp_path)))) == ([5], ["."])
    run(tmp_path, "key", 1)
    assert sorted(os.listdir(tmp_path)) == ["_SUCCESS", "part-00000.otcp.parquet"]


def test_a_single_file_is_replaced_whole_or_not_at_all(anywhere):
    def failing():
        yield pa.table({"s": [2.0]})
        raise OSError(errno.ENOSPC, "No space left on device")

    assert write_parquet(f"{anywhere}/a.parquet", [pa.table({"s": [1.0]})] * 2) == 2
    with pytest.raises(StorageError):
        write_parquet(f"{anywhere}/a.parquet", failing())
    assert read(anywhere)[1].cases.scores.tolist() == [[1], [1]]
    assert list_names(*open_location(anywhere)) == ["a.parquet"]
