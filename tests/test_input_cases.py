"""Inputs that break tools of this kind, from the table to the answer."""

import json
import math
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import otcp_dist
from otcp_dist import InputError, SolverError
from otcp_dist.conformal.thresholds.order_statistics import TOLERANCE
from otcp_dist.tasks import reading
from tests.helpers import assert_follows_the_coverage_law, regression_table, select_one, with_threshold_values

QUICK = {"smoothing": 0.1, "fit_rows": 1000}


def regression(residuals, **columns):
    """Return a table whose outputs a, b, ... have these residuals."""
    return regression_table(np.asarray(residuals)).drop_columns("id").to_pandas().assign(**columns)


def classification(rng, probabilities, classes):
    """Return a table whose labels are drawn from its own probabilities."""
    drawn = (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes]).assign(
        label=np.array(classes)[drawn]
    )


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def scored(tmp_path, store):
    def score(table, **options):
        json.dumps(otcp_dist.score(table, store, tmp_path / "out", **options), allow_nan=False)
        return pd.read_parquet(tmp_path / "out")

    return score


@pytest.fixture(scope="module")
def region():
    return otcp_dist.fit_region(np.random.default_rng(0).normal(size=(500, 2)), smoothing=0.1)


def with_radii(region, rows):
    return with_threshold_values(region, np.arange(1, rows + 1, dtype=np.float32))


