import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import otcp_dist
from otcp_dist import InputError
from otcp_dist.jobs.policy import candidate
from otcp_dist.jobs.policy.sizes import with_quick_sizes
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from tests.helpers import otcp_json, write
from tests.streams import DAY, START, label_table, stream

QUICK = {"method": "ellipsoid", "warmup": 16, "refit_every": 10}


@pytest.fixture
def growing(rng):
    return stream(rng, 50, scale=np.geomspace(1, 8, 10_000)[:, None])


def test_each_policy_does_better_than_the_one_before(growing):
    policies = ("never", "alarm", "rolling", "controlled")
    never, alarm, rolling, controlled = (otcp_dist.backtest(growing, policy=p, **QUICK) for p in policies)
    assert never["coverage"] + 0.1 < alarm["coverage"] < rolling["coverage"] < controlled["coverage"]
    assert controlled["coverage"] == pytest.approx(0.9, abs=0.007)
    assert [(r["recalibrations"], r["refits"]) for r in (never, rolling)] == [(1, 1), (34, 4)]
    assert 0 <= alarm["alarms"] - (alarm["recalibrations"] - 1) <= 1


@pytest.mark.parametrize("policy", ["alarm", "controlled"])
@pytest.mark.parametrize("delay", [0, 3])
def test_no_window_sees_its_own_or_later_rows(growing, rng, policy, delay):
    changed = pa.concat_tables([growing[:6000], stream(rng, 20, 30, scale=15)])
    first, second = (
        otcp_dist.backtest(table, policy=policy, label_delay=delay, **QUICK)["windows"]
        for table in (growing, changed)
    )
    before = 30 - 16 - delay
    assert first[:before] == second[:before]
    regions = [[(w["confidence"], w["mean_size"]) for w in each[before:]] for each in (first, second)]
    assert regions[0][: delay + 1] == regions[1][: delay + 1]
    assert regions[0][delay + 1] != regions[1][delay + 1]


@pytest.mark.parametrize("policy", ["controlled", "alarm"])
@pytest.mark.parametrize("rows", [2, 200])
def test_the_map_never_sees_a_threshold_row(rng, monkeypatch, policy, rows):
    newest_fitted, gaps, fit, renew = [], [], candidate.fit, candidate.renew

    def spy_fit(source, *rest):
        newest_fitted.append(source.origin.time.max())
        return fit(source, *rest)

    def spy_renew(calibration, source, *rest):
        gaps.append(source.origin.time.min() - newest_fitted[-1])
        return renew(calibration, source, *rest)

    monkeypatch.setattr(candidate, "fit", spy_fit)
    monkeypatch.setattr(candidate, "renew", spy_renew)
    site = rng.choice(["large", "thin"], 50 * rows, p=[0.99, 0.01])
    table = stream(rng, 50, rows=rows, scale=np.geomspace(1, 8, 50 * rows)[:, None], site=site)
    result = otcp_dist.backtest(table, group="site", policy=policy, **QUICK)
    assert len(gaps) == result["recalibrations"] + result["refusals"]
    assert min(gaps) > 0


def test_the_mean_width_is_the_root_of_the_volume(rng):
    result = otcp_dist.backtest(stream(rng, 20), policy="never", adapt="off", **QUICK)
    assert result["mean_width"] == pytest.approx(result["mean_size"] ** 0.5, rel=1e-3)
    assert result["mean_width"] == pytest.approx(np.sqrt(-2 * np.pi * np.log(0.1)), rel=0.05)


def test_the_command_sorts_by_time_and_exits_with_zero_despite_alarms(growing, rng, tmp_path):
    path = write(growing.take(rng.permutation(10_000)), tmp_path / "shuffled.parquet")
    result = otcp_json("backtest", path, "--method", "ellipsoid", "--warmup", 16, "--policy", "never")
    assert [window["start"][:10] for window in result["windows"]][::33] == ["2025-01-17", "2025-02-19"]
    assert result["alarms"] == 1


def test_a_gap_does_not_stop_the_renewals(rng):
    result = otcp_dist.backtest(pa.concat_tables([stream(rng, 20), stream(rng, 10, 60)]), **QUICK)
    assert len(result["windows"]) == result["recalibrations"] == 14
    assert result["coverage"] == pytest.approx(0.9, abs=0.02)


def test_groups_too_thin_to_reach_enough_rows_share_a_threshold(rng):
    site = rng.choice(["large", "medium", "thin"], 6000, p=[0.7, 0.2985, 0.0015])
    result = otcp_dist.backtest(stream(rng, 30, site=site), group="site", **QUICK)
    assert result["recalibrations"] == 14
    assert {group["group"] for group in result["groups"]} == {"large", "medium", "other"}
    assert result["pooled_groups"] == ["thin"]


