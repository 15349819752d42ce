"""The scikit-learn wrappers give the core's answers, whatever holds the data."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from otcp_dist import InputError, OTConformalClassifier, OTConformalRegressor, fit_region

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(0.2, 3, size=(6_000, 2)), np.arange(6_000)[::-1], ["load", "age"])
Y = pd.DataFrame(X.to_numpy() + X[["load"]].to_numpy() * RNG.normal(size=X.shape), X.index, ["cost", "delay"])
LABEL = pd.cut(Y["cost"], [-np.inf, 0.5, 2.5, np.inf], labels=["low", "mid", "high"]).astype(str)
TRAIN, HELD_OUT, TEST = slice(1_000), slice(1_000, 4_000), slice(4_000, None)
REGRESSOR = make_pipeline(StandardScaler(), LinearRegression()).fit(X[TRAIN], Y[TRAIN])
CLASSIFIER = LogisticRegression().fit(X[TRAIN], LABEL[TRAIN])
# Four standard errors, for 1,500 threshold rows and 2,000 test rows.
NINETY = pytest.approx(0.9, abs=4 * np.sqrt(0.09 * (1 / 1_500 + 1 / 2_000)))


@pytest.fixture(scope="module")
def regressor():
    return OTConformalRegressor(REGRESSOR, smoothing=0.1).conformalize(X[HELD_OUT], Y[HELD_OUT])


def test_regions_are_those_of_fit_region(regressor):
    residuals = Y - REGRESSOR.predict(X)
    region = fit_region(residuals[HELD_OUT], smoothing=0.1)
    regions = regressor.predict_region(X[TEST])
    assert regions.contains(Y[TEST]).mean() == NINETY
    assert_array_equal(regions.contains(Y[TEST][["delay", "cost"]]), region.contains(residuals[TEST]))
    assert_array_equal(regions.p_value(Y[TEST]), region.p_value(residuals[TEST]))
    assert_allclose(regions.sizes(), np.full(2_000, region.volume().value))
    assert regressor.predict_region(X[TEST], 0.5).contains(Y[TEST]).mean() == pytest.approx(0.5, abs=0.07)


def test_intervals_keep_names_and_enclose_the_region(regressor):
    prediction, intervals = regressor.predict_interval(X[TEST])
    assert list(prediction) == ["cost", "delay"]
    assert list(intervals) == ["lower_cost", "upper_cost", "lower_delay", "upper_delay"]
    assert intervals.index.equals(X[TEST].index)
    covered = regressor.predict_region(X[TEST]).contains(Y[TEST])
    for name in Y:
        assert Y[TEST][name].between(intervals[f"lower_{name}"], intervals[f"upper_{name}"])[covered].all()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.to_numpy,
        pl.from_pandas,
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: dd.from_pandas(frame, npartitions=2, sort=False),
    ],
)
def test_any_container_gives_the_same_answer(regressor, convert):
    other = clone(regressor).conformalize(convert(X[HELD_OUT]), convert(Y[HELD_OUT]))
    _, intervals = other.predict_interval(convert(X[TEST]))
    assert intervals.shape == (2_000, 2, 2)
    assert_allclose(intervals.reshape(-1, 4), regressor.predict_interval(X[TEST])[1], rtol=1e-4, atol=1e-4)
    sets = OTConformalClassifier(CLASSIFIER, method="lac").conformalize(convert(X), convert(LABEL.to_frame()))
    assert sets.predict_set(convert(X[TEST]))[1].shape == (2_000, 3)


def test_it_clones_pickles_and_prints(regressor):
    copy = clone(regressor).set_params(method="box")
    assert copy.estimator is REGRESSOR
    assert "method='box'" in repr(copy)
    with pytest.raises(NotFittedError, match="conformalize"):
        copy.predict_region(X)
    restored = pickle.loads(pickle.dumps(regressor))
    assert restored.predict_interval(X[:5])[1].equals(regressor.predict_interval(X[:5])[1])
    assert list(regressor.feature_names_in_) == ["load", "age"]


@pytest.mark.parametrize("adapt", [True, ["load"]])
def test_one_output_whose_interval_follows_the_input(adapt):
    model = LinearRegression().fit(X[TRAIN], Y["cost"][TRAIN])
    wrapper = OTConformalRegressor(model, method="box", adapt=adapt).conformalize(
        X[HELD_OUT], Y["cost"][HELD_OUT]
    )
    regions = wrapper.predict_region(X[TEST])
    assert regions.contains(Y["cost"][TEST]).mean() == NINETY
    assert np.corrcoef(regions.sizes(), X["load"][TEST])[0, 1] > 0.8
    assert list(wrapper.predict_interval(X[:1])[1]) == ["lower_cost", "upper_cost"]


def test_groups_have_regions_of_their_own():
    groups = np.where(X["load"] > 1.5, "heavy", "light")
    wrapper = OTConformalRegressor(REGRESSOR, method="ellipsoid").conformalize(X, Y, groups=groups)
    heavy, light = wrapper.predict_region(X[:2], groups=["heavy", "light"]).sizes()
    assert heavy > 2 * light


def test_label_sets_cover_and_keep_class_names():
    wrapper = OTConformalClassifier(CLASSIFIER).conformalize(X[HELD_OUT], LABEL[HELD_OUT])
    likeliest, sets = wrapper.predict_set(X[TEST])
    assert list(sets) == ["high", "low", "mid"]
    assert_array_equal(likeliest, wrapper.predict(X[TEST]))
    assert sets.to_numpy()[np.arange(2_000), sets.columns.get_indexer(LABEL[TEST])].mean() == NINETY
    assert (wrapper.predict_set(X[TEST], 0.99)[1] >= sets).all(axis=None)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="X has 6,000 rows, but y has 1,000"):
        OTConformalRegressor(REGRESSOR).conformalize(X, Y[TRAIN])
    with pytest.raises(InputError, match="no predict_proba"):
        OTConformalClassifier(LinearSVC()).conformalize(X, LABEL)
    with pytest.raises(NotFittedError):
        OTConformalRegressor(LinearRegression()).conformalize(X, Y)
