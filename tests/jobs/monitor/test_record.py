"""Corrections, overlaps, old detail and old formats: the record holds each row once."""

import json
import os
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from prometheus_client.parser import text_string_to_metric_families

import otcp_dist
from otcp_dist import InputError
from otcp_dist.jobs.monitor import spill
from otcp_dist.store import history as stored
from otcp_dist.store.record import folder
from tests.helpers import otcp, otcp_json, regression_table, write
from tests.jobs.monitor.test_monitor import blanked, history
from tests.streams import DAY, START, stream

STORES = Path(__file__).parents[2] / "stores"


def spoiled(table, where):
    return table.set_column(1, "y_a", pc.add(table["y_a"], 50.0 * where))


def rows_files(store):
    return list(store.glob("default/record/data/*.rows.parquet"))


@pytest.mark.parametrize("columns", [[], ["id"]], ids=["with ids", "without"])
def test_after_a_correction_all_is_as_if_the_right_values_had_come_first(store, other, rng, columns):
    table = stream(rng, 10, rows=3000).drop_columns(columns)
    bad = table.set_column(table.column_names.index("y_a"), "y_a", pc.add(table["y_a"], 50.0))
    assert otcp_dist.monitor(pa.concat_tables([table[:21_000], bad[21_000:]]), store)["alarm"]
    otcp_dist.calibrate(stream(rng, 20, -10, scale=3), store, time="time", method="box")
    corrected = otcp_dist.monitor(table[21_000:], store)
    assert (corrected["rows_new"], corrected["notes"]) == (0, ["Corrected 9,000 rows."])
    otcp_dist.rollback(store)
    assert history(otcp_dist.monitor(table[:1], store)) == history(otcp_dist.monitor(table, other))


@pytest.mark.parametrize("window", ["1d", "1w", 500])
def test_exports_that_look_back_count_each_row_once(store, other, rng, tmp_path, window):
    table, day = stream(rng, 7, rows=500), np.arange(3500) // 500
    for today in range(7):
        export = blanked(table, (day == today) & (rng.random(3500) < 0.5 * (today < 6)))
        path = write(export.filter((today - 3 < day) & (day <= today)), tmp_path / f"exports/{today}.parquet")
        os.utime(path, (today, today))
        one_at_a_time = otcp_dist.monitor(path, store, window=window)
    assert (one_at_a_time["rows"], one_at_a_time["pending"]) == (3500, 0)
    together = otcp_dist.monitor(tmp_path / "exports", other, window=window)
    assert (together["rows"], together["pending"], together["coverage"]) == (
        3500,
        0,
        one_at_a_time["coverage"],
    )


