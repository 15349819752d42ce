import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import otcp_dist
from otcp_dist import InputError
from otcp_dist.store.history import awaiting_labels, drift_since
from otcp_dist.store.versions import Store
from tests.helpers import otcp_json, regression_table, write
from tests.streams import label_table, stream


@pytest.fixture
def drifting(rng):
    return pa.concat_tables([stream(rng, 20), stream(rng, 5, 20, shift=(0, -1.5))])


def history(result):
    return {key: value for key, value in result.items() if key not in ("rows_new", "notes")}


def blanked(table, where):
    return table.set_column(1, "y_a", pc.if_else(where, None, table["y_a"]))


def test_drift_exits_with_three_and_is_explained(store, drifting, tmp_path):
    calm = otcp_dist.monitor(drifting[:4000], store)
    assert not calm["alarm"]
    assert drift_since(Store(store), "v1") is None
    result = otcp_json("monitor", write(drifting[4000:], tmp_path / "new.parquet"), "--store", store, code=3)
    assert [window["alarm"] for window in result["windows"]] in ([0] * n + [1] * (25 - n) for n in (20, 21))
    assert result["drift_since"] == "2025-01-21T00:00:00Z"
    assert [(f["output"], f["change"], f["direction"]) for f in result["diagnosis"]] == [
        ("b", "bias", "down"),
        ("a", None, None),
    ]
    assert result["diagnosis"][0]["mean_rank"] < -0.2
    assert drift_since(Store(store), "v1") is not None


@pytest.mark.parametrize("window", ["1d", 150])
@pytest.mark.parametrize(
    "batches",
    [
        [(0, 1234), (1234, 1235), (1235, 5000)],
        [(0, 1234), (0, 1234), (1234, 5000), (1234, 5000), (0, 1234)],
        [(0, 1234), (0, 3001), (0, 5000), (0, 5000)],
        [(0, 1234), (1234, 3001), (0, 5000)],
    ],
    ids=["apart", "replayed", "growing", "joined"],
)
def test_separate_runs_add_up_to_one_long_run(store, other, drifting, window, batches):
    results = [otcp_dist.monitor(drifting[start:stop], store, window=window) for start, stop in batches]
    assert history(results[-1]) == history(otcp_dist.monitor(drifting, other, window=window))
    assert sum(result["rows_new"] for result in results) == 5000


def test_batches_may_interleave_overlap_and_come_in_any_order(store, other, drifting):
    for batch in (drifting[3100:][::2], drifting[:3100], drifting[3100:][1::2], drifting[1050:4150]):
        result = otcp_dist.monitor(batch, store)
    assert history(result) == history(otcp_dist.monitor(drifting, other))
    assert "3,100 rows that had been counted before" in result["notes"][-1]


def test_racing_runs_lose_nothing_and_count_nothing_twice(store, drifting):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda at: otcp_dist.monitor(drifting[at : at + 2500], store), [0, 2500, 0, 2500]))
    result = otcp_dist.monitor(drifting, store)
    assert (result["rows"], result["rows_new"]) == (5000, 0)


def test_results_do_not_depend_on_partitions_or_workers(store, other, rng, tmp_path):
    table = stream(rng, 20, rows=2000).take(rng.permutation(40_000))
    path = write(table, tmp_path / "rows.parquet", row_group_size=777)
    assert otcp_dist.monitor(path, store, workers=1) == otcp_dist.monitor(table, other)


def test_without_a_time_an_old_id_is_a_new_row_if_its_prediction_is_new(store, rng):
    for _ in range(2):
        table = regression_table(rng.normal(size=(300, 2)), rng)
        otcp_dist.monitor(table, store, window=100)
    result = otcp_dist.monitor(table.set_column(1, "y_a", pc.add(table["y_a"], 50))[100:200], store)
    assert [window["rows"] for window in result["windows"]] == [100] * 6
    assert [window["coverage"] == 0 for window in result["windows"]] == [0, 0, 0, 0, 1, 0]


def test_rows_from_the_calibrated_time_range_are_left_out(store, rng):
    result = otcp_dist.monitor(stream(rng, 10, -4), store)
    assert (result["rows"], result["windows"][0]["start"]) == (1200, "2025-01-01T00:00:00Z")


