"""True values that arrive after their rows were scored, with nothing but an id to go by."""

import os
import time

import joblib
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LinearRegression

from otcp_dist.errors import InputError
from otcp_dist.jobs.monitor import recording
from otcp_dist.jobs.serve import joins
from tests.jobs.serve.stream import Stream, days_table

TRUTHS = ["y_a", "y_b"]


def late(stream, root):
    stream.settings |= {name: f"{root}/{name}" for name in ("inbox", "outbox", "labels")}
    stream.run("recalibrate")
    return stream


def days(first, last, scale=1.0, **columns):
    frame = days_table(range(first, last), scale, **columns).to_pandas()
    return frame.assign(id=frame["id"] + 10_000 * first)


def put(stream, folder, name, frame):
    url = f"{stream.settings[folder]}/{name}"
    if "://" not in url:
        os.makedirs(stream.settings[folder], exist_ok=True)
    (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(url, index=False)


def score(stream, name, frame, truths=TRUTHS):
    put(stream, "inbox", name, frame.drop(columns=truths))
    stream.run("arrivals")


def totals(stream):
    history = stream.run("history")
    return history["rows"], history["pending"]


def test_late_true_values_raise_the_alarm_and_repair_coverage(stream, anywhere):
    late(stream, anywhere)
    frame = pd.concat([days(16, 22), days(22, 26, 2.5)])
    score(stream, "a.parquet", frame[:3000]), score(stream, "b.csv", frame[3000:])
    assert not stream.run("watch")["alarm"]
    put(stream, "labels", "all.csv", frame[["id", *TRUTHS]].sample(frac=1, random_state=0))
    watched = stream.run("watch")
    assert (watched["alarm"], watched["rows_new"]) == (True, 4000)
    assert "4,000 of the 4,000 rows" in " ".join(watched["notes"])
    assert stream.run("recalibrate")["current"] == "v2"
    assert stream.coverage(2.5) == pytest.approx(0.9, abs=0.035)
    assert len(pd.read_parquet(stream.settings["outbox"])) == 4000


def test_the_history_follows_the_labels_until_they_are_too_old(stream, monkeypatch):
    late(stream, stream.folder)
    first, second = days(16, 17), days(17, 18)
    score(stream, "a.parquet", first), score(stream, "b.parquet", second)
    assert totals(stream) == (0, 800)
    put(stream, "labels", "1.parquet", first[["id", *TRUTHS]][:300])
    assert stream.run("watch")["rows_new"] == 300
    put(stream, "labels", "2.parquet", second[["id", *TRUTHS]])
    assert stream.run("watch")["rows_new"] == 400
    put(stream, "labels", "2.parquet", pd.concat([first[300:], second])[["id", *TRUTHS]])
    assert stream.run("watch")["rows_new"] == 100
    with monkeypatch.context() as patch:
        patch.delattr(joins, "join_labels")
        assert "has not changed" in " ".join(stream.run("watch")["notes"])

    (stream.folder / "labels/2.parquet").unlink()
    stream.run("watch")
    assert totals(stream) == (300, 500)
    os.utime(stream.folder / "outbox/a.parquet.scores/_SUCCESS", (0, time.time() - 31 * 86_400))
    (stream.folder / "labels/1.parquet").unlink()
    put(stream, "labels", "3.parquet", second[["id", *TRUTHS]])
    stream.run("watch")
    assert totals(stream) == (700, 100)


def test_labels_groups_and_blocks_keep_their_names_and_may_outlive_the_inbox(tmp_path):
    batch = 'lot "a.b"; --'

    def classified(first, last):
        frame = days(first, last, size=["s", "l"], **{batch: np.arange(50)})
        chance = 1 / (1 + np.exp(frame.pop("y_a")))
        frame = frame.assign(key="k" + frame.pop("id").astype(str), p_0=1 - chance, p_1=chance)
        return frame.assign(label=(frame.pop("y_b") > 0).astype(int)).drop(columns=["pred_a", "pred_b"])

    stream = Stream(tmp_path, {"method": "lac", "id": "key", "group": "size", "block": batch})
    put(stream, "data", "history.csv", classified(0, 16))
    late(stream, tmp_path)
    score(stream, "a.parquet", frame := classified(16, 46), ["label"])
    (tmp_path / "inbox/a.parquet").unlink()
    put(stream, "labels", "a.parquet", frame[["key", "label"]])
    assert stream.run("recalibrate")["refit"]
    assert totals(stream) == (len(frame), 0)
    assert stream.run("watch")["version"] == "v2"


def test_rows_with_no_id_are_not_scored(stream):
    late(stream, stream.folder)
    with pytest.raises(InputError, match=r"a\.parquet.*\bid\b"):
        score(stream, "a.parquet", days(16, 17).drop(columns="id"))


def test_a_file_that_is_sent_again_under_another_name_counts_once(stream):
    late(stream, stream.folder)
    score(stream, "a.parquet", frame := days(16, 17))
    stream.run("calibrate", method="box")
    score(stream, "again.parquet", frame)
    for name in ("1.parquet", "2.parquet"):
        put(stream, "labels", name, frame[["id", *TRUTHS]])
    assert [(w["version"], w["rows"], w["pending"]) for w in stream.run("watch")["windows"]] == [
        ("v1", 400, 0)
    ]
    assert len(pq.read_table(stream.folder / "outbox")) == 800
    assert not stream.run("recalibrate")["refused"]


@pytest.mark.parametrize(("owner", "step"), [(joins, "_commit"), (recording._Recording, "_commit")])
def test_nothing_is_lost_if_labels_arrive_while_two_jobs_run(stream, monkeypatch, owner, step):
    late(stream, stream.folder)
    score(stream, "a.parquet", frame := days(16, 18))
    put(stream, "labels", "1.parquet", frame[["id", *TRUTHS]][:400])
    original = getattr(owner, step)

    def overtaken(*arguments):
        monkeypatch.undo()
        put(stream, "labels", "2.parquet", frame[["id", *TRUTHS]][400:])
        stream.run("recalibrate")
        return original(*arguments)

    monkeypatch.setattr(owner, step, overtaken)
    assert stream.run("watch")["rows"] == 800
    assert (stream.run("watch")["rows_new"], totals(stream)) == (0, (800, 0))


def test_late_labels_work_with_a_model(tmp_path):
    def featured(first, last):
        frame = days(first, last).drop(columns=["pred_a", "pred_b"])
        return frame.assign(size=(size := frame["id"] % 7 * 1.0), y_a=frame["y_a"] + size)

    history = featured(0, 16)
    joblib.dump(LinearRegression().fit(history[["size"]], history[TRUTHS]), tmp_path / "model.joblib")
    stream = Stream(tmp_path, {"model": str(tmp_path / "model.joblib")})
    put(stream, "data", "history.parquet", history)
    late(stream, tmp_path)
    score(stream, "a.parquet", frame := featured(16, 20))
    put(stream, "labels", "a.csv", frame[["id", *TRUTHS]])
    assert stream.run("recalibrate")["current"] == "v2"
    assert totals(stream) == (1600, 0)
    assert stream.run("history")["coverage"] == pytest.approx(0.9, abs=0.04)
    again = stream.run("monitor", data=stream.settings["outbox"])
    assert (again["rows"], again["rows_new"]) == (1600, 0)
