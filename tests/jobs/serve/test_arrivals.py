import pyarrow.parquet as pq
import pytest

from otcp_dist.errors import InputError
from otcp_dist.jobs.score import job as score
from tests.helpers import write
from tests.jobs.serve.stream import days_table


@pytest.fixture
def inbox(stream):
    stream.settings |= {"inbox": stream.folder / "inbox", "outbox": stream.folder / "out"}
    return stream.folder / "inbox"


def predictions(day, rows=400):
    return days_table([day], rows=rows).drop_columns(["y_a", "y_b"])


def scored(stream):
    return [each["file"] for each in stream.run("arrivals")["files"]]


def test_each_file_is_scored_once_and_again_if_it_changes(stream, inbox):
    assert scored(stream) == []
    write(predictions(16), inbox / "a.parquet")
    assert scored(stream) == []
    stream.run("recalibrate")
    write(predictions(17), inbox / "more/a.parquet")
    assert scored(stream) == ["a.parquet", "more/a.parquet"]
    assert scored(stream) == []
    write(predictions(16, rows=100), inbox / "a.parquet")
    assert scored(stream) == ["a.parquet"]
    assert len(pq.read_table(stream.folder / "out")) == 500


def test_a_bad_file_does_not_hold_up_the_others(stream, inbox):
    stream.run("recalibrate")
    write(predictions(16), inbox / "b.parquet")
    (inbox / "a.parquet").write_bytes((inbox / "b.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"a\.parquet"):
        scored(stream)
    assert len(pq.read_table(stream.folder / "out")) == 400
    write(predictions(17), inbox / "a.parquet")
    assert scored(stream) == ["a.parquet"]


def test_a_run_keeps_its_version_when_another_is_promoted(stream, inbox, monkeypatch):
    stream.run("calibrate"), stream.run("calibrate", promote=False)
    for name in "ab":
        write(predictions(16, rows=5000), inbox / f"{name}.parquet", row_group_size=1000)
    plan = score._plan

    def promote_then_score(*arguments):
        stream.store.promote("v2")
        return plan(*arguments)

    monkeypatch.setattr(score, "_plan", promote_then_score)
    scored(stream)
    assert stream.store.current() == "v2"
    assert set(pq.read_table(stream.folder / "out")["version"].to_pylist()) == {"v1"}


@pytest.mark.parametrize(("policy", "raised"), [("controlled", True), ("rolling", False)])
def test_the_controlled_policy_scores_at_the_controllers_level(stream, inbox, policy, raised):
    stream.settings["policy"] = policy
    stream.run("recalibrate")
    stream.arrive(range(16, 19), 1.3)
    stream.run("watch")
    write(predictions(19), inbox / "a.parquet")
    assert (stream.run("arrivals")["files"][0]["confidence"] > 0.9) == raised


def test_a_column_that_is_only_called_time_does_not_stop_scoring(stream, inbox):
    stream.run("calibrate", time="none")
    table = predictions(16).drop_columns("time")
    write(table.append_column("time", [["morning"] * 400]), inbox / "a.parquet")
    write(predictions(17), inbox / "b.parquet")
    assert len(stream.run("arrivals", time=None)["files"]) == 2
    assert stream.run("history")["pending"] == 400


def test_rows_without_an_id_are_held_to_the_version_that_scored_them(stream, inbox):
    stream.run("recalibrate")
    write(predictions(16).drop_columns("id"), inbox / "a.parquet")
    stream.run("arrivals")
    stream.run("calibrate", method="box")
    windows = stream.run("monitor", data=days_table([16]).drop_columns("id"))["windows"]
    assert [(window["version"], window["rows"], window["pending"]) for window in windows] == [("v1", 400, 0)]
