import json

import numpy as np
import pyarrow as pa
import pytest

import otcp_dist
from otcp_dist import InputError
from otcp_dist.jobs.policy import backtest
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
    changed = pa.concat_tables([growing[:6000], stream(rng, 20, 30, scale=1000)])
    first, second = (
        otcp_dist.backtest(table, policy=policy, label_delay=delay, **QUICK)["windows"]
        for table in (growing, changed)
    )
    before = 30 - 16 - delay
    assert first[:before] == second[:before]
    regions = [[(w["confidence"], w["mean_size"]) for w in each[before:]] for each in (first, second)]
    assert regions[0][: delay + 1] == regions[1][: delay + 1]
    assert regions[0][delay + 1] != regions[1][delay + 1]


def test_the_map_never_sees_a_threshold_row(growing, monkeypatch):
    fitted, overlaps, build, renew = [], [], backtest.build, backtest.renew

    def spy_build(source, *rest):
        fitted.append(source.origin.position)
        return build(source, *rest)

    def spy_renew(calibration, source, session):
        overlaps.append(len(np.intersect1d(fitted[-1], source.origin.position)))
        return renew(calibration, source, session)

    monkeypatch.setattr(backtest, "build", spy_build)
    monkeypatch.setattr(backtest, "renew", spy_renew)
    otcp_dist.backtest(growing, **QUICK)
    assert overlaps == [0] * 34


def test_the_command_sorts_by_time_and_exits_with_zero_despite_alarms(growing, rng, tmp_path):
    path = write(growing.take(rng.permutation(10_000)), tmp_path / "shuffled.parquet")
    result = otcp_json("backtest", path, "--method", "ellipsoid", "--warmup", 16, "--policy", "never")
    assert [window["start"][:10] for window in result["windows"]][::33] == ["2025-01-17", "2025-02-19"]
    assert result["alarms"] == 1


def test_a_gap_keeps_the_current_version(rng):
    result = otcp_dist.backtest(pa.concat_tables([stream(rng, 20), stream(rng, 10, 60)]), **QUICK)
    assert len(result["windows"]) == 14
    assert "could not be made" in result["notes"][0]
    assert result["coverage"] == pytest.approx(0.9, abs=0.02)


def test_groups_too_thin_for_the_recent_windows_share_a_threshold(rng):
    site = rng.choice(["large", "medium", "thin"], 6000, p=[0.7, 0.28, 0.02])
    result = otcp_dist.backtest(stream(rng, 30, site=site), group="site", **QUICK)
    assert result["recalibrations"] == 14
    assert {group["group"] for group in result["groups"]} == {"large", "other"}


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
    with pytest.raises(InputError, match="raise --recent"):
        otcp_dist.backtest(stream(rng, 20, rows=2), **QUICK)
