"""Tags and logits in the monitor, the report, a backtest and the scheduled loop."""

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from tests.classifiers import as_lists, named, network, tagger
from tests.jobs.serve.stream import DAY, START, Stream

TAGS = list("abcdefghijkl")
ROWS = 150
SETTINGS = {"time": "time", "warmup": 6, "recent": 3, "method": "auto"}


def stamped(columns, day):
    times = START + DAY * day + DAY // ROWS * np.arange(ROWS)
    return pd.DataFrame({"id": np.arange(ROWS) + day * ROWS, "time": times} | columns)


def tagged(day, decay=1):
    chances, true = tagger(np.random.default_rng(day), ROWS)
    if decay > 1:
        chances = np.roll(chances, decay, axis=1)
    return stamped({"labels": as_lists(true, TAGS)} | named("p", chances, TAGS), day)


def with_logits(day):
    logits, labels = network(np.random.default_rng(day), ROWS, 3, skill=1.5, overconfidence=5)
    return stamped({"label": np.array(TAGS)[labels]} | named("logit", logits, TAGS[:3]), day)


@pytest.mark.parametrize("guarantee", ["all", "recall"])
def test_the_monitor_follows_the_guarantee_and_sees_it_fail(tmp_path, guarantee):
    store, healthy = tmp_path / "store", pd.concat(map(tagged, range(10, 14)))
    otcp_dist.calibrate(pd.concat(map(tagged, range(10))), store, time="time", guarantee=guarantee)
    result = otcp_dist.monitor(healthy, store, window="1d")
    windows = pd.DataFrame(result["windows"])
    assert not result["alarm"]
    assert windows["coverage"].mean() == pytest.approx(otcp_dist.evaluate(healthy, store)["coverage"])
    assert otcp_dist.monitor(pd.concat([tagged(day, 4) for day in (14, 15)]), store, window="1d")["alarm"]
    otcp_dist.write_report(store, tmp_path / "report.html")
    assert "coverage" in (tmp_path / "report.html").read_text().lower()


def test_a_backtest_of_recall_recovers_from_a_worse_model():
    days = [tagged(day, 4 if day >= 10 else 1) for day in range(18)]
    result = otcp_dist.backtest(pd.concat(days), guarantee="recall", policy="alarm", **SETTINGS)
    coverage = [window["coverage"] for window in result["windows"]]
    assert min(coverage) < 0.7
    assert np.mean(coverage[-3:]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    ("rows_of", "truth", "options"),
    [(tagged, "labels", {"guarantee": "recall"}), (with_logits, "label", {"group": "label"})],
)
def test_the_loop_scores_an_inbox_and_joins_late_labels(tmp_path, rows_of, truth, options):
    folders = {name: tmp_path / name for name in ("inbox", "outbox", "labels")}
    stream = Stream(tmp_path, SETTINGS | options | {name: str(path) for name, path in folders.items()})
    for folder in (tmp_path / "data", *folders.values()):
        folder.mkdir()
    pd.concat(map(rows_of, range(8))).to_parquet(tmp_path / "data" / "past.parquet", index=False)
    stream.run("recalibrate")
    new = pd.concat(map(rows_of, (8, 9)))
    new.drop(columns=truth).to_parquet(folders["inbox"] / "new.parquet", index=False)
    stream.run("arrivals")
    new[["id", truth]].to_parquet(folders["labels"] / "new.parquet", index=False)
    windows = stream.run("watch")["windows"][-2:]
    expected = otcp_dist.evaluate(new, stream.settings["store"])["coverage"]
    assert [window["rows"] for window in windows] == [ROWS, ROWS]
    assert np.mean([window["coverage"] for window in windows]) == pytest.approx(expected, abs=0.04)
