"""A backtest and the scheduled jobs do the same with the same rows."""

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from tests.jobs.serve.stream import Stream, days_table

TRUTHS = ["y_a", "y_b"]
DAYS, WARMUP, DELAY = 34, 10, 2
SETTINGS = {"warmup": WARMUP, "recent": 3, "refit_every": 6, "label_delay": DELAY, "method": "ellipsoid"}
SETTINGS |= {"group": "site", "model_version": "release", "time": "time"}


def rows_of(day):
    """One output triples on day 15, a site closes on day 17, and a better model comes on day 26."""
    scale = [1, 1] if day < 15 else [3, 1] if day < 26 else [0.5, 0.5]
    sites = ["north", "south", "south"] if day < 17 else ["south"]
    frame = days_table([day], np.array(scale), rows=240, site=sites, release="old" if day < 26 else "new")
    frame = frame.to_pandas().assign(id=np.arange(240) + 1000 * day)
    frame.loc[5, "site"] = "island"
    if day == 13:
        frame["y_b"] = 7.0
    if day == 21:
        frame[TRUTHS] *= 1000
    return frame


def put(stream, folder, day, frame):
    (stream.folder / folder).mkdir(exist_ok=True)
    frame.to_parquet(stream.folder / folder / f"{day}.parquet", index=False)


@pytest.mark.parametrize("policy", ["controlled", pytest.param("alarm", marks=pytest.mark.slow)])
def test_the_same_versions_levels_and_alarms(tmp_path, policy):
    days = [rows_of(day) for day in range(DAYS)]
    replayed = otcp_dist.backtest(pd.concat(days), policy=policy, **SETTINGS)

    folders = {name: str(tmp_path / name) for name in ("inbox", "outbox", "labels")}
    stream = Stream(tmp_path, SETTINGS | folders | {"policy": policy})
    for today in range(DAYS + DELAY + 1):
        known = today - DELAY - 1
        if 0 <= known < WARMUP + DELAY:
            put(stream, "data", known, days[known])
        elif known >= 0:
            put(stream, "labels", known, days[known][["id", *TRUTHS]])
        if WARMUP + DELAY <= today < DAYS:
            stream.run("recalibrate")
            put(stream, "inbox", today, days[today].drop(columns=TRUTHS))
            stream.run("arrivals")
    watched = stream.run("watch")
    # The history also has the last days of the warm-up, which no version served.
    watched["windows"] = watched["windows"][DELAY:]

    keys = ["start", "version", "confidence", "rows", "coverage", "version_coverage", "alarm", "evidence"]
    scheduled, backtested = (pd.DataFrame(result["windows"])[keys] for result in (watched, replayed))
    pd.testing.assert_frame_equal(scheduled, backtested)
    widths = [[window["mean_width"] for window in result["windows"]] for result in (watched, replayed)]
    assert widths[0] == pytest.approx(widths[1], rel=1e-3)
    statuses = [info.status for info in stream.store.versions()]
    assert statuses.count("refused") == replayed["refusals"] >= (policy == "controlled")
    assert len(statuses) - replayed["refusals"] == replayed["recalibrations"]

    assert backtested["alarm"].any()
    assert (backtested["confidence"].nunique() > 5) == (policy == "controlled")
    assert [each["window"][:10] for each in replayed["broken"]] == ["2024-01-14"]
    assert stream.store.versions()[-1].facts["model_version"] == "new"
