"""What the loop makes of bad files, real changes and thin streams, with the default windows."""

import numpy as np
import pyarrow as pa
import pytest

import otcp_dist
from otcp_dist.store.calibration import Calibration
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table
from tests.streams import stream as table_of

QUICK = {"method": "ellipsoid"}


@pytest.fixture
def loop(tmp_path):
    """Sixty good days, and a version made from them."""
    loop = Stream(tmp_path, {"warmup": 60, "recent": None})
    loop.arrive(range(60), rows=100)
    loop.run("recalibrate")
    return loop


def widths(result):
    return np.array([window["mean_width"] for window in result["windows"]])


def changing(rng, *spells, rows=100, **columns):
    """Sixty-five calm days, and then spells of (days, scale)."""
    scales = np.repeat([1, *(scale for _, scale in spells)], [65, *(days for days, _ in spells)])
    return table_of(rng, len(scales), rows=rows, scale=np.repeat(scales, rows)[:, None], **columns)


def test_true_values_that_equal_the_predictions_are_never_learned_from(loop):
    loop.arrive(range(60, 68), 0, rows=100)
    result = loop.run("recalibrate")
    assert (result["version"], result["current"], len(result["broken"])) == (None, "v1", 8)
    assert "equal the predictions" in result["notes"][-1]
    assert result["confidence"] == 0.9
    loop.arrive(range(60, 80), rows=100)
    result = loop.run("recalibrate")
    assert (result["current"], result["broken"]) == ("v2", [])
    assert loop.coverage(1) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("scale", [0, 1e-6])
@pytest.mark.parametrize("good_days", [1, 12])
def test_a_collapsed_version_that_is_current_gives_way_at_once(loop, scale, good_days):
    loop.run("calibrate", data=days_table(range(52, 60), scale, rows=100))
    assert loop.coverage(1) == 0
    loop.arrive(range(60, 60 + good_days), rows=100)
    assert loop.run("recalibrate")["current"] == "v3"
    assert loop.coverage(1) == pytest.approx(0.9, abs=0.04)


def test_it_gives_way_even_if_most_versions_have_collapsed(loop):
    for seed in range(3):
        loop.run("calibrate", data=days_table(range(52, 60), 1e-6, rows=100), seed=seed)
    loop.arrive([60], rows=100)
    result = loop.run("recalibrate")
    assert result["current"] == "v5"
    assert "v4 fails on the newest rows" in result["reason"]


