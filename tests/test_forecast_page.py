"""The page on forecasts runs as it is written, and the libraries' tables need no glue."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import otcp_dist
from tests.helpers import otcp
from tests.panels import BANDS

pytestmark = pytest.mark.forecasting
PAGE = Path(__file__).parents[1] / "docs" / "forecasts.md"


def test_the_page_leads_from_a_model_to_a_fan_chart(tmp_path, monkeypatch):
    pytest.importorskip("statsforecast")
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in block.splitlines() if language == "sh" else ():
            done = otcp(*shlex.split(line)[1:])
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            printed += done.stdout
    assert (tmp_path / "fan.png").read_bytes().startswith(b"\x89PNG")
    assert "fan chart" in (tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(pd.read_parquet("scored")[BANDS], names["forecasts"][BANDS])
    assert names["forecasts"].lower.min() == 0


@pytest.mark.parametrize("as_frame", [pd.DataFrame, pl.DataFrame])
def test_mlforecast_with_its_own_intervals_and_numbered_steps(rng, as_frame):
    mlforecast = pytest.importorskip("mlforecast")
    from mlforecast.utils import PredictionIntervals
    from sklearn.linear_model import LinearRegression

    series, ds = np.indices((150, 90)).reshape(2, -1)
    y = (1 + series % 10) * rng.normal(size=(150, 90)).cumsum(axis=1).ravel()
    past, future = (as_frame({"unique_id": series[m], "ds": ds[m], "y": y[m]}) for m in (ds < 84, ds >= 84))
    model = mlforecast.MLForecast({"M": LinearRegression()}, freq=1, lags=[1])
    intervals = PredictionIntervals(n_windows=5, h=6)
    cv = model.cross_validation(past, n_windows=4, h=6, prediction_intervals=intervals, level=[80, 90])
    forecasts = model.fit(past, prediction_intervals=intervals).predict(6, level=[80, 90])
    found = otcp_dist.fit_bands(cv).predict(forecasts)
    assert type(found) is type(forecasts)
    truth, lower, upper = (np.asarray(each) for each in (future["y"], found["lower"], found["upper"]))
    assert ((lower <= truth) & (truth <= upper)).reshape(-1, 6).all(axis=1).mean() > 0.8
