"""`--model` predicts what the model predicts on the saved frame, and is blamed for its own faults."""

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.model import open_model
from otcp_dist.tables.models.answers import model_answer
from otcp_dist.tables.table import open_table
from otcp_dist.tables.values import Values
from tests.tables.reading import read, refusal

ROWS = 240


def saved_frame():
    rng = np.random.default_rng(0)

    def draw(*values):
        return [values[place] for place in rng.integers(len(values), size=ROWS)]

    frame = pd.DataFrame(
        {
            "unit price": rng.normal(size=ROWS),
            "count": draw(0, 1, 2),
            "open": draw(True, False),
            "size": pd.Categorical(draw("small", "large", "NA"), ["small", "NA", "large"]),
            "shop": pd.Categorical(draw(30, 5, 10)),
            "grade": pd.Categorical(draw(7, 9, 8), [9, 8, 7], ordered=True),
            "zip": draw("10001", "94110", "60601"),
            "code": draw("007", "7", "1.0", "7 "),
            "answer": pd.Series(draw(True, False, np.nan), dtype=object),
            "region": pd.Series(draw("None", "north", None), dtype=object),
            "flag": draw("True", "False"),
            "note": draw("late, again", "", "all good", "2024"),
        }
    )
    effects = [rng.normal(size=ROWS)[pd.factorize(frame[name])[0]] for name in frame.columns[1:]]
    return frame, frame["unit price"] + sum(effects)


FRAME, Y = saved_frame()
LABEL = pd.qcut(Y, 3, labels=False)
TYPED = ["unit price", "count", "open", "size", "shop", "grade"]
KEYS = ["open", "size", "shop", "zip", "code", "answer", "region", "flag"]
LIGHT = {"n_estimators": 15, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
XGB = {"n_estimators": 10, "enable_categorical": True, "n_jobs": 1}
CAT = {"iterations": 15, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def encoded(final):
    filled = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), KEYS),
        (filled, [6, 7, 8]),
        (TfidfVectorizer(), "note"),
        remainder="passthrough",
    )
    return make_pipeline(columns, final)


def booster(library, target, **settings):
    if library is xgboost:
        rows = xgboost.DMatrix(FRAME[TYPED], target, enable_categorical=True)
        return xgboost.train({"nthread": 1, **settings}, rows, 8)
    return lightgbm.train(
        {"verbose": -1, "num_threads": 1, **settings}, lightgbm.Dataset(FRAME[TYPED], target), 8
    )


def fitted(model, columns=FRAME.columns, **options):
    return model.fit(FRAME[columns], Y, **options), FRAME[columns]


REGRESSORS = {
    "pipeline": lambda: fitted(encoded(Ridge())),
    "search": lambda: fitted(GridSearchCV(TransformedTargetRegressor(encoded(Ridge())), {}, cv=2)),
    "vote": lambda: fitted(
        VotingRegressor([("a", make_pipeline(OrdinalEncoder(), Ridge()))]), ["zip", "open"]
    ),
    "documents": lambda: fitted(make_pipeline(TfidfVectorizer(), Ridge()), "note"),
    "histogram": lambda: fitted(
        HistGradientBoostingRegressor(max_iter=10, categorical_features=["size", "shop", "zip"]),
        ["size", "unit price", "shop", "zip", "open"],
    ),
    "xgboost": lambda: fitted(xgboost.XGBRegressor(**XGB), TYPED),
    "xgboost booster": lambda: (booster(xgboost, Y), xgboost.DMatrix(FRAME[TYPED], enable_categorical=True)),
    "lightgbm": lambda: fitted(lightgbm.LGBMRegressor(**LIGHT), TYPED),
    "lightgbm booster": lambda: (booster(lightgbm, Y), FRAME[TYPED]),
    "catboost": lambda: fitted(
        catboost.CatBoostRegressor(**CAT),
        [*TYPED, "zip", "code", "note", "flag"],
        cat_features=[2, 3, 4, 5, 6, 7, 8, 9],
    ),
}


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_model_gets_the_types_categories_and_order_that_it_was_fitted_on(tmp_path, name):
    model, inputs = REGRESSORS[name]()
    joblib.dump(model, tmp_path / "model.joblib")
    flags = {"model": tmp_path / "model.joblib", "features": "note" if name == "documents" else ()}
    # The columns are reversed, and the last table lacks categories that the others have.
    table, few = FRAME.iloc[:, ::-1].assign(y=Y), (FRAME["shop"] != 5) & (FRAME["size"] != "small")
    table.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True, double_precision=15)
    table.to_csv(tmp_path / "a.csv", index=False)
    table[few].to_csv(tmp_path / "few.csv", index=False, sep=";", decimal=",")
    expected = model.predict(inputs)
    for data in (table, *tmp_path.glob("a.*")):
        assert_allclose(read(data, **flags)[1].cases.prediction[:, 0], expected, atol=1e-9, err_msg=str(data))
    assert_allclose(read(tmp_path / "few.csv", **flags)[1].cases.prediction[:, 0], expected[few], atol=1e-9)


