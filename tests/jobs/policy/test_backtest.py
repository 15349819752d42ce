import json

import numpy as np
import pyarrow as pa
import pytest

import otcp_dist
from otcp_dist import InputError
from otcp_dist.jobs.policy import candidate
from tests.helpers import otcp_json, write
from tests.streams import label_table, stream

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