def test_the_threshold_is_that_of_integer_arithmetic(region):
    assert with_radii(region, 19).thresholds(0.9)[0] == pytest.approx(18, rel=2 * TOLERANCE)
    for rows in range(5, 201):
        calibrated = with_radii(region.measured(0.5), rows) if rows < 9 else with_radii(region, rows)
        for percent in (5, 50, 55, 80, 90, 95, 99):
            if (position := -(-(rows + 1) * percent // 100)) <= rows:
                assert int(calibrated.thresholds(percent / 100)[0]) == position


def test_eight_threshold_rows_are_refused_and_nine_give_a_finite_region(rng, store):
    table = regression(rng.normal(size=(29, 2)))
    with pytest.raises(InputError, match=r"has 28 rows, and confidence 0\.9 needs 29"):
        otcp_dist.calibrate(table[:28], store, fit_rows=20)
    assert not store.exists()
    assert otcp_dist.calibrate(table, store, fit_rows=20)["rows_threshold"] == 9
    assert 0 < otcp_dist.load(store).volume().value < math.inf


def test_more_radii_than_float32_can_count_give_the_exact_order_statistic():
    rows = 2**24 + 1_001
    radii = (np.arange(rows, dtype=np.uint32) + np.float32(0.01).view(np.uint32)).view(np.float32)
    parts = np.split(radii, [1, 8, 3_000_000, 3_000_000, 9_000_001, 2**24])

    def scan(binning):
        first, *others = (binning(part, np.zeros(len(part), np.int32)) for part in parts)
        return sum(others, first)

    order_statistics = select_one(scan, rows, 1, 0.9, lambda order_statistics: None)
    assert order_statistics.values[order_statistics.places_at(0.9)[0]] == radii[-(-(rows + 1) * 9 // 10) - 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_fifty_thousand_rows_on_each_side_take_under_a_gigabyte(tmp_path):
    script = """
import numpy as np, otcp_dist
old, new = np.random.default_rng(0).normal(size=(2, 50_000, 2))
otcp_dist.calibrate({"y": old, "pred": 0 * old}, "store")
otcp_dist.score({"y": new, "pred": 0 * new}, "store", "out")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 10**6


def test_batch_sizes_and_workers_change_nothing(rng, store, scored, monkeypatch):
    table = regression(rng.standard_t(3, size=(150, 2)))
    threshold = otcp_dist.calibrate(table, store, smoothing=0.1)["threshold"]
    expected = scored(table)
    partitioned = dd.from_pandas(table, npartitions=3)
    assert scored(partitioned).equals(expected)
    assert scored(partitioned, workers=2).equals(expected)
    for size in (1, 7):
        monkeypatch.setattr(reading, "BATCH_ROWS", size)
        assert scored(table).equals(expected)
        assert otcp_dist.calibrate(table, store, smoothing=0.1, promote=False)["threshold"] == threshold


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "exact", "max_iterations": 10},
        {"solver": "sinkhorn", "max_iterations": 10},
        {"solver": "sinkhorn", "smoothing": 1e-4, "grid_size": 32},
    ],
    ids=str,
)
def test_a_solve_that_does_not_converge_says_why_and_publishes_nothing(rng, store, options):
    with pytest.raises(SolverError, match=r"did not converge.*--max-iterations"):
        otcp_dist.calibrate(regression(rng.normal(size=(600, 2))), store, **options)
    assert not store.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table * [1, 1e6, 1, 1e6],
        lambda table: table * [1e-150, 1e150, 1e-150, 1e150],
        lambda table: (table * 1e3 + 1e6).astype("float32"),
    ],
    ids=["a million apart", "extreme", "float32 near a million"],
)
def test_units_do_not_decide_which_rows_are_covered(rng, store, scored, change):
    table = regression(rng.normal(size=(4_000, 2)) @ [[1, 0.8], [0, 0.6]])
    covered = []
    for version in (table, change(table)):
        otcp_dist.calibrate(version[:2_000], store, **QUICK)
        covered.append(scored(version[2_000:]).covered)
    assert (covered[0] != covered[1]).mean() <= 0.002


@pytest.mark.parametrize(
    ("outputs", "named"),
    [
        (lambda a, b: [a, np.full_like(a, 3)], "b"),
        (lambda a, b: [a, b, a + b], "c"),
        (lambda a, b: [a], None),
        (lambda a, b: [np.where(np.arange(len(a)) % 997, a, 1e30), b], None),
    ],
    ids=["constant", "sum", "one", "wild rows"],
)
def test_degenerate_outputs_are_covered_and_named(rng, store, scored, outputs, named):
    table = regression(np.column_stack(outputs(*rng.normal(size=(2, 5_000)))))
    summary = otcp_dist.calibrate(table[:3_000], store, **QUICK)
    rows = scored(table[3_000:])
    assert_follows_the_coverage_law(rows.covered, summary["rows_threshold"])
    assert rows.upper_a.max() < 10
    if named:
        assert any(named in note.replace(",", " ").replace('"', " ").split() for note in summary["notes"])


def test_scores_that_are_mostly_tied_are_covered_together(rng, store, scored):
    table = regression(rng.poisson(0.3, size=(5_000, 2)))
    otcp_dist.calibrate(table[:3_000], store, **QUICK)
    covered = scored(table[3_000:]).covered
    assert covered.mean() > 0.87
    assert (
        covered.groupby([table.y_a[3_000:].to_numpy(), table.y_b[3_000:].to_numpy()]).nunique() == 1
    ).all()


def test_columns_may_come_in_another_order_or_without_true_values(rng, store, scored):
    outputs = regression(rng.normal(size=(1_500, 3)) * [1, 5, 25])
    classes = classification(rng, rng.dirichlet([1, 1, 1], 1_500), ["cat", "dog", "eel"])
    for table, answer in ((outputs, ["lower_a", "upper_c", "size"]), (classes, ["set", "size"])):
        otcp_dist.calibrate(table, store, **QUICK)
        expected = scored(table)
        assert scored(table.iloc[:, ::-1]).equals(expected)
        unlabelled = scored(table.filter(regex="^p"))
        assert "covered" not in unlabelled
        assert unlabelled[answer].equals(expected[answer])


def test_a_class_with_no_calibration_row_is_still_a_class(rng, tmp_path, store, scored):
    table = classification(rng, rng.dirichlet([1, 1, 0.05], 3_000), ["cat", "dog", "giraffe"])
    otcp_dist.calibrate(table[:2_000].query("label != 'giraffe'"), store, **QUICK)
    assert otcp_dist.load(store).names == ("cat", "dog", "giraffe")
    sure = pd.DataFrame({"p_cat": [0.0], "p_dog": [0.0], "p_giraffe": [1.0]})
    assert list(scored(sure)["set"][0]) == ["giraffe"]
    otcp_dist.monitor(table[2_000:], store, window=200)
    otcp_dist.write_report(store, tmp_path / "report.html")
    assert "</html>" in (tmp_path / "report.html").read_text()


def test_two_classes_as_two_columns_or_as_one(rng, store, scored):
    chance = rng.integers(0, 1025, 5_000) / 1024
    table = classification(rng, np.column_stack([1 - chance, chance]), [0, 1])
    sets = []
    for version in (table, table.drop(columns="p_0")):
        summary = otcp_dist.calibrate(version[:3_000], store, **QUICK)
        rows = scored(version[3_000:])
        assert_follows_the_coverage_law(rows.covered, summary["rows_threshold"])
        sets.append(rows["set"].map(tuple))
    assert sets[0].equals(sets[1])


def test_rows_that_are_certain_get_one_label(rng, store, scored):
    probabilities = rng.dirichlet([1, 1, 1], 5_000)
    probabilities[rng.random(5_000) < 0.8] = [1, 0, 0]
    table = classification(rng, probabilities, ["a", "b", "c"])
    otcp_dist.calibrate(table[:3_000], store, **QUICK)
    rows = scored(table[3_000:])
    assert rows.covered.mean() > 0.87
    assert set(rows["set"][probabilities[3_000:, 0] == 1].map(tuple)) == {("a",)}


def test_thin_and_unseen_groups_share_a_threshold_and_say_so(rng, tmp_path, store, scored):
    table = regression(rng.normal(size=(1_005, 2)), site=["north"] * 500 + ["south"] * 500 + ["tiny"] * 5)
    otcp_dist.calibrate(table, store, group="site", smoothing=0.1)
    later = table[:3].assign(site=["tiny", "new", None])
    assert "other" in " ".join(otcp_dist.score(later, store, tmp_path / "out")["notes"])
    rows = scored(later)
    assert (rows == "other").all().any()
    assert rows["size"].nunique() == 1
    assert np.isfinite(otcp_dist.load(store).thresholds()).all()


def test_missing_true_values_are_pending_not_misses(rng, store, scored):
    otcp_dist.calibrate(regression(rng.normal(size=(2_000, 2))), store, **QUICK)
    table = regression(np.zeros((300, 2)), time=pd.date_range("2024-01-01", periods=3).repeat(100))
    table.loc[[0, *range(100, 200)], "y_b"] = np.nan
    assert_array_equal(scored(table).covered.isna(), table.y_b.isna())
    evaluation, watch = otcp_dist.evaluate(table, store), otcp_dist.monitor(table, store, time="time")
    json.dumps([evaluation, watch], allow_nan=False)
    assert (evaluation["coverage"], evaluation["pending"]) == (1, 101)
    assert [window["coverage"] for window in watch["windows"]] == [1, None, 1]
    assert not watch["alarm"]


def test_a_last_window_of_one_missed_row_is_no_alarm(rng, store):
    otcp_dist.calibrate(regression(rng.normal(size=(3_000, 2))), store, **QUICK)
    watch = otcp_dist.monitor(regression([*rng.normal(size=(1_000, 2)), [50, 50]]), store, window=100)
    assert [window["rows"] for window in watch["windows"]] == [100] * 10 + [1]
    assert (watch["windows"][-1]["coverage"], watch["alarm"]) == (0, False)


def test_a_small_calibration_then_a_million_calm_rows_is_no_alarm(rng, store):
    otcp_dist.calibrate(regression(rng.normal(size=(500, 2))), store, smoothing=0.1)
    watch = otcp_dist.monitor(regression(rng.normal(size=(1_000_000, 2))), store, window=10_000)
    assert len(watch["windows"]) == 100
    assert not any(window["alarm"] for window in watch["windows"])


def test_when_every_row_is_missed_the_controller_stops_at_its_limit_and_says_so(rng, store, scored):
    otcp_dist.calibrate(regression(rng.normal(size=(2_000, 2))), store, **QUICK)
    table = regression(rng.normal(size=(5_000, 2)) + 100)
    watch = otcp_dist.monitor(table, store, window=100)
    assert watch["alarm"]
    assert "limit" in " ".join(watch["notes"])
    assert np.isfinite(scored(table, follow_controller=True)["size"]).all()