def test_features_in_another_order_do_not_reach_a_booster_in_it(tmp_path):
    joblib.dump(model := booster(lightgbm, Y), tmp_path / "model.joblib")
    _, rows = read(FRAME.assign(y=Y), model=tmp_path / "model.joblib", features=TYPED[::-1])
    assert_allclose(rows.cases.prediction[:, 0], model.predict(FRAME[TYPED]))


CLASSIFIERS = {
    "pipeline": lambda: encoded(LogisticRegression(C=0.01)).fit(FRAME, LABEL),
    "calibrated": lambda: CalibratedClassifierCV(encoded(LogisticRegression(C=0.01)), cv=2).fit(FRAME, LABEL),
    "xgboost": lambda: xgboost.XGBClassifier(**XGB).fit(FRAME[TYPED], LABEL),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHT).fit(FRAME[TYPED], LABEL > 0),
    "catboost": lambda: catboost.CatBoostClassifier(**CAT).fit(FRAME[TYPED], LABEL, cat_features=[3, 4, 5]),
    "xgboost booster": lambda: booster(xgboost, LABEL, objective="multi:softprob", num_class=3),
    "lightgbm booster": lambda: booster(lightgbm, LABEL > 0, objective="binary"),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_probabilities_and_the_logits_behind_them(tmp_path, name):
    joblib.dump(estimator := CLASSIFIERS[name](), tmp_path / "model.joblib")
    FRAME.assign(label=LABEL).to_csv(tmp_path / "a.csv", index=False)
    settings = ColumnSettings(model=str(tmp_path / "model.joblib"))
    table = open_table(tmp_path / "a.csv", settings)
    model, [partition] = open_model(table, settings), table.partitions
    values = Values(next(partition.batches(model.features, ROWS)), partition.spelling, False)
    probabilities = model.answers(values, "probability", len(model.classes))
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    if hasattr(estimator, "predict_proba"):
        assert_allclose(probabilities, estimator.predict_proba(FRAME[list(model.features)]))
    assert model.has_logits == (name != "calibrated")
    if model.has_logits:
        assert_allclose(
            softmax(model.answers(values, "logit", len(model.classes)), 1), probabilities, atol=1e-6
        )


PAIR = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y_a": 0.0, "y_b": 0.0})
WEIGHTS = np.array([1.0, 2.0])


def as_tuple(frame):
    return frame.x, 2 * frame.x


def by_rows(frame):
    return np.array([frame.x, 2 * frame.x])


def raising(frame):
    raise RuntimeError("out of\nluck")


def forgetful(frame):
    pass


def with_a_gap(frame):
    return np.outer(frame.x.where(frame.x != 2), WEIGHTS)


def labelled(frame):
    return pd.DataFrame({"b": 2 * frame.x, "a": frame.x}).iloc[::-1]


def typed(frame):
    return frame.day.dt.day + np.where(frame.open, 100, 0) + frame.code.str.len() * 1000


@pytest.mark.parametrize(
    ("function", "rows", "words"),
    [
        ("as_tuple", 3, "the model returns a tuple of 2"),
        ("by_rows", 3, "the model returns shape (2, 3) for 3 rows"),
        ("by_rows", 2, "the model returns shape (2, 3) for 3 rows"),
        ("raising", 3, "the model failed (RuntimeError: out of luck)"),
        ("forgetful", 3, "the model returns a NoneType"),
        ("with_a_gap", 3, "row 2: the model gives NaN"),
    ],
)
def test_an_odd_answer_is_blamed_on_the_model(function, rows, words):
    assert words in refusal(PAIR[:rows], model=f"{__name__}:{function}", features="x")