@pytest.mark.parametrize("window", ["1d", 1000])
def test_equal_rows_without_an_id_all_count_and_count_once(store, other, rng, window):
    errors = rng.choice([0.0, 1.0, 9.0], size=(3000, 2))
    table = regression_table(errors, time=START + np.arange(3000) // 1000 * DAY)
    late = blanked(table, rng.random(3000) < 0.5).drop_columns("id")
    table = table.drop_columns("id")
    assert otcp_dist.monitor(late, store, window=window)["pending"] == late["y_a"].null_count
    for delivery in (table.take(rng.permutation(3000)), table, late):
        result = otcp_dist.monitor(delivery, store)
        assert (result["rows"], result["pending"]) == (3000, 0)
    assert result["coverage"] == otcp_dist.evaluate(table, other)["coverage"]


def test_ids_match_whatever_their_type(store, rng):
    table = stream(rng, 1)
    for kind in (pa.int64(), pa.string(), pa.float64()):
        result = otcp_dist.monitor(table.set_column(0, "id", table["id"].cast(kind)), store)
    assert result["rows"] == 200


def test_replace_restates_the_windows_in_its_table(store, other, rng):
    good, unmatched = stream(rng, 6), stream(rng, 2, 2, rows=70, scale=9)
    otcp_dist.monitor(pa.concat_tables([good[:400], unmatched, good[800:]]), store)
    otcp_dist.calibrate(stream(rng, 10, scale=3), store, time="time", method="box")
    assert (
        otcp_dist.monitor(good[400:800], store, replace=True)["windows"]
        == otcp_dist.monitor(good, other)["windows"]
    )
    with pytest.raises(InputError, match="--replace needs windows of time"):
        otcp_dist.monitor(good, store, window=100, replace=True)


def test_a_run_that_counts_nothing_fails_and_a_far_date_is_set_aside(store, rng):
    with pytest.raises(InputError, match=r"Nothing was counted.*2024-12-02"):
        otcp_dist.monitor(stream(rng, 3, -9), store)
    result = otcp_dist.monitor(pa.concat_tables([stream(rng, 2), stream(rng, 1, 27_000, rows=1)]), store)
    assert (len(result["windows"]), result["notes"]) == (
        2,
        ["Left out 1 rows that are dated over a year ahead."],
    )


def test_late_labels_of_an_id_that_comes_daily_need_their_time(store, rng, tmp_path):
    table = stream(rng, 2).set_column(0, "id", pa.array(np.arange(400) % 200))
    otcp_dist.score(table.drop_columns(["y_a", "y_b"]), store, tmp_path / "out")
    with pytest.raises(InputError, match="scored at several times"):
        otcp_dist.monitor(tmp_path / "out", store, labels=table.select(["id", "y_a", "y_b"]))
    labels = pa.concat_tables([spoiled(table, 1), table[:300], blanked(table, np.ones(400, bool))])
    result = otcp_dist.monitor(tmp_path / "out", store, labels=labels.select(["id", "time", "y_a", "y_b"]))
    assert result["rows"] * result["coverage"] == pytest.approx(
        300 * otcp_dist.evaluate(table[:300], store)["coverage"]
    )


@pytest.mark.slow
def test_the_workers_of_a_cluster_join_and_merge_through_the_store(other, rng, anywhere, tmp_path):
    store, table = f"{anywhere}/store", stream(rng, 4, rows=15_000)
    otcp_dist.calibrate(
        stream(np.random.default_rng(0), 30, -30), store, time="time", method="ellipsoid", adapt="off"
    )
    otcp_dist.score(table.drop_columns(["y_a", "y_b"]), store, tmp_path / "out")
    otcp_dist.monitor(spoiled(table, 1)[::2], store)
    labels = write(
        table.select(["id", "y_a", "y_b"]).take(rng.permutation(60_000)), tmp_path / "labels.parquet"
    )
    result = otcp_dist.monitor(tmp_path / "out", store, labels=labels, workers=1)
    assert history(result) == history(otcp_dist.monitor(table, other))


def test_a_full_disk_during_a_join_is_one_line_and_leaves_nothing(store, rng, tmp_path, monkeypatch):
    table = stream(rng, 2)
    otcp_dist.score(table.drop_columns(["y_a", "y_b"]), store, tmp_path / "out")
    monkeypatch.setattr(spill, "_HELD_BYTES", 0)

    def full(descriptor):
        if rows_files(store) or list(store.glob("default/record/subjects/.*")):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(otcp_dist.OtcpError, match="No space left on device"):
        otcp_dist.monitor(tmp_path / "out", store, labels=table)
    assert not [path for path in store.glob("default/record/**/*") if path.is_file()]


def test_adding_a_window_reads_no_other_rows_and_few_totals(store, rng, monkeypatch):
    monkeypatch.setattr(stored, "LISTED_WINDOWS", 10)
    otcp_dist.monitor(stream(rng, 50, rows=48), store, window="1h")
    read, find = [], folder.Folder.find
    monkeypatch.setattr(folder.Folder, "find", lambda self, names: read.extend(names) or find(self, names))
    result = otcp_dist.monitor(stream(rng, 1, 50, rows=48)[:2], store)
    assert (result["rows"], len(result["windows"])) == (2402, 33)
    assert not [name for name in read if "rows" in name]
    assert len({name for name in read if "totals" in name}) == 2  # The last page, before and after.
    assert len(otcp_dist.history(store)["windows"]) == 1201


def test_pruning_keeps_the_totals_of_old_windows_and_the_rows_of_new_ones(store, rng):
    today = (int(time.time() * 10**6) - int(START.astype(int))) // DAY
    table = stream(rng, 10, today - 10)
    before = otcp_dist.monitor(table, store)
    assert otcp_dist.prune(store, history_days=3, dry_run=True)["history_rows_pruned"] == 1400
    assert otcp_dist.prune(store, history_days=3)["history_rows_pruned"] == 1400
    assert [len(pd.read_parquet(file)) for file in rows_files(store)] == [600]
    assert history(otcp_dist.monitor(table, store)) == history(before)
    windows = otcp_dist.monitor(spoiled(table, 1), store)["windows"]
    assert [(w["rows"], w["coverage"] == 0) for w in windows] == [(200, False)] * 7 + [(200, True)] * 3
    assert otcp_dist.monitor(table[100:], store, replace=True)["rows"] == 1900


def test_history_gives_monitors_windows_in_every_form(store, rng, tmp_path):
    table = pa.concat_tables([stream(rng, 10), stream(rng, 5, 10, scale=3)])
    windows = otcp_dist.monitor(blanked(table, np.arange(3000) >= 2800), store, confidence=0.95)["windows"]
    region = otcp_dist.load(store).volume(0.95).value
    assert (windows[0]["mean_size"], windows[0]["mean_width"]) == pytest.approx(
        (region, region**0.5), rel=1e-6
    )
    assert otcp_json("history", "--store", store, "--out", tmp_path / "w.csv")["windows"] == windows
    otcp_dist.history(store, out=tmp_path / "w.parquet")
    for found in (pd.read_csv(tmp_path / "w.csv"), pd.read_parquet(tmp_path / "w.parquet")):
        assert pd.to_datetime(found.pop("start")).tolist() == [pd.Timestamp(w["start"]) for w in windows]
        pd.testing.assert_frame_equal(found, pd.DataFrame(windows).drop(columns="start"))

    text = otcp("history", "--store", store, "--prometheus").stdout
    metrics = {each.name: each.samples[0].value for each in text_string_to_metric_families(text)}
    assert (metrics["otcp_alarm"], metrics["otcp_rows"], metrics["otcp_pending"]) == (1, 2800, 200)
    assert metrics["otcp_window_version_coverage"] == pytest.approx(windows[-2]["version_coverage"])
    otcp_dist.history(store, out=tmp_path / "otcp.prom")
    assert (tmp_path / "otcp.prom").read_text() == text
    with pytest.raises(InputError, match="names no format"):
        otcp_dist.history(store, out=tmp_path / "w.xlsx")


def unpacked(name, folder):
    with zipfile.ZipFile(STORES / name) as archive:
        archive.extractall(folder)
    return folder / "store"


def test_format_1_is_read_without_a_write_and_then_takes_new_rows_beside_its_totals(rng, tmp_path):
    store = unpacked("format-1-loop.zip", tmp_path)
    was = json.loads((tmp_path / "expected.json").read_text())
    for name, expected in was.items():
        found = otcp_dist.history(store, name=name)["windows"]
        assert [
            {key: w[key] for key in old} for w, old in zip(found, expected["monitor"]["windows"], strict=True)
        ] == [
            old | {"evidence": pytest.approx(old["evidence"], rel=0.5)}
            for old in expected["monitor"]["windows"]
        ]
    assert sum(w["rows"] for w in otcp_dist.history(store, name="animals", window="1w")["windows"]) == 1400
    assert not list(store.glob("*/record"))

    # Day 27 had been counted up to noon, at the controller's level.
    table = stream(rng, 3, 26, 240, site=np.resize(["north", "south"], 720))
    result = otcp_dist.monitor(table, store, name="demand")
    assert (result["rows_new"], result["pending"]) == (360, 0)
    assert [window["rows"] for window in result["windows"][-4:]] == [240, 120, 120, 240]
    assert otcp_dist.monitor(table[:100], store, name="demand", replace=True)["windows"][-4]["rows"] == 100


def test_a_history_of_format_1_that_counts_rows_goes_on_from_its_last_row(rng, tmp_path):
    store = unpacked("format-1.zip", tmp_path)
    old = pd.read_parquet(tmp_path / "otcp.input.parquet")
    grown = pd.concat([old, old.assign(id=old["id"] + 1000)[:30]])
    for rows_new in (30, 0):
        result = otcp_dist.monitor(grown, store, name="otcp")
        assert result["rows_new"] == rows_new
        assert [window["rows"] for window in result["windows"]] == [20, 20, 20, 20, 10]


def test_a_rows_key_and_the_stored_columns_never_change(store):
    row = {"id": [7], "time": [START], "y_a": [1.0], "y_b": [2.0], "pred_a": [0.5], "pred_b": [0.25]}
    otcp_dist.monitor(row, store)
    [stored_row] = pd.read_parquet(rows_files(store)[0]).to_dict("records")
    assert (stored_row["key"], stored_row["content"]) == (2809961287321263953, 1045681923)
    assert " ".join(stored_row) == (
        "window key copy content version level scored known group covered member width "
        "steps steps_covered step_values p_value_bin errors"
    )


def test_late_tags_count_in_part_under_a_recall_guarantee(rng, tmp_path):
    def draw(rows):
        chances = rng.beta(0.5, 1.5, (rows, 6))
        tags = [[f"t{k}" for k in np.flatnonzero(row)] for row in rng.random((rows, 6)) < chances]
        return pa.table({"id": range(rows), "labels": tags} | {f"p_t{k}": chances[:, k] for k in range(6)})

    store, table = tmp_path / "store", draw(1000)
    otcp_dist.calibrate(draw(1000), store, guarantee="recall")
    otcp_dist.score(table.drop_columns("labels"), store, tmp_path / "out")
    for labels in (table[:600], table[400:]):
        result = otcp_dist.monitor(
            tmp_path / "out", store, labels=labels.select(["id", "labels"]), window=250
        )
    assert (result["rows"], result["pending"]) == (1000, 0)
    assert result["coverage"] == pytest.approx(otcp_dist.evaluate(table, store)["coverage"])