@pytest.mark.parametrize("window", ["1d", 200])
def test_missing_true_values_are_pending_until_they_arrive(store, other, rng, window):
    table = stream(rng, 3)
    result = otcp_dist.monitor(blanked(table, np.arange(600) >= 399), store, window=window)
    assert [(w["rows"], w["pending"]) for w in result["windows"]] == [(200, 0), (199, 1), (0, 200)]
    assert result["windows"][-1]["coverage"] is None
    json.dumps(result, allow_nan=False)
    assert awaiting_labels(Store(store), 30) == {"v1"}
    assert history(otcp_dist.monitor(table, store)) == history(otcp_dist.monitor(table, other, window=window))
    assert not awaiting_labels(Store(store), 30)


def test_a_last_window_of_one_missed_row_is_no_alarm(store, rng):
    scores = np.vstack([rng.normal(size=(1000, 2)), [[50, 50]]])
    result = otcp_dist.monitor(regression_table(scores), store, window=100)
    assert (result["windows"][-1]["rows"], result["windows"][-1]["coverage"], result["alarm"]) == (
        1,
        0,
        False,
    )


def test_a_small_calibration_set_and_a_million_calm_rows_raise_no_alarm(rng, tmp_path):
    otcp_dist.calibrate(regression_table(rng.normal(size=(500, 2))), tmp_path, method="ellipsoid")
    assert not otcp_dist.monitor(regression_table(rng.normal(size=(10**6, 2))), tmp_path, window=10_000)[
        "alarm"
    ]


def test_a_new_version_answers_the_alarm(store, drifting, rng):
    otcp_dist.monitor(drifting, store)
    otcp_dist.calibrate(drifting[4000:], store, time="time", method="ellipsoid")
    result = otcp_dist.monitor(pa.concat_tables([drifting, stream(rng, 5, 25, shift=(0, -1.5))]), store)
    assert (result["alarm"], result["version"], result["rows_new"]) == (False, "v2", 1000)
    assert [w["version"] for w in result["windows"]] == ["v1"] * 25 + ["v2"] * 5
    assert not any(window["alarm"] for window in result["windows"][25:])


def test_one_drifting_group_among_many_is_named(rng, tmp_path):
    site = np.arange(20_000) % 20
    otcp_dist.calibrate(stream(rng, 20, -20, 1000, site=site), tmp_path, group="site", method="ellipsoid")
    scale = np.where((site == 7) & (np.arange(20_000) >= 12_000), 1.8, 1)[:, None]
    result = otcp_dist.monitor(stream(rng, 20, 0, 1000, scale=scale, site=site), tmp_path)
    assert [group["group"] for group in result["groups"] if group["alarm"]] == ["7"]
    assert "in group 7" in result["verdict"]


def test_over_coverage_is_only_a_notice(store, rng):
    result = otcp_dist.monitor(stream(rng, 20, scale=0.6), store)
    assert (result["alarm"], result["over_coverage"]) == (False, True)


def test_score_follows_the_controller_back_to_the_target(store, rng, tmp_path):
    assert (
        otcp_dist.score(stream(rng, 1), store, tmp_path / "first", follow_controller=True)["confidence"]
        == 0.9
    )
    otcp_dist.monitor(stream(rng, 15, rows=2000, scale=1.25), store)
    scored = otcp_dist.score(stream(rng, 50, 15, scale=1.25), store, tmp_path / "out", follow_controller=True)
    assert scored["confidence"] > 0.95
    assert scored["coverage"] == pytest.approx(0.9, abs=0.02)


def test_the_controller_says_when_it_has_stopped_at_its_limit(store, rng):
    result = otcp_dist.monitor(stream(rng, 50, shift=(50, 0)), store)
    assert result["controller_level"] == 0.995
    assert "stopped at its limit" in result["notes"][0]


