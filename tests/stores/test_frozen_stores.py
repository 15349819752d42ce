"""Stores as earlier code wrote them give the answers that they gave then."""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import otcp_dist

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("format-?.zip"))
LOOP_ARCHIVES = sorted(HERE.glob("format-?-loop.zip"))


def kinds_in(archive):
    """An archive has an input table for each kind of region in it."""
    with zipfile.ZipFile(archive) as opened:
        names = opened.namelist()
    return sorted(name.removesuffix(".input.parquet") for name in names if name.endswith(".input.parquet"))


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder / "frozen")
    return folder / "frozen"


def assert_same_scores(found, expected):
    expected = pd.read_parquet(expected)
    pd.testing.assert_frame_equal(pd.read_parquet(found)[expected.columns], expected, rtol=1e-5, atol=1e-6)


def assert_same_windows(found, expected):
    for window, was in zip(found, expected, strict=True):
        for key in ("start", "version", "confidence", "rows", "coverage", "pending", "alarm"):
            assert window[key] == was[key], (key, was)


@pytest.mark.parametrize(
    ("archive", "name"),
    [pytest.param(each, name, id=f"{each.stem}-{name}") for each in ARCHIVES for name in kinds_in(each)],
)
def test_each_kind_of_region_scores_as_it_did(tmp_path, archive, name):
    frozen = unpacked(archive, tmp_path)
    otcp_dist.score(frozen / f"{name}.input.parquet", frozen / "store", tmp_path / "out", name=name)
    assert_same_scores(tmp_path / "out", frozen / f"{name}.output.parquet")


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda each: each.stem)
def test_the_monitor_history_is_whole_and_knows_its_rows(tmp_path, archive):
    frozen = unpacked(archive, tmp_path)
    result = otcp_dist.monitor(frozen / "otcp.input.parquet", frozen / "store", name="otcp", window=20)
    assert result["rows_new"] == 0
    assert_same_windows(result["windows"], json.loads((frozen / "windows.json").read_text()))


@pytest.fixture(params=LOOP_ARCHIVES, ids=lambda each: each.stem)
def loop(request, tmp_path):
    return unpacked(request.param, tmp_path)


def expected_of(loop, name):
    return json.loads((loop / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["demand", "animals"])
def test_the_scheduled_jobs_versions_are_listed_as_they_were(loop, name):
    assert otcp_dist.versions(loop / "store", name=name) == expected_of(loop, name)["versions"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_the_scheduled_jobs_versions_score_as_they_did(loop, tmp_path, version):
    otcp_dist.score(loop / "inbox", loop / "store", tmp_path / "out", name="demand", version=version)
    assert_same_scores(tmp_path / "out", loop / f"{version}.output.parquet")


def test_the_loops_history_is_whole_and_its_pending_rows_still_take_their_labels(loop):
    scores, was = loop / "outbox" / "new.parquet.scores", expected_of(loop, "demand")["monitor"]
    again = otcp_dist.monitor(scores, loop / "store", name="demand", labels=loop / "labels")
    assert (again["rows_new"], again["rows"], again["pending"]) == (0, was["rows"], was["pending"])
    assert_same_windows(again["windows"], was["windows"])
    shutil.copy(loop / "late.parquet", loop / "labels")
    whole = otcp_dist.monitor(scores, loop / "store", name="demand", labels=loop / "labels")
    assert (whole["rows"], whole["pending"]) == (was["rows"] + was["pending"], 0)


def test_a_classifiers_history_is_reported_as_it_was(loop, tmp_path):
    report = otcp_dist.write_report(loop / "store", tmp_path / "report.html", name="animals")
    assert report["verdict"] == expected_of(loop, "animals")["monitor"]["verdict"]


def test_the_schedule_goes_on_from_a_frozen_store(loop):
    policy = {"time": "time", "warmup": 16, "recent": 4, "group": "site", "grid_size": 32}
    result = otcp_dist.watch(loop / "data", loop / "store", name="demand", **policy)
    assert (result["version"], result["alarm"], result["due"]) == ("v3", False, None)