def test_a_day_of_zeros_is_set_aside_and_the_operator_is_told(tmp_path):
    def arrive(days, zeros=False):
        frame = days_table(days, rows=100).to_pandas()
        frame[["y_a", "pred_a"]] += 50
        write(pa.table(frame.assign(y_a=0.0) if zeros else frame), tmp_path / f"data/{days[0]}.parquet")

    loop = Stream(tmp_path, {"warmup": 60, "recent": None})
    arrive(range(60))
    loop.run("recalibrate")
    before = Calibration.load(loop.store).predictor.volume().value
    arrive([60], zeros=True)
    told = [{"window": "2024-03-01T00:00:00Z", "reason": "The output a is stuck at 0."}]
    assert loop.run("watch")["broken"] == told
    arrive([61])
    result = loop.run("recalibrate")
    assert (result["current"], result["broken"]) == ("v2", told)
    assert Calibration.load(loop.store).predictor.volume().value == pytest.approx(before, rel=0.2)
    assert result["confidence"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("bad_days", [1, 3, 6])
def test_a_spell_of_huge_errors_is_refused(rng, bad_days):
    result = otcp_dist.backtest(changing(rng, (bad_days, 1000), (12, 1)), **QUICK)
    assert result["refusals"] >= bad_days
    assert widths(result).max() < 2 * widths(result)[0]


def test_a_lasting_change_of_units_is_accepted_after_the_recent_windows(rng):
    result = otcp_dist.backtest(changing(rng, (15, 1000)), **QUICK)
    coverage = [window["coverage"] for window in result["windows"][5:]]
    assert max(coverage[:7]) < 0.05
    assert min(coverage[7:]) > 0.8


def test_a_lasting_change_in_one_group_is_accepted_too(rng):
    site = np.resize(list("abcde"), 80 * 200)
    scale = np.where((site == "e") & (np.arange(len(site)) >= 65 * 200), 1000, 1)[:, None]
    result = otcp_dist.backtest(table_of(rng, 80, scale=scale, site=site), group="site", **QUICK)
    assert result["refusals"] >= 6
    assert min(window["coverage"] for window in result["windows"][12:]) > 0.87


def test_a_region_that_collapses_is_refused_until_that_has_lasted(rng):
    result = otcp_dist.backtest(changing(rng, (20, 0.001)), policy="rolling", **QUICK)
    narrow = widths(result)[5:] < 0.01 * widths(result)[0]
    assert narrow.tolist() == [False] * 14 + [True] * 6
    assert "narrower" in result["notes"][0]


def test_a_width_that_creeps_up_is_held_to_the_earlier_versions(rng):
    result = otcp_dist.backtest(changing(rng, (1, 8), (1, 25), (1, 100), (1, 100)), policy="rolling", **QUICK)
    assert widths(result).max() < 10 * widths(result)[0]


def test_a_mistyped_date_is_left_out_of_a_backtest(rng):
    good = table_of(rng, 70, rows=50)
    typos = [table_of(rng, 1, day, rows=1) for day in (-20_000, 27_000)]
    result = otcp_dist.backtest(pa.concat_tables([good, *typos]), **QUICK)
    assert result["windows"] == otcp_dist.backtest(good, **QUICK)["windows"]
    assert [each["reason"] for each in result["broken"]] == ["Its times are far from all others."] * 2


def test_a_group_that_vanishes_does_not_stop_the_renewals(rng):
    site = np.where(np.arange(13_000) < 6200, np.resize(["a", "b"], 13_000), "a")
    result = otcp_dist.backtest(changing(rng, (65, 2.5), site=site), group="site", **QUICK)
    assert result["recalibrations"] == 70
    assert np.mean([window["coverage"] for window in result["windows"][25:]]) == pytest.approx(0.9, abs=0.015)


def test_each_of_eight_daily_series_has_its_own_threshold(tmp_path):
    names, scales = list("abcdefgh"), np.array([1, 1, 1, 1, 1, 1, 8, 8])
    loop = Stream(tmp_path, {"warmup": 60, "recent": None, "group": "series", "adapt": "off"})
    loop.arrive(range(120), np.tile(scales, 120)[:, None], rows=8, series=names)
    result = loop.run("recalibrate")
    assert (result["pooled_groups"], result["rows_threshold"]) == ([], 8 * 45)
    fresh = days_table([999], np.tile(scales, 500)[:, None], rows=4000, series=names).to_pandas()
    for _, rows in fresh.groupby("series"):
        assert 0.75 < loop.run("evaluate", data=rows)["coverage"] < 0.995


@pytest.mark.parametrize(("confidence", "days"), [(0.9, 400), (0.99, 200)])
def test_one_daily_series_works_with_the_defaults(rng, confidence, days):
    result = otcp_dist.backtest(table_of(rng, days, rows=1), confidence=confidence, **QUICK)
    assert result["recalibrations"] == len(result["windows"]) >= days - 110
    assert result["coverage"] == pytest.approx(confidence, abs=0.03)
    assert result["refits"] <= days / 30


def test_the_result_names_the_groups_that_have_no_threshold_of_their_own(tmp_path):
    loop = Stream(tmp_path, {"warmup": 60, "recent": None, "group": "site"})
    site = np.full(100 * 100, "busy", "U8")
    site[::100], site[1::1000] = "daily", "rare"
    loop.arrive(range(100), rows=100, site=site)
    result = loop.run("recalibrate")
    assert result["pooled_groups"] == ["rare"]
    assert "rare" in result["notes"][-1]
    version = Calibration.load(loop.store)
    rows = dict(zip(version.predictor.groups.names, version.predictor.order_statistics.rows, strict=True))
    assert 40 <= rows["daily"] <= 45
    assert 500 < rows["busy"] < 700


def test_a_retrained_thin_model_waits_for_rows_and_says_so(tmp_path):
    loop = Stream(tmp_path, {"warmup": 60, "recent": None, "model_version": "release"})
    loop.arrive(range(60), rows=1, release="old")
    loop.run("recalibrate")
    loop.arrive(range(60, 63), rows=1, release="new")
    assert "v1 goes on serving" in loop.run("recalibrate")["stalled"]
    loop.arrive(range(63, 77), rows=1, release="new")
    assert loop.run("recalibrate")["current"] == "v2"
