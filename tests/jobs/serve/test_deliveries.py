"""What the scheduled jobs count and learn from, as files arrive, overlap, change and go."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import otcp_dist
from otcp_dist.jobs.serve.recent import Recent
from otcp_dist.runtime.pool import Pool
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import last_activity
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table

LOOP = Path(__file__).parents[2] / "stores" / "format-1-loop.zip"


def rows_by_window(result):
    return [(window["version"], window["rows"]) for window in result["windows"]]


def learned_from(stream, count):
    job = WatchJob.parse(stream.settings)
    recent = Recent.gather(job, stream.store, Pool())
    return recent.rows(Pool(), range(recent.end - count, recent.end))


def test_a_corrected_file_restates_its_windows_and_a_deleted_one_empties_them(stream):
    stream.run("recalibrate")
    stream.arrive(range(16, 20))
    stream.arrive(range(20, 24), scale=4)
    assert stream.run("watch")["alarm"]
    stream.run("calibrate", method="box")

    # Its ids and times are now others, so no row of it can be matched.
    file = stream.arrive(range(20, 24), rows=300)
    result = stream.run("watch")
    assert rows_by_window(result) == [("v1", 400)] * 4 + [("v1", 300)] * 4
    assert not any(window["alarm"] for window in result["windows"])
    file.unlink()
    assert rows_by_window(stream.run("watch")) == [("v1", 400)] * 4


def test_clearing_away_old_files_leaves_the_history_alone(stream):
    stream.run("recalibrate")
    old = stream.arrive([16])
    stream.arrive(range(17, 40), rows=50)
    before = stream.run("watch")
    old.unlink()
    assert stream.run("watch")["windows"] == before["windows"]


def test_overlapping_files_are_counted_and_learned_from_once_with_the_newest_values(stream):
    stream.run("recalibrate")
    table, data = days_table(range(16, 20)), Path(stream.settings["data"])
    wrong = table.set_column(1, "y_a", pa.array(np.full(1600, 99.0)))
    os.utime(write(wrong[:1200], data / "b.parquet"), (1, 1))
    write(table[400:], data / "a.parquet")
    assert [window["coverage"] > 0.8 for window in stream.run("watch")["windows"]] == [
        False,
        True,
        True,
        True,
    ]
    rows = learned_from(stream, 4)
    assert (len(rows), int((rows.cases.scores[:, 0] == 99).sum())) == (1600, 400)

    # A file that comes later wins, even if it was written long before.
    os.utime(write(table[:400], data / "c.parquet"), (0, 0))
    assert stream.run("watch")["coverage"] > 0.85
    assert not (learned_from(stream, 4).cases.scores == 99).any()


def test_the_history_says_what_was_delivered_also_after_a_retrain(tmp_path):
    stream = Stream(
        tmp_path, {"inbox": tmp_path / "inbox", "outbox": tmp_path / "out", "model_version": "model"}
    )
    stream.arrive(range(16), model="old")
    stream.run("recalibrate")
    stream.arrive(range(16, 19), 1.5, model="old")
    stream.run("watch")
    week = days_table(range(19, 26), model="new")
    write(week.drop_columns(["y_a", "y_b"]), tmp_path / "inbox" / "week.parquet")
    level = stream.run("arrivals")["files"][0]["confidence"]
    counted = last_activity(stream.store).counted
    assert last_activity(stream.store).scored > counted
    stream.run("calibrate", data=days_table(range(16), 0.1, model="new"))
    stream.arrive(range(19, 26), model="new")
    windows = stream.run("watch")["windows"][3:]
    assert last_activity(stream.store).counted > counted

    assert level > 0.97
    assert {(w["version"], w["confidence"], w["rows"], w["pending"]) for w in windows} == {
        ("v1", level, 400, 0)
    }
    delivered, own = (stream.run("evaluate", data=week, version=1, confidence=c) for c in (level, 0.9))
    assert np.mean([w["coverage"] for w in windows]) == pytest.approx(delivered["coverage"])
    assert np.mean([w["version_coverage"] for w in windows]) == pytest.approx(own["coverage"])
    assert np.mean([w["mean_size"] for w in windows]) == pytest.approx(delivered["mean_size"], rel=1e-5)


def test_a_range_that_format_1_stretched_to_2099_does_not_silence_the_alarm(stream):
    stream.run("calibrate")
    calibration = Calibration.load(stream.store)
    year_2099 = int(np.datetime64("2099-01-01", "us").astype(int))
    calibration.with_facts(time_range=(calibration.facts.time_range[0], year_2099)).publish(stream.store)
    file = stream.arrive(range(16, 22), scale=3)
    assert stream.run("monitor", data=file, window="12h")["alarm"]
    assert stream.run("watch")["alarm"]


@pytest.mark.parametrize(
    ("change", "refits"),
    [
        ({"skip_invalid": True}, False),
        ({"encoding": "cp1252"}, False),
        ({"seed": 0}, False),
        ({"seed": 1}, True),
    ],
)
def test_only_a_setting_that_bears_on_the_fit_refits_a_model(stream, change, refits):
    stream.settings["policy"] = "never"
    stream.run("recalibrate")
    assert (stream.run("recalibrate", **change)["current"] == "v2") == refits


@pytest.mark.parametrize(
    ("change", "is_due"),
    [
        ({}, False),
        ({"skip_invalid": True, "adapt": "off", "target": "y_*"}, False),
        ({"confidence": 0.8}, True),
        ({"grid_size": None}, True),
        ({"group": None}, True),
        ({"adapt": "pred_a"}, True),
        ({"min": -50}, True),
    ],
)
def test_a_version_of_format_1_is_refitted_only_if_the_user_changes_its_settings(tmp_path, change, is_due):
    with zipfile.ZipFile(LOOP) as archive:
        archive.extractall(tmp_path)
    settings = {
        "time": "time",
        "warmup": 16,
        "recent": 4,
        "group": "site",
        "grid_size": 32,
        "policy": "never",
    }
    result = otcp_dist.watch(tmp_path / "data", tmp_path / "store", name="demand", **settings | change)
    assert (result["due"] is not None) == is_due