def test_labels_in_windows_of_rows_on_a_sample(rng):
    result = otcp_dist.backtest(
        label_table(rng, 12_000), window=400, max_rows=6000, **QUICK | {"method": "lac"}
    )
    json.dumps(result, allow_nan=False)
    assert [window["start"] for window in result["windows"]] == list(range(6400, 12_000, 400))
    assert "even sample" in result["notes"][-1]


def test_too_little_history_is_refused(rng):
    with pytest.raises(InputError, match="spans 10 windows, but the first 60"):
        otcp_dist.backtest(stream(rng, 10))
    with pytest.raises(InputError, match=r"No window could be calibrated for.* needs 99 "):
        otcp_dist.backtest(stream(rng, 20, rows=2), confidence=0.99, **QUICK)


def test_a_threshold_reaches_back_for_the_blocks_that_it_needs(rng):
    table = stream(rng, 70, rows=100, batch=np.repeat(np.arange(70), 100))
    result = otcp_dist.backtest(table, block="batch", method="ellipsoid")
    assert (result["recalibrations"], result["refits"]) == (10, 1)


def seasonal(rng, days, first_day=0, unit=1.0):
    """Errors grow with the predictions, which follow a season of 40 days."""
    frame = stream(rng, days, first_day, rows=60).to_pandas()
    season = np.sin((first_day + np.arange(len(frame)) / 60) * np.pi / 20)
    for name in "ab":
        level = np.exp(season + 0.5 * rng.normal(size=len(frame)))
        frame[f"pred_{name}"] = level
        frame[f"y_{name}"] = level + unit * level * rng.normal(size=len(frame))
    return frame


@pytest.mark.parametrize(("old_unit", "oldest_day"), [pytest.param(1, 0, marks=pytest.mark.slow), (50, 20)])
def test_a_frame_is_also_fitted_on_older_windows_back_to_the_last_gross_change(
    rng, monkeypatch, old_unit, oldest_day
):
    fitted, fit = [], candidate.fit

    def spy_fit(source, *rest):
        fitted.append((source.origin.time - START.astype(int)) // DAY)
        return fit(source, *rest)

    monkeypatch.setattr(candidate, "fit", spy_fit)
    table = pd.concat([seasonal(rng, 20, unit=old_unit), seasonal(rng, 64, 20)])
    result = otcp_dist.backtest(table, method="ellipsoid", warmup=20, refit_every=30)
    assert fitted[-1].max() >= 70
    assert oldest_day <= fitted[-1].min() <= oldest_day + 12
    late = result["windows"][35:]
    assert np.mean([window["coverage"] for window in late]) == pytest.approx(0.9, abs=0.03)
    widths = [window["mean_width"] for window in late]
    assert max(widths) > 3 * min(widths)


def test_interpolated_volumes_are_those_of_the_stored_version(rng, tmp_path):
    otcp_dist.calibrate(stream(rng, 10), store=tmp_path, adapt="off", grid_size=32)
    stored = Calibration.load(Store(tmp_path))
    for level in (0.75, 0.9, 0.99):
        volume = with_quick_sizes(stored).predictor.volume(level).value
        assert volume == pytest.approx(stored.predictor.volume(level).value, rel=0.03)


def test_a_forecast_teaches_nothing_until_its_last_step_has_passed(rng):
    series, cutoff, step = (each.ravel() for each in np.mgrid[:12, :36, 1:6])
    day = np.timedelta64(1, "D")
    table = pd.DataFrame(
        {
            "unique_id": series,
            "cutoff": START + cutoff * day,
            "ds": START + (cutoff + step) * day,
            "pred": 10.0,
        }
    )
    errors = rng.normal(size=len(table))
    first, second = (
        otcp_dist.backtest(table.assign(y=10 + errors * scale), series="unique_id", warmup=24, recent=6)
        for scale in (1, np.where(cutoff + step >= 30, 4, 1))
    )
    bands = [[(w["confidence"], w["mean_width"]) for w in each["windows"]] for each in (first, second)]
    # Day 30 is the first whose true values differ, and it is over when the forecasts of day 31 are served.
    assert bands[0][: 31 - 24] == bands[1][: 31 - 24]
    assert bands[0][31 - 24] != bands[1][31 - 24]
    assert first["coverage"] == pytest.approx(0.9, abs=0.08)
    assert first["step_coverage"] == pytest.approx(0.9, abs=0.05)
