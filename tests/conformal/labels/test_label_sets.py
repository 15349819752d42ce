"""Label sets from arrays: logits, recalibration, two classes, and bad input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax

from otcp_dist import InputError, fit_label_sets
from tests.classifiers import network
from tests.helpers import assert_follows_the_coverage_law

LOGITS, LABELS = network(np.random.default_rng(0), 1000, 4)
CHANCES = softmax(LOGITS, axis=1)
SCORE = np.random.default_rng(1).normal(size=1000) * 6
OUTCOME = np.random.default_rng(2).random(1000) < expit(SCORE)


def size(sets, outputs):
    return sets.predict_set(outputs).sum(axis=1).mean()


@pytest.mark.parametrize("method", ["lac", "aps", "margin", "otcp"])
def test_logits_give_the_sets_of_their_softmax_however_they_are_passed(method):
    expected = fit_label_sets(CHANCES, LABELS, 0.98, method=method).predict_set(CHANCES)
    sets = fit_label_sets(logits=LOGITS + 5, labels=LABELS, confidence_level=0.98, method=method)
    frame = pd.DataFrame(LOGITS, columns=[f"logit_{name}" for name in range(4)])
    for found in (
        sets.predict_set(logits=LOGITS),
        sets.predict_set(LOGITS),
        sets.predict_set(CHANCES),
        sets.predict_set(frame.iloc[:, ::-1]),
        fit_label_sets(LOGITS, LABELS, 0.98, logits=True, method=method).predict_set(LOGITS),
        fit_label_sets(frame, LABELS, 0.98, method=method).predict_set(CHANCES, logits=False),
    ):
        assert_array_equal(found, expected)


def test_a_temperature_shrinks_the_sets_of_an_overconfident_network(rng):
    logits, labels = network(rng, 8000, 200, skill=2, overconfidence=10)
    sets, lac = (fit_label_sets(logits[:4000], labels[:4000], logits=True, method=m) for m in ("otcp", "lac"))
    assert sets.ordering.recalibration.temperature.temperature == pytest.approx(10, rel=0.2)
    assert_follows_the_coverage_law(sets.contains(logits[4000:], labels[4000:]), sets.threshold_rows)
    assert size(sets, logits[4000:]) < 0.95 * size(lac, logits[4000:])


def test_a_matrix_learns_which_classes_are_mixed_up(rng):
    logits, labels = network(rng, 8000, 6, skill=2)
    logits += 0.8 * np.roll(logits, 1, axis=1)
    sets, lac = (fit_label_sets(logits[:4000], labels[:4000], logits=True, method=m) for m in ("otcp", "lac"))
    assert sets.ordering.recalibration.scaling is not None
    assert_follows_the_coverage_law(sets.contains(logits[4000:], labels[4000:]), sets.threshold_rows)
    assert size(sets, logits[4000:]) < 0.85 * size(lac, logits[4000:])


def test_true_probabilities_are_left_as_they_are(rng):
    logits, labels = network(rng, 6000, 6, skill=2)
    assert fit_label_sets(logits, labels, logits=True).ordering.recalibration is None


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_a_masked_class_is_in_no_set(rng, mask):
    logits, labels = network(rng, 2000, 5, skill=1.5, overconfidence=4)
    sets = fit_label_sets(np.column_stack([logits, np.full(2000, mask)]), labels, logits=True)
    found = sets.predict_set(np.column_stack([logits, np.full(2000, mask)]))
    assert not found[:, -1].any()
    assert found.sum(axis=1).mean() < 1.1 * size(fit_label_sets(logits, labels, logits=True), logits)


@pytest.mark.parametrize(
    ("column", "labels", "options"),
    [
        (expit(SCORE), OUTCOME.astype(int), {}),
        (expit(SCORE)[:, None], OUTCOME[:, None], {}),
        (pd.DataFrame(expit(SCORE)), 2.0 * OUTCOME - 1, {}),
        (pd.Series(expit(SCORE), dtype="Float64"), pd.Series(OUTCOME, dtype="boolean"), {}),
        (list(expit(SCORE)), np.where(OUTCOME, "a", "b"), {"classes": ["b", "a"]}),
        (pd.Series(expit(SCORE), name="p_yes"), np.where(OUTCOME, "yes", "no"), {}),
        (SCORE, OUTCOME, {"logits": True}),
    ],
)
def test_one_column_is_the_second_of_two_classes(column, labels, options):
    both = np.column_stack([expit(-SCORE), expit(SCORE)])
    expected = fit_label_sets(both, OUTCOME, method="lac").predict_set(both)
    sets = fit_label_sets(column, labels, method="lac", **options)
    assert_array_equal(sets.predict_set(column), expected)
    assert_array_equal(sets.predict_set(column[:2]), expected[:2])
    assert_array_equal(sets.predict_set(both), expected)
    assert expected.sum(axis=1).mean() < 1.05
    assert sets.contains(column, labels).mean() > 0.89


def test_one_column_whose_class_is_unclear_is_refused():
    labels = np.where(OUTCOME, "cat", "dog")
    with pytest.raises(InputError, match="whether it is for 'cat' or 'dog'"):
        fit_label_sets(expit(SCORE), labels)
    both = np.column_stack([expit(SCORE), expit(-SCORE)])
    sets = fit_label_sets(both, labels, classes=["cat", "dog"], method="lac")
    assert sets.predict_set([0.99, 0.01]).tolist() == [[True, False]]
    with pytest.raises(InputError, match="whether it is for 'cat' or 'dog'"):
        sets.predict_set(both[:, 0])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.1, 0.2, 0.1, 0.1], r"ow 8: the probabilities \(p_0, .*, p_3\) add up to 0.5, not 1"),
        ([3.0, -1, -1, 0], "ow 8: p_0 is 3, not between 0 and 1. Give probabilities, not logits"),
        ([0.5, np.nan, 0.5, 0], "ow 8: p_1 is missing"),
    ],
)
def test_a_bad_row_is_refused_alike_at_every_door(row, message):
    sets, bad = fit_label_sets(CHANCES, LABELS, method="lac"), CHANCES.copy()
    bad[7] = row
    for given in (bad, pd.DataFrame(bad).astype("Float64")):
        for door in (fit_label_sets, sets.contains, sets.p_value, lambda bad, _: sets.predict_set(bad)):
            with pytest.raises(InputError, match=message):
                door(given, LABELS)


def test_mistakes_with_logits_are_named():
    sets = fit_label_sets(LOGITS, LABELS, logits=True, method="lac")
    with pytest.raises(InputError, match="Both probabilities and logits"):
        fit_label_sets(CHANCES, LABELS, logits=LOGITS)
    with pytest.raises(InputError, match="hold probabilities, not logits"):
        fit_label_sets(logits=CHANCES, labels=LABELS)
    with pytest.raises(InputError, match="Row 1: logit_1 is infinite"):
        sets.predict_set([[0, np.inf, 0, 0]])
    with pytest.raises(InputError, match="could be probabilities or logits"):
        sets.predict_set([[1, 0, 0, 0]])


@pytest.mark.parametrize("classes", [["__label__a", "Big Cat", "b-c", "007"], [1.0, 2.5, -3.0, 1e15]])
def test_labels_are_spelled_alike_at_calibration_and_after(classes):
    labels = np.array(classes)[LABELS]
    sets = fit_label_sets(CHANCES, labels, classes=classes, method="lac")
    expected = fit_label_sets(CHANCES, LABELS, method="lac").contains(CHANCES, LABELS)
    for given in (labels, list(labels), pd.Series(labels, dtype="category"), pd.DataFrame({"y": labels})):
        assert_array_equal(sets.contains(CHANCES, given), expected)
    with pytest.raises(InputError, match="Row 2: the label 'bird' is not one of the 4 classes"):
        sets.contains(CHANCES[:2], [classes[0], "bird"])
