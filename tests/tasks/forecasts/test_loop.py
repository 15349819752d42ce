"""Forecasts in the monitor, the backtest, the scheduled jobs and the report."""

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from tests.jobs.serve.stream import Stream
from tests.panels import around_forecasts, covered, panel

SERIES, HORIZON = 12, 4
START = pd.Timestamp("2024-01-01")


def day(number):
    return START + pd.Timedelta(days=number)


def daily(rng, days, worse_from=10**4, freq="D"):
    """A forecast each day. Paths overlap, and their errors triple from one cutoff on."""
    factor = np.where(np.arange(days) >= worse_from, 3, 1)[:, None]
    return panel(
        rng, SERIES, days, HORIZON, every=1, freq=freq, errors=lambda shape: factor * rng.normal(size=shape)
    )


def actuals(table):
    return table[["unique_id", "ds", "y"]].drop_duplicates(["unique_id", "ds"])


@pytest.mark.parametrize("freq", ["D", None])
def test_true_values_arrive_step_by_step_and_one_serves_every_path(rng, tmp_path, freq):
    table, store, out = daily(rng, 110, freq=freq), tmp_path / "store", tmp_path / "out"
    times = np.sort(table.cutoff.unique())
    otcp_dist.calibrate(table[table.cutoff < times[96]], store, series="unique_id")
    new = table[table.cutoff.between(times[100], times[102])].sample(frac=1, random_state=0)
    otcp_dist.score(new.drop(columns="y"), store, out)
    path, step, _ = covered(otcp_dist.load(store).predict(new))
    for number, time in enumerate(times[101:107]):
        result = otcp_dist.monitor(out, store, labels=actuals(new[new.ds == time]), window="1d")
        whole = max(number - 2, 0) * SERIES
        assert (result["rows"], result["pending"]) == (whole, 3 * SERIES - whole)
        assert (result["steps"], result["step_coverage"]) == (
            (new.ds <= time).sum(),
            step[new.ds <= time].mean(),
        )
    assert result["coverage"] == path.mean()
    assert len(result["windows"]) == 3
    again = otcp_dist.monitor(new, store)
    assert (again["rows"], again["coverage"], again["steps"]) == (len(path), path.mean(), len(new))


def test_drift_raises_the_alarm_is_diagnosed_and_reported(rng, tmp_path):
    table = around_forecasts(daily(rng, 160))
    sizes = 10.0 ** table.unique_id.str[1:].astype(int)
    table = table.assign(y=(table.y + 1.5 * (table.cutoff >= day(130))) * sizes, pred=table.pred * sizes)
    table["unique_id"] = "<b>$" + table.unique_id + "$"
    otcp_dist.calibrate(table[table.cutoff < day(100)], tmp_path, series="unique_id")
    assert not otcp_dist.monitor(table[table.cutoff.between(day(104), day(129))], tmp_path, window="1d")[
        "alarm"
    ]
    result = otcp_dist.monitor(table[table.cutoff >= day(130)], tmp_path)
    assert result["alarm"]
    assert (result["diagnosis"][0]["output"], result["diagnosis"][0]["change"]) == ("level", "bias")
    otcp_dist.write_report(tmp_path, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "fan chart" in page
    assert "<b>$" not in page


def test_a_backtest_recovers_and_learns_from_no_value_still_to_come(rng, tmp_path):
    table = around_forecasts(daily(rng, 90, worse_from=50))
    options = {"series": "unique_id", "window": "1d", "warmup": 30, "recent": 8}
    result = otcp_dist.backtest(table, **options, out=tmp_path / "backtest.html")
    assert np.mean([window["coverage"] for window in result["windows"][-15:]]) > 0.8
    assert result["step_coverage"] > 0.75
    assert "fan chart" in (tmp_path / "backtest.html").read_text()

    changed = otcp_dist.backtest(table.assign(y=table.y + 2 * (table.ds > day(60))), **options)
    served = [[(w["start"], w["mean_size"]) for w in each["windows"]] for each in (result, changed)]
    first_different = next(ours for ours, theirs in zip(*served, strict=True) if ours != theirs)
    assert first_different[0][:10] > str(day(60))[:10]


def test_the_scheduled_jobs_score_join_and_recalibrate(rng, tmp_path):
    table = daily(rng, 52, worse_from=40)
    places = {name: str(tmp_path / name) for name in ("inbox", "outbox", "labels")}
    own = {"series": "unique_id", "time": "ds", "method": "otcp", "warmup": 30, "recent": 5}
    stream = Stream(tmp_path, places | own)
    for name in ("data", "inbox", "labels"):
        (tmp_path / name).mkdir()
    table[table.cutoff < day(36)].to_parquet(tmp_path / "data" / "cv.parquet")
    first = stream.run("recalibrate")["version"]
    for today in range(40, 52):
        forecasts = table[table.cutoff == day(today)].drop(columns=["y", "cutoff"])
        forecasts.to_parquet(tmp_path / "inbox" / f"{today}.parquet")
        actuals(table[table.ds == day(today)]).to_parquet(tmp_path / "labels" / f"{today}.parquet")
        if today % 4 == 3:
            stream.run("arrivals")
            watched = stream.run("watch")
            stream.run("recalibrate")
    assert (watched["rows"], watched["pending"]) == (8 * SERIES, 4 * SERIES)
    assert watched["steps"] == SERIES * (8 * HORIZON + 3 + 2 + 1)
    assert stream.store.current() != first
    assert stream.run("evaluate", data=daily(rng, 20, worse_from=0))["coverage"] > 0.75


def test_a_fan_chart_has_a_panel_for_each_series_asked_for(rng):
    table = daily(rng, 40, freq=None)
    bands = otcp_dist.fit_bands(table)
    figure = bands.plot(table.drop(columns="y"), series=["s3", "s1"], history=actuals(table))
    assert [axes.get_title("left") for axes in figure.axes] == ["s3", "s1"]
    forecast, _, past = figure.axes[0].lines
    assert forecast.get_xdata().tolist() == [40, 41, 42, 43]
    assert past.get_xdata().tolist() == list(range(28, 40))
    assert len(bands.plot(table).axes) == 4
    with pytest.raises(otcp_dist.InputError, match="no series 'x'"):
        bands.plot(table, "x")