def test_late_true_values_count_against_the_version_and_level_that_scored(store, other, rng, tmp_path):
    table, out = stream(rng, 6), tmp_path / "scored"
    blind = table.drop_columns(["y_a", "y_b"])
    otcp_dist.score(blind[:600], store, out / "first")
    otcp_dist.calibrate(stream(rng, 10, -10, scale=5), store, time="time", method="box")
    otcp_dist.score(blind[600:], store, out / "second", confidence=0.8)
    labels = table.select(["y_b", "id", "y_a"]).take(rng.permutation(1200))
    scored = [out / "first", out / "second"]
    assert otcp_dist.monitor(scored, store, labels=labels[:500])["pending"] == 700
    pyarrow.csv.write_csv(labels, tmp_path / "labels.csv")
    result = otcp_dist.monitor(scored, store, labels=tmp_path / "labels.csv")
    assert (result["rows"], result["rows_new"], result["pending"]) == (1200, 700, 0)
    assert result["windows"][:3] == otcp_dist.monitor(table[:600], other)["windows"]
    assert [(w["version"], w["confidence"], w["coverage"]) for w in result["windows"][3:]] == [
        ("v2", 0.8, 1)
    ] * 3


def test_late_labels_join_on_text_ids_in_groups(rng, tmp_path):
    def draw():
        return pa.table(label_table(rng, 2000, id=[f"r'{i}" for i in range(2000)], size=["S", "L"] * 1000))

    otcp_dist.calibrate(draw(), tmp_path / "store", method="lac", group="size")
    table = draw()
    otcp_dist.score(table.drop_columns("label"), tmp_path / "store", tmp_path / "out")
    result = otcp_dist.monitor(tmp_path / "out", tmp_path / "store", labels=table, window=500)
    assert result["coverage"] == otcp_dist.evaluate(table, tmp_path / "store")["coverage"]
    assert sum(group["rows"] for group in result["groups"]) == 2000


def test_late_labels_join_to_sets_of_differing_lengths(rng, tmp_path):
    def draw():
        chance = rng.random(2000)
        return pa.table(
            {"id": range(2000), "label": (rng.random(2000) < chance) * 1, "p_0": 1 - chance, "p_1": chance}
        )

    otcp_dist.calibrate(draw(), tmp_path / "store")
    otcp_dist.score((table := draw()).drop_columns("label"), tmp_path / "store", tmp_path / "out")
    assert set(pq.read_table(tmp_path / "out")["size"].to_pylist()) == {1, 2}
    result = otcp_dist.monitor(tmp_path / "out", tmp_path / "store", labels=table, window=500)
    assert result["coverage"] == otcp_dist.evaluate(table, tmp_path / "store")["coverage"]


def test_the_top_label_does_not_hide_drift(rng, tmp_path):
    def draw(rows, least):
        return {"label": ["a"] * rows, "p_a": (top := rng.uniform(least, 1, rows)), "p_b": 1 - top}

    otcp_dist.calibrate(draw(4000, 0.9), tmp_path, method="lac")
    result = otcp_dist.monitor(draw(4000, 0.8), tmp_path, window=200)
    assert (result["coverage"], result["alarm"]) == (1, True)


def test_bad_input_is_refused_and_records_nothing(store, rng, tmp_path):
    table, out = stream(rng, 2), tmp_path / "out"
    otcp_dist.score(table.drop_columns(["y_a", "y_b"]), store, out)
    for message, data, options in [
        ("pass --labels", out, {}),
        ("--time", table.drop_columns("time"), {}),
        ("needs 99,999 threshold rows", table, {"confidence": 0.99999}),
        ("No id and time in", out, {"labels": stream(rng, 1, 9)}),
        ("output of `otcp score`", table, {"labels": table}),
        ("no true values", out, {"labels": pq.read_table(out)}),
        ("Lengthen --window", stream(rng, 3, rows=86_400), {"window": "1s"}),
    ]:
        with pytest.raises(InputError, match=message):
            otcp_dist.monitor(data, store, **options)
    assert not [path for path in store.glob("default/record/**/*") if path.is_file()]


@pytest.mark.parametrize("kind", ["rows.parquet", "totals.parquet"])
@pytest.mark.parametrize("fault", ["has been altered", "is missing"])
def test_a_damaged_history_is_named(store, rng, kind, fault):
    otcp_dist.monitor(stream(rng, 2), store)
    [file] = store.glob(f"default/record/data/*.{kind}")
    if fault == "is missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:60] + b"flip" + file.read_bytes()[64:])
    with pytest.raises(InputError, match=f"{file.name} {fault}"):
        otcp_dist.monitor(stream(rng, 2), store)
