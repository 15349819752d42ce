"""Predictions computed while reading."""

import inspect
import json
import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from otcp_dist.store import codec
from otcp_dist.tables.models.fingerprint import fingerprint_of, is_same_model
from tests.tables.reading import read, refusal

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=["x_1", "x_2", "y_a", "y_b"])
X, Y = FRAME[["x_1", "x_2"]], FRAME[["y_a", "y_b"]]
NEIGHBORS = KNeighborsRegressor().fit(X, Y)


def doubled(features):
    return 2 * features


def saved(model, path):
    (skops.io.dump if path.suffix == ".skops" else joblib.dump)(model, path)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "features"), [("model.joblib", X), ("model.skops", X.to_numpy())])
def test_a_model_file_predicts_and_only_its_fingerprint_is_kept(tmp_path, name, features):
    model = LinearRegression().fit(features, Y)
    path = saved(model, tmp_path / name)
    layout, rows = read(FRAME, model=path, features="x_*", adapt="pred_*")
    assert_allclose(rows.cases.scores, Y - model.predict(features))
    assert_array_equal(rows.cases.features, rows.cases.prediction)
    assert name not in json.dumps(codec.encode(layout, "layout"))
    for flags in ({}, {"features": "x_*"}):
        assert_allclose(
            read(X.iloc[:, ::-1], layout, model=path, **flags)[1].cases.prediction, rows.cases.prediction
        )


def test_another_model_or_none_is_refused(tmp_path):
    path = saved(LinearRegression().fit(X, Y), tmp_path / "model.joblib")
    layout, _ = read(FRAME, model=path)
    assert "Pass the same --model" in refusal(FRAME, layout)
    saved(LinearRegression().fit(X[:30], Y[:30]), path)
    assert "is not the model that this version was calibrated with" in refusal(FRAME, layout, model=path)


@pytest.mark.parametrize(("name", "expected"), [("NEIGHBORS", NEIGHBORS.predict(X)), ("doubled", 2 * X)])
def test_an_attribute_of_a_module(name, expected):
    layout, _ = read(FRAME, model=f"{__name__}:{name}", features="x_1,x_2")
    assert_allclose(read(X, layout, model=f"{__name__}:{name}")[1].cases.prediction, expected)


def test_a_pipeline_classifies_a_csv_file(tmp_path):
    features = X.assign(site=["a", "b", "c"] * 20)
    label = np.where(FRAME.y_a > 0, "up", "down")
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(features, label)
    features.assign(label=label).to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    layout, rows = read(tmp_path / "data.csv", model=saved(model, tmp_path / "model.joblib"))
    assert layout.names == ("down", "up")
    assert_allclose(rows.cases.probabilities, model.predict_proba(features))


def test_mistakes_are_named(tmp_path):
    path = saved(LinearRegression().fit(X, Y), tmp_path / "model.joblib")
    assert "cannot be loaded (ModuleNotFoundError" in refusal(FRAME, model="absent_module:model")
    assert "cannot be loaded (FileNotFoundError" in refusal(FRAME, model=tmp_path / "absent.joblib")
    assert "Add --model" in refusal(FRAME, features="x_*")
    assert "takes x_1, x_2, not x_1" in refusal(FRAME, model=path, features="x_1")
    assert "gives 2 values for each row, not the 1 of a" in refusal(FRAME, model=path, target="y_a")
    assert "the model failed (ValueError" in refusal(FRAME.assign(x_1=np.nan), model=path)
    assert "--features takes in y_a" in refusal(FRAME, model=f"{__name__}:doubled", features="x_1,y_a")


FINGERPRINTS = """
import pickle, numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from otcp_dist.tables.models.fingerprint import fingerprint_of
x = np.random.default_rng(0).normal(size=(99, 2))
for y, words in ((x[:, 0], ["a cat", "the dog"]), (x[:, 1], ["a cat", "the eel"])):
    models = [RandomForestRegressor(3, random_state=0).fit(x, y), TfidfVectorizer().fit(words)]
    models.append(HistGradientBoostingRegressor(max_iter=2, random_state=0).fit(x, y))
    for model in pickle.loads(pickle.dumps(models)):
        print(fingerprint_of(model).partition("+")[2])
"""


@pytest.mark.slow
def test_an_object_s_fingerprint_is_the_same_in_every_process_and_follows_what_it_learned():
    command = [sys.executable, "-c", FINGERPRINTS]
    first, second = (subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": n}) for n in "12")
    assert first == second
    assert len(set(first.split())) == 6


def test_the_fingerprints_that_format_1_stored_still_match():
    assert is_same_model(fingerprint_of(doubled), joblib.hash(inspect.getsource(doubled), "sha1"))
    assert is_same_model(fingerprint_of(NEIGHBORS), joblib.hash(NEIGHBORS, "sha1"))
