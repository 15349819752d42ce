"""Which column plays which part."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.tables.reading import read, refusal, regression, residuals

PETS = {"label": ["cat", "dog", None], "p_cat": [0.7, 0.2, 0.5], "p_dog": [0.3, 0.8, 0.5]}


def test_outputs_pair_by_name_not_position():
    frame = regression()
    layout, rows = read(frame[["pred_b", "y_a", "id", "pred_a", "y_b"]])
    assert (layout.task.name, layout.names, layout.id, layout.time) == ("regression", ("a", "b"), "id", None)
    assert_array_equal(rows.cases.scores, residuals(frame))
    assert rows.cases.scores.flags.f_contiguous
    assert rows.take(np.array([3, 1])).cases.scores.flags.f_contiguous


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        (["Y_a ", "y b", " PRED_A", "Pred b"], {}),
        (["a_true", "b_true", "a_hat", "b_hat"], {"target": "*_true", "prediction": "*_hat"}),
        (["a", "b", "first", "second"], {"target": "a,b", "prediction": "first,second"}),
        (["a", "b", "pred_a", "pred_b"], {"target": "a,b"}),
        (["y_a", "y_b", "pred_a", "pred_b"], {"prediction": "pred_b,pred_a"}),
    ],
)
def test_other_names_are_found_and_remembered(columns, flags):
    frame = regression()
    renamed = frame.set_axis([*columns, "id"], axis=1)
    layout, rows = read(renamed, **flags)
    assert layout.names == ("a", "b")
    assert_array_equal(rows.cases.scores, residuals(frame))
    for later in (renamed.iloc[:, ::-1], frame.iloc[:, ::-1]):
        assert_array_equal(read(later, layout)[1].cases.scores, rows.cases.scores)


def test_predictions_alone_are_pending():
    frame = regression()
    layout, rows = read(frame[["pred_b", "pred_a"]], read(frame)[0])
    assert not layout.has_truth
    assert not rows.known.any()
    assert not rows.known.any()
    assert rows.id.to_pylist() == list(range(40))


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda f: f.drop(columns="pred_b"), {}, "no column 'pred_b'"),
        (lambda f: f.drop(columns="y_b"), {}, "no true values for pred_b"),
        (lambda f: f[["id"]], {}, "--target and --prediction"),
        (lambda f: f.head(0), {}, "has no rows"),
        (lambda f: f.assign(s_x=1.0), {}, "Choose with --target or --score"),
        (lambda f: pd.concat([f, f[["y_a"]]], axis=1), {}, "2 columns could be 'y_a'"),
        (lambda f: f.assign(Site=1, SITE=2), {"group": "site"}, "2 columns could be 'site'"),
        (lambda f: f, {"target": "y_a,y_b", "prediction": "pred_b,id"}, "no column 'pred_a'"),
        (lambda f: f, {"time": "when"}, "Check --time"),
        (lambda f: f, {"target": "y_a", "label": "id"}, "different tasks"),
        (lambda f: f, {"adapt": "*_a"}, "--adapt takes in y_a"),
        (lambda f: f, {"timezone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_unusable_columns_are_refused(change, flags, words):
    assert words in refusal(change(regression()), **flags)


def test_some_of_the_true_values_are_not_enough():
    frame = regression()
    assert "all the true values or none" in refusal(frame.drop(columns="y_b"), read(frame)[0])


@pytest.mark.parametrize(
    ("data", "flags", "words"),
    [
        ({"s": np.ones((2, 65))}, {}, "65 scores; the limit is 64"),
        ({"label": [0, 1], "p": np.full((2, 1001), 1 / 1001)}, {}, "1,001 classes; the limit is 1,000"),
        ({"s": np.ones(2), "x": np.ones((2, 257))}, {"adapt": "x"}, "257 columns; the limit is 256"),
    ],
)
def test_limits_are_stated(data, flags, words):
    assert words in refusal(data, **flags)


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, None],
        [0.0, 1.0, np.nan],
        ["0", " 1.0", "NA"],
        [False, True, None],
        pd.Categorical([0, 1, None]),
    ],
)
@pytest.mark.parametrize("columns", [("p_0", "p_1"), ("p_0.0", "p_1.0"), ("p_False", "p_True")])
def test_spellings_of_a_label_agree(labels, columns):
    _, rows = read({"label": labels, columns[0]: PETS["p_cat"], columns[1]: PETS["p_dog"]})
    assert rows.cases.label.tolist() == [0, 1, -1]
    assert rows.known.tolist() == [True, True, False]


def test_classes_may_differ_in_case_alone_or_be_called_none():
    data = {"label": ["a", "A", "None"], "p_A": [0.2] * 3, "p_a": [0.3] * 3, "p_None": [0.5] * 3}
    layout, rows = read(data)
    assert rows.cases.label.tolist() == [1, 0, 2]
    assert read(data, layout)[1].cases.probabilities[0].tolist() == [0.2, 0.3, 0.5]


def test_two_classes_may_share_one_column():
    both, rows = read(PETS)
    one = {"label": PETS["label"], "p_dog": PETS["p_dog"]}
    for layout, same in (read(one), read(one, both), read(PETS, read(one)[0])):
        assert layout.names == ("cat", "dog")
        np.testing.assert_allclose(same.cases.probabilities, rows.cases.probabilities)
        assert_array_equal(same.cases.label, rows.cases.label)


def test_a_lone_probability_is_that_of_one_or_else_needs_a_name():
    layout, rows = read({"churn": [1, 0], "risk": [0.75, 0.5]}, label="churn", probability="risk")
    assert (layout.names, rows.cases.probabilities[0].tolist()) == (("0", "1"), [0.25, 0.75])
    assert "column p_CLASS" in refusal({"label": ["cat", "dog"], "risk": [0.7, 0.5]}, probability="risk")


def test_group_label_means_each_class():
    layout, rows = read(PETS, group="label")
    assert (layout.group_by_label, layout.group, rows.cases.group.names) == (True, None, layout.names)


def test_keys_agree_across_types():
    kinds = ([1, 2, None], [1.0, 2.0, np.nan], ["1", "2.0", ""], pa.array([1, 2, None]).dictionary_encode())
    readings = [read({"s": [1, 2, 3], "site": sites}, group="site", block="site")[1] for sites in kinds]
    for rows in readings:
        assert rows.cases.group.to_arrow().to_pylist() == ["1", "2", "(missing)"]
        assert_array_equal(rows.block, readings[0].block)
    assert len(set(readings[0].block)) == 3
