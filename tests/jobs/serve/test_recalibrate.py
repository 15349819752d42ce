import os
import time

import numpy as np
import pyarrow as pa
import pytest

from otcp_dist.errors import InputError
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from tests.helpers import write
from tests.jobs.serve.stream import DAY, START, Stream, days_table
from tests.store.samples import statuses


def facts(stream):
    return Calibration.load(stream.store).facts


def test_a_first_version_is_due_and_learns_from_the_newest_rows(stream):
    assert stream.run("watch")["due"]
    result = stream.run("recalibrate")
    assert (result["current"], result["refused"]) == ("v1", False)
    assert result["gate"]["rows"] + result["rows_threshold"] == 4 * 400
    assert result["gate"]["rows"] == pytest.approx(400, abs=20)
    assert facts(stream).time_range[1] == (START + 16 * DAY - DAY // 400).astype(int)
    assert stream.coverage(1) == pytest.approx(0.9, abs=0.035)
    assert stream.run("watch")["due"] is None


def test_the_threshold_rolls_each_window_and_the_map_is_refitted_on_time(stream):
    stream.settings["refit_every"] = 3
    refits = [stream.run("recalibrate")["refit"]]
    for day in range(16, 20):
        stream.arrive([day])
        refits.append(stream.run("recalibrate")["refit"])
        assert facts(stream).map_until < (START + (day - 3) * DAY).astype(int)
    assert refits == [True, False, False, True, False]


def test_rows_are_monitored_before_a_version_learns_from_them(stream):
    stream.run("recalibrate")
    stream.arrive([16])
    stream.run("recalibrate")
    assert [(w["version"], w["rows"]) for w in stream.run("watch")["windows"]] == [("v1", 400)]


def test_unchanged_data_is_skipped_unread(stream):
    stream.run("recalibrate"), stream.run("watch")
    path = stream.folder / "data/day-0.parquet"
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has not changed" in stream.run("recalibrate")["skipped"]
    assert not stream.run("watch")["alarm"]


def test_a_rewritten_file_is_new_only_if_its_rows_are(stream):
    stream.run("recalibrate")
    write(days_table(range(16)).take(np.arange(6400)[::-1]), stream.folder / "data/day-0.parquet")
    assert "has not changed" in stream.run("recalibrate")["skipped"]
    stream.arrive(range(16), 1.01)
    assert stream.run("recalibrate")["version"] == "v2"


def test_only_the_trailing_windows_are_read(stream):
    stream.run("recalibrate")
    stream.arrive(range(16, 32))
    stream.run("watch")
    old = stream.folder / "data/day-0.parquet"
    before = old.stat()
    old.write_bytes(bytes(before.st_size))
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    stream.run("recalibrate", refit_every=1)
    assert facts(stream).time_range[0] == (START + 16 * DAY).astype(int)


def test_an_unfinished_window_a_late_one_and_a_wild_date_are_not_learned_from(tmp_path):
    today = np.datetime64(int(time.time()), "s").astype("datetime64[D]").astype("datetime64[us]")
    stream = Stream(tmp_path, {"label_delay": 2})
    stream.arrive(range(21), start=today - 20 * DAY)
    stream.arrive([9000], rows=1, start=today)
    stream.run("recalibrate")
    assert facts(stream).time_range[1] == (today - 2 * DAY - DAY // 400).astype(int)


def test_new_files_with_no_rows_or_no_true_values_do_no_harm(stream):
    stream.run("recalibrate")
    write(days_table([16]).drop_columns(["y_a", "y_b"]), stream.folder / "data/pending.parquet")
    write(days_table([17]).slice(0, 0), stream.folder / "data/empty.parquet")
    assert "has not changed" in stream.run("recalibrate")["skipped"]


def test_an_alarm_asks_once_and_coverage_recovers(stream):
    stream.settings["policy"] = "alarm"
    stream.run("recalibrate")
    stream.arrive(range(16, 22))
    assert "asks for nothing" in stream.run("recalibrate")["skipped"]
    stream.arrive(range(22, 26), 2.5)
    first, again = stream.run("watch"), stream.run("watch")
    assert (first["alarm"], again["alarm"], again["due"]) == (True, True, first["due"])
    assert stream.coverage(2.5) < 0.5
    assert stream.run("recalibrate")["current"] == "v2"
    assert stream.coverage(2.5) == pytest.approx(0.9, abs=0.035)
    assert stream.run("watch")["due"] is None


def test_a_refusal_is_tried_again_only_on_new_data(stream):
    stream.settings["policy"] = "alarm"
    stream.run("recalibrate")
    stream.arrive(range(16, 19), 1000)
    refusal = stream.run("recalibrate")
    assert refusal["refused"]
    assert "times as wide as v1" in stream.store.versions()[-1].reason
    waiting = stream.run("watch")
    assert (waiting["alarm"], waiting["due"]) == (True, None)
    assert "skipped" in stream.run("recalibrate")
    stream.arrive(range(16, 20), 2)
    assert stream.run("watch")["due"]
    stream.run("recalibrate")
    assert statuses(stream.store) == {"v1": "retired", "v2": "refused", "v3": "current"}


def test_a_map_fitted_on_corrupted_rows_is_refused(stream):
    stream.run("recalibrate")
    stream.arrive(range(16, 28), [1000, 1])
    stream.arrive(range(28, 32))
    result = stream.run("recalibrate", refit_every=1)
    assert (result["refused"], result["current"]) == (True, "v1")
    assert "times the size of v1 at equal coverage" in result["reason"]


def test_a_rollback_is_not_undone_by_the_same_data(stream):
    stream.run("recalibrate")
    stream.arrive([16])
    stream.run("recalibrate")
    stream.run("rollback")
    assert stream.run("recalibrate")["current"] == "v1"


def test_a_retrained_model_is_never_mixed_with_the_old_one(tmp_path):
    stream = Stream(tmp_path, {"model_version": "release"})
    stream.arrive(range(16), 20, release="old")
    stream.run("recalibrate")
    side_by_side = [days_table([16, 17], 20, release="old"), days_table([16, 17], 1, release="new")]
    write(pa.concat_tables(side_by_side), tmp_path / "data/both.parquet")
    watched = stream.run("watch")
    assert "model version new" in watched["verdict"]
    assert watched["due"]
    result = stream.run("recalibrate")
    assert (result["current"], facts(stream).model_version) == ("v2", "new")
    assert facts(stream).rows + result["gate"]["rows"] == 800
    assert stream.coverage(1) == pytest.approx(0.9, abs=0.06)
    stream.arrive([18], 20, release="old")
    write(days_table([18], 1, release="new"), tmp_path / "data/new.parquet")
    assert stream.run("recalibrate")["rows_threshold"] <= 800
    assert stream.coverage(1) == pytest.approx(0.9, abs=0.06)


def test_a_group_that_dwindles_takes_its_threshold_from_older_windows(tmp_path):
    stream = Stream(tmp_path, {"group": "site"})
    stream.arrive(range(16), site=["a", "b", "c"])
    stream.run("recalibrate")
    stream.arrive(range(16, 21), site=["a", "c"])
    result = stream.run("recalibrate")
    assert (result["current"], result["pooled_groups"]) == ("v2", [])


def test_a_retrained_model_file_brings_a_refit(tmp_path):
    import joblib
    from sklearn.dummy import DummyRegressor

    stream = Stream(tmp_path, {"model": str(tmp_path / "model.joblib"), "features": "x"})
    write(days_table(range(16), x=0.0).drop_columns(["pred_a", "pred_b"]), tmp_path / "data/all.parquet")
    results = []
    for day, guess in ((16, 0.0), (17, 0.1)):
        write(days_table([day], x=0.0).drop_columns(["pred_a", "pred_b"]), tmp_path / f"data/{day}.parquet")
        joblib.dump(DummyRegressor().fit([[0.0]], [[guess, guess]]), tmp_path / "model.joblib")
        results += [stream.run("recalibrate")["version"] for _ in range(2)]
    assert results == ["v1", None, "v2", None]


def test_a_change_of_settings_refits(stream):
    stream.run("recalibrate")
    result = stream.run("recalibrate", method="otcp", confidence=0.8)
    assert (result["refit"], result["current"], facts(stream).method) == (True, "v2", "otcp")


@pytest.mark.parametrize(("time_column", "refit"), [("time", False), ("none", True)])
def test_a_version_made_by_hand_is_renewed_only_on_rows_that_its_map_cannot_have_seen(
    stream, time_column, refit
):
    stream.run("calibrate", time=time_column)
    stream.arrive([16])
    result = stream.run("recalibrate")
    assert result["refit"] == refit
    assert result["rows_threshold"] + result["gate"]["rows"] == (1600 if refit else 400)


def test_labels_by_group_are_recalibrated_on_s3(minio, tmp_path, rng):
    import s3fs

    stream = Stream(tmp_path, {"data": f"{minio.url}/data", "store": f"{minio.url}/store", "method": "lac"})
    for days in (range(16), [16]):
        table = days_table(days, site=["a", "b", "c"]).select(["time", "site"])
        chance = rng.random(len(table))
        table = table.append_column("p_cat", [chance]).append_column("p_dog", [1 - chance])
        table = table.append_column("label", [np.where(rng.random(len(table)) < chance, "cat", "dog")])
        s3fs.S3FileSystem().put_file(write(table, tmp_path / "file"), f"{minio.url}/data/{days[0]}.parquet")
        result = stream.run("recalibrate", group="site")
    assert (result["current"], result["refit"]) == ("v2", False)
    assert result["gate"]["size_ratio"] == pytest.approx(1, abs=0.1)


def test_old_versions_are_pruned_after_a_recalibration(stream):
    for day in range(16, 20):
        stream.arrive([day])
        stream.run("recalibrate", keep=1, label_days=0)
    assert list(statuses(stream.store)) == ["v3", "v4"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"window": 500}, "length of time"), ({"time": "when"}, "when"), ({"confidence": 0.99999}, "needs")],
)
def test_bad_input_publishes_nothing(stream, changes, message):
    with pytest.raises(InputError, match=message):
        stream.run("recalibrate", **changes)
    assert not Store(stream.store.url).exists()
