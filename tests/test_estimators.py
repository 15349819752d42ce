"""The scikit-learn wrappers give the core's answers, whatever holds the data."""

import pickle
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from otcp_dist import InputError, OTConformalClassifier, OTConformalRegressor, fit_region
from tests.classifiers import tagger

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
    return OTConformalRegressor(REGRESSOR, smoothing=0.1, adapt=False).conformalize(X[HELD_OUT], Y[HELD_OUT])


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
    assert_array_equal(copy.predict(X), REGRESSOR.predict(X))
    assert "method='box'" in repr(copy)
    with pytest.raises(NotFittedError, match="conformalize"):
        copy.predict_region(X)
    restored = pickle.loads(pickle.dumps(regressor))
    assert restored.predict_interval(X[:5])[1].equals(regressor.predict_interval(X[:5])[1])
    assert list(regressor.feature_names_in_) == ["load", "age"]


@pytest.mark.parametrize("adapt", ["auto", True, ["load"]])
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
    wrapper = OTConformalRegressor(REGRESSOR, method="ellipsoid", adapt=False).conformalize(
        X, Y, groups=groups
    )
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
        OTConformalClassifier(REGRESSOR).conformalize(X, LABEL)
    with pytest.raises(NotFittedError):
        OTConformalRegressor(LinearRegression()).conformalize(X, Y)


def test_fit_trains_a_clone_and_conformalizes_on_other_rows():
    memoriser = DecisionTreeClassifier(random_state=0)
    wrapper = OTConformalClassifier(memoriser, 0.6, allow_empty=True).fit(X[:4_000], LABEL[:4_000])
    assert not hasattr(memoriser, "classes_")
    assert wrapper.estimator_.tree_.n_node_samples[0] == 2_800
    sets = wrapper.predict_set(X[TEST])[1]
    assert sets.to_numpy()[np.arange(2_000), sets.columns.get_indexer(LABEL[TEST])].mean() > 0.6
    assert wrapper.conformalize(X[TEST], LABEL[TEST]).estimator_.tree_.n_node_samples[0] == 2_800


def test_fit_trains_on_every_class_however_rare():
    labels = LABEL[:300].mask(np.arange(300) < 12, pd.Series(list("abcdefghijkl"), LABEL.index[:12]))
    wrapper = OTConformalClassifier(DecisionTreeClassifier(), method="lac").fit(X[:300], labels)
    assert set(wrapper.classes_) == set(labels)


def test_too_few_rows_leave_a_model_without_sets():
    with pytest.warns(UserWarning, match="needs 17 rows"):
        wrapper = OTConformalRegressor(Ridge()).fit(X[:20], Y[:20])
    assert wrapper.predict(X[:3]).shape == (3, 2)
    with pytest.raises(InputError, match="needs 17 rows"):
        wrapper.predict_interval(X[:3])


def test_a_search_tunes_the_model_in_a_pipeline_by_the_size_of_its_regions():
    def smallness(pipeline, X, y):
        return -pipeline[-1].predict_region(pipeline[:-1].transform(X)).sizes().mean()

    model = Ridge()
    pipeline = make_pipeline(StandardScaler(), OTConformalRegressor(model, method="box", adapt=False))
    grid = {"otconformalregressor__estimator__alpha": [1e6, 0.5]}
    search = GridSearchCV(pipeline, grid, scoring=smallness, cv=2).fit(X[:4_000], Y[:4_000])
    best = search.best_estimator_
    assert (best[-1].estimator_.alpha, model.alpha) == (0.5, 1.0)
    covered = best[-1].predict_region(best[:-1].transform(X[TEST])).contains(Y[TEST])
    assert covered.mean() == pytest.approx(0.9, abs=0.05)


def test_a_list_of_levels_adds_a_last_axis(regressor):
    _, intervals = regressor.predict_interval(X[:5], [0.95, 0.5])
    assert_array_equal(intervals[..., 1].reshape(5, 4), regressor.predict_interval(X[:5], 0.5)[1])
    assert [each.confidence_level for each in regressor.predict_region(X[:5], (0.8, 0.9))] == [0.8, 0.9]
    wrapper = OTConformalClassifier(CLASSIFIER, [0.8, 0.95], method="lac").conformalize(X, LABEL)
    _, sets = wrapper.predict_set(X[:50])
    assert sets.shape == (50, 3, 2)
    assert_array_equal(sets[..., 0], wrapper.predict_set(X[:50], 0.8)[1])
    for levels in ([], [0.9, 95], "high"):
        with pytest.raises(InputError, match="between 0 and 1"):
            wrapper.predict_set(X[:5], levels)


@pytest.mark.parametrize("labels", [LABEL, LABEL == "low"])
def test_a_model_without_probabilities_gives_its_logits(labels):
    wrapper = OTConformalClassifier(LinearSVC(), allow_empty=True).fit(X[:4_000], labels[:4_000])
    likeliest, sets = wrapper.predict_set(X[TEST])
    assert_array_equal(likeliest, wrapper.predict(X[TEST]))
    covered = sets.to_numpy()[np.arange(2_000), sets.columns.get_indexer(labels[TEST])]
    assert covered.mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("guarantee", ["all", "recall"])
def test_a_multi_label_model_gives_sets_of_tags(rng, guarantee):
    inputs, true = map(pd.DataFrame, tagger(rng, 6_000, 4))
    true.columns = list("abcd")
    wrapper = OTConformalClassifier(MultiOutputClassifier(LogisticRegression()), guarantee=guarantee)
    predicted, sets = wrapper.fit(inputs[:4_000], true[:4_000]).predict_set(inputs[TEST])
    assert list(sets) == list(predicted) == list("abcd")
    recall = ((sets & true[TEST]).sum(axis=1) / true[TEST].sum(axis=1)).fillna(1)
    assert np.mean(recall if guarantee == "recall" else recall == 1) == pytest.approx(0.9, abs=0.05)


def raises(X):
    raise KeyError("load")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (raises, r"The model failed \(KeyError: 'load'\)"),
        (lambda X: np.where(X > 2.99, np.nan, 0.5), "The model gives NaN for row"),
        (lambda X: (X["load"], X["age"]), "The model returns a tuple"),
        (lambda X: np.full((2, len(X)), 0.5), r"The model returns shape \(2, 6000\)"),
        (lambda X: np.full((len(X), 4), 0.25), "The model gives 4 values for each row, not 2"),
    ],
)
def test_a_model_that_misbehaves_is_blamed(answer, message):
    model = SimpleNamespace(predict=answer, predict_proba=answer, classes_=[False, True])
    with pytest.raises(InputError, match=message):
        OTConformalRegressor(model).conformalize(X, Y)
    with pytest.raises(InputError, match=message):
        OTConformalClassifier(model).conformalize(X, LABEL == "low")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrapper",
    [
        OTConformalRegressor(Ridge(alpha=0.01)),
        OTConformalClassifier(LogisticRegression()),
        OTConformalClassifier(DecisionTreeClassifier(random_state=0)),
        # At this level, most of the checks' small tables are conformalized on too.
        OTConformalRegressor(Ridge(alpha=0.01), 0.5, conformalize_size=0.5),
        OTConformalClassifier(LogisticRegression(), 0.5, conformalize_size=0.5),
    ],
)
def test_scikit_learns_checks_pass(wrapper):
    results = check_estimator(wrapper, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert len(results) > 45
