"""Logits and tags in tables, through the jobs, from columns and from a model."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import otcp_dist
from otcp_dist import InputError
from tests.classifiers import as_lists, named, network, tagger

CLASSES = ["ant", "bee", "cat"]
LOGITS, LABELS = network(np.random.default_rng(0), 1500, 3, skill=1.5, overconfidence=5)
LABEL = {"label": np.array(CLASSES)[LABELS]}
WITH_LOGITS = pd.DataFrame(LABEL | named("logit", LOGITS, CLASSES))
WITH_CHANCES = pd.DataFrame(LABEL | named("p", softmax(LOGITS, axis=1), CLASSES))
TAGS = [f"t{place:02}" for place in range(12)]
CHANCES, TRUE = tagger(np.random.default_rng(0), 2000)
TAGGED = pd.DataFrame({"labels": as_lists(TRUE, TAGS)} | named("p", CHANCES, TAGS))


def logits_of(frame):
    return frame.to_numpy()


def scored(data, folder, **options):
    out = folder / f"scored-{len(list(folder.iterdir()))}"
    otcp_dist.score(data, folder / "store", out, **options)
    return pd.read_parquet(out)


def lists(table):
    return [list(row) for row in table["set"]]


def test_a_version_of_logits_scores_logits_and_probabilities_alike(tmp_path):
    otcp_dist.calibrate(WITH_LOGITS, tmp_path / "store")
    expected = as_lists(otcp_dist.load(tmp_path / "store").predict_set(LOGITS), CLASSES)
    renamed = WITH_LOGITS.rename(columns=lambda name: name.replace("logit", "z"))
    assert lists(scored(WITH_CHANCES, tmp_path)) == lists(scored(renamed, tmp_path, logit="z_*")) == expected
    found = scored(WITH_LOGITS, tmp_path)
    assert lists(found) == expected
    assert_array_equal(found["logit_bee"], LOGITS[:, 1])


def test_one_logit_stands_for_two_classes(tmp_path):
    table = pd.DataFrame({"label": LABELS == 0, "logit": LOGITS[:, 0] - LOGITS[:, 1:].max(axis=1)})
    otcp_dist.calibrate(table, tmp_path / "store", method="lac")
    found = scored(table, tmp_path)
    sets = otcp_dist.load(tmp_path / "store")
    assert found["size"].mean() < 1.5
    assert_array_equal(found["logit"], table["logit"])
    assert lists(found) == as_lists(sets.predict_set(table["logit"].to_numpy()), sets.names)


def test_the_column_of_the_second_class_is_carried_as_it_came(tmp_path):
    table = pd.DataFrame({"label": LABELS == 0, "p_1": WITH_CHANCES["p_ant"]})
    otcp_dist.calibrate(table, tmp_path / "store", method="lac")
    assert_array_equal(scored(table, tmp_path)["p_1"], table["p_1"])


def test_probabilities_are_taken_where_a_table_has_both(tmp_path):
    both = WITH_CHANCES.join(WITH_LOGITS.drop(columns="label"))
    otcp_dist.calibrate(both, tmp_path / "store", method="lac")
    assert not otcp_dist.load(tmp_path / "store").logits
    otcp_dist.calibrate(both, tmp_path / "store", method="lac", logit="logit_*")
    assert otcp_dist.load(tmp_path / "store").logits


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LABEL | named("p", LOGITS, CLASSES), {}, "row 1: p_ant is .* not logits .* --logit"),
        (LABEL | named("logit", softmax(LOGITS, axis=1), CLASSES), {}, "hold probabilities, not logits"),
        (WITH_LOGITS.assign(p_dog=0.5), {}, "probabilities and logits, for different classes"),
        (WITH_LOGITS, {"logit": "logit_*", "probability": "logit_*"}, "Give one of them"),
        (WITH_LOGITS, {"guarantee": "recall"}, "for rows with several labels"),
        (
            TAGGED.assign(labels=[["t01", "new"]] * 2000),
            {},
            "row 1: labels has 'new', which is none of the tags",
        ),
        (TAGGED.assign(labels=TRUE.astype(int).tolist()), {}, "holds a 0 or 1 for each tag"),
        (TAGGED.assign(p_t03=-2.0), {}, "row 1: p_t03 is -2, not between 0 and 1"),
        (TAGGED, {"method": "aps"}, "not for tags. Choose from lac, auto"),
        (TAGGED, {"group": "labels"}, "labels"),
        (TAGGED.rename(columns={"labels": "label"}), {}, "--tags"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, table, options, message):
    with pytest.raises(InputError, match=message):
        otcp_dist.calibrate(table, tmp_path / "store", **options)


@pytest.mark.parametrize("guarantee", ["all", "recall"])
def test_tags_go_through_calibrate_score_and_evaluate(tmp_path, guarantee):
    store, new = tmp_path / "store", TAGGED[1400:].assign(id=np.arange(600))
    result = otcp_dist.calibrate(TAGGED[:1400], store, guarantee=guarantee)
    assert (result["task"], result["guarantee"]) == ("tags", guarantee)
    sets, found = otcp_dist.load(store), scored(new, tmp_path)
    assert lists(found) == as_lists(sets.predict_set(CHANCES[1400:]), TAGS)
    assert_allclose(found["recall"], sets.recall(CHANCES[1400:], TRUE[1400:]))
    assert_array_equal(found["covered"], found["recall"] == 1)
    coverage = found["recall" if guarantee == "recall" else "covered"].mean()
    assert coverage == pytest.approx(0.9, abs=0.05)
    assert otcp_dist.evaluate(new, store)["coverage"] == pytest.approx(coverage)
    assert "covered" not in scored(new.drop(columns="labels"), tmp_path)


@pytest.mark.parametrize("spell", [str, "|".join])
def test_tags_are_read_from_csv(tmp_path, spell):
    cells = [spell(row) if row else "[]" for row in TAGGED["labels"]]
    TAGGED.assign(labels=cells).to_csv(tmp_path / "tags.csv", index=False)
    from_file = otcp_dist.calibrate(tmp_path / "tags.csv", tmp_path / "store", method="lac")
    assert (
        from_file["threshold"] == otcp_dist.calibrate(TAGGED, tmp_path / "store", method="lac")["threshold"]
    )


def test_a_model_without_probabilities_gives_its_logits(tmp_path):
    inputs = pd.DataFrame(LOGITS, columns=["a", "b", "c"])
    model = LinearSVC().fit(inputs[:300], LABEL["label"][:300])
    joblib.dump(model, tmp_path / "model.joblib")
    options = {"model": str(tmp_path / "model.joblib")}
    otcp_dist.calibrate(inputs.assign(**LABEL)[300:], tmp_path / "store", method="lac", **options)
    assert_allclose(
        scored(inputs, tmp_path, **options).filter(like="logit_"), model.decision_function(inputs)
    )


@pytest.mark.parametrize("columns", [WITH_LOGITS, WITH_CHANCES])
def test_a_function_gives_logits_or_probabilities_of_the_sorted_labels(tmp_path, columns):
    table = columns.set_axis(["label", "x_0", "x_1", "x_2"], axis=1)
    options = {"model": "tests.tasks.test_classifiers:logits_of", "features": "x_*"}
    result = otcp_dist.calibrate(table, tmp_path / "store", method="lac", **options)
    assert result["threshold"] == otcp_dist.calibrate(columns, tmp_path / "plain", method="lac")["threshold"]
    assert scored(table, tmp_path, **options)["covered"].mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("model", [OneVsRestClassifier(LogisticRegression()), RandomForestClassifier(5)])
def test_a_multi_label_model_gives_tag_sets(tmp_path, model):
    inputs = pd.DataFrame(named("x", CHANCES, TAGS))
    joblib.dump(model.fit(inputs[:500], TRUE[:500]), tmp_path / "model.joblib")
    table, options = inputs.assign(labels=TAGGED["labels"]), {"model": str(tmp_path / "model.joblib")}
    otcp_dist.calibrate(table[500:1500], tmp_path / "store", confidence=0.7, **options)
    found = scored(table[1500:], tmp_path, **options)
    assert found["covered"].mean() > 0.62
    assert found["size"].mean() < 5


@pytest.mark.parametrize("tags", [2, 12])
def test_a_table_of_matrices_has_an_indicator_for_each_tag(tmp_path, tags):
    chances, true = CHANCES[:, :tags], TRUE[:, :tags]
    found = [
        otcp_dist.calibrate({"labels": labels, "p": chances}, tmp_path, method="lac")["threshold"]
        for labels in (as_lists(true), true, true.astype(int))
    ]
    assert found == [found[0]] * 3


def test_labels_may_be_a_matrix_of_one_column(tmp_path):
    found = [
        otcp_dist.calibrate({"label": labels, "logit": LOGITS}, tmp_path, method="lac")["threshold"]
        for labels in (LABELS, LABELS[:, None])
    ]
    assert found[0] == found[1]