def test_a_data_frame_s_own_labels_say_which_answer_is_which():
    _, rows = read(PAIR, model=f"{__name__}:labelled", features="x")
    assert rows.cases.prediction.tolist() == [[1, 2], [2, 4], [3, 6]]


def test_a_function_gets_booleans_dates_and_codes_from_csv(tmp_path):
    (tmp_path / "a.csv").write_text("day,open,code,y\n2024-01-05,True,007,0\n2024-01-06,False,12,0\n")
    _, rows = read(tmp_path, model=f"{__name__}:typed", features="day,open,code")
    assert rows.cases.prediction.ravel().tolist() == [3105, 2006]


def test_a_bad_cell_is_skipped_before_the_model_sees_it(tmp_path):
    joblib.dump(LinearRegression().fit(PAIR[["x"]], PAIR.x), tmp_path / "model.joblib")
    (tmp_path / "a.csv").write_text("x,y\n" + "1.5,0\n" * 2_000 + "oops,0\n")
    flags = {"model": tmp_path / "model.joblib"}
    assert "row 2,001: x is 'oops', not a number" in refusal(tmp_path / "a.csv", **flags)
    assert read(tmp_path / "a.csv", skip_invalid=True, **flags)[1].skipped == 1


def test_a_function_with_other_weights_is_another_model(tmp_path):
    def module(name, weight):
        source = f"WEIGHT = {weight}\n\ndef predict(frame):\n    return WEIGHT * frame.x\n"
        (tmp_path / f"{name}.py").write_text(source)
        return {"model": f"{tmp_path}/{name}:predict", "features": "x", "target": "y_a"}

    old, same, new = module("weights_old", 2.0), module("weights_same", 2.0), module("weights_new", 3.0)
    layout, _ = read(PAIR, **old)
    assert read(PAIR, layout, **same)[1].cases.prediction.ravel().tolist() == [2, 4, 6]
    assert "is not the model that this version was calibrated with" in refusal(PAIR, layout, **new)


def test_the_shared_check_of_an_answer():
    each_label = [np.array([[0.9, 0.1], [0.3, 0.7]]), np.ones((2, 1))]
    assert model_answer(lambda _: each_label, None, 2, kind="probability").tolist() == [[0.1, 0], [0.7, 0]]
    assert model_answer(lambda _: [[0, -np.inf]], None, 1, kind="logit").tolist() == [[0, -np.inf]]
    with pytest.raises(InputError, match="The model gives NaN for row 2"):
        model_answer(lambda _: [1, np.nan], None, 2)


def test_outputs_in_another_order_than_the_table_s_are_noticed(tmp_path):
    table = pd.DataFrame({"x": Y, "y_a": Y + FRAME["unit price"], "y_b": -Y, "y_c": 100 * Y})
    joblib.dump(LinearRegression().fit(table[["x"]], table[["y_c", "y_a", "y_b"]]), tmp_path / "model.joblib")
    assert refusal(table, model=tmp_path / "model.joblib").endswith("--target y_c,y_a,y_b")
    _, rows = read(table, model=tmp_path / "model.joblib", target="y_c,y_a,y_b")
    assert_allclose(rows.cases.scores[:, [0, 2]], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("xgboost", "json"), ("xgboost booster", "ubj"), ("lightgbm booster", "txt"), ("catboost", "cbm")],
)
def test_a_library_s_own_file_is_a_model(tmp_path, name, suffix):
    model, inputs = REGRESSORS[name]()
    model.save_model(str(tmp_path / f"model.{suffix}"))
    FRAME.iloc[:, ::-1].assign(y=Y).to_csv(tmp_path / "a.csv", index=False)
    _, rows = read(tmp_path / "a.csv", model=tmp_path / f"model.{suffix}")
    assert_allclose(rows.cases.prediction[:, 0], model.predict(inputs))
