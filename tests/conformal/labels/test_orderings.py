"""No ordering of labels saturates, and each is the textbook's where floats can tell."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import shuffle

from otcp_dist import OTConformalClassifier, fit_label_sets
from otcp_dist.conformal.labels.fitting import PLAIN_ORDERINGS
from otcp_dist.conformal.labels.orderings import Aps
from otcp_dist.conformal.labels.probabilities import Probabilities, log_odds_of, pairs_of, positive
from otcp_dist.conformal.thresholds.order_statistics import threshold_position
from tests.classifiers import network
from tests.helpers import assert_follows_the_coverage_law

METHODS = ["otcp", "lac", "aps", "margin", "auto"]


def all_values(ordering, probabilities):
    shape = probabilities.linear.shape
    return ordering.values(probabilities, *pairs_of(np.ones(shape, bool))).reshape(shape)


@pytest.mark.parametrize("method", PLAIN_ORDERINGS)
@pytest.mark.parametrize("logits", [False, True])
def test_tiny_probabilities_and_those_next_to_one_keep_their_order(method, logits):
    gaps = np.geomspace(1, 1e5 if logits else 700, 40)
    outputs = np.column_stack([0 * gaps, -gaps])
    given = Probabilities.of(outputs if logits else softmax(outputs, axis=1), logits)
    likely, unlikely = all_values(PLAIN_ORDERINGS[method], given).T
    # Under `aps`, half of a label's own probability counts against it.
    assert (np.diff([*(likely if method == "aps" else likely[::-1]), *unlikely]) > 0).all()


@pytest.mark.parametrize("method", PLAIN_ORDERINGS)
@pytest.mark.parametrize("spread", [0.3, 5, 400, 1e6])
def test_a_set_is_exactly_the_labels_within_the_threshold(rng, method, spread):
    logits = np.round(spread * rng.normal(size=(200, 5)), 1)
    for given in (Probabilities.of(logits, True), Probabilities(softmax(logits, axis=1).round(2))):
        values = all_values(PLAIN_ORDERINGS[method], given)
        for shape in [(1,), (5,), (200, 1)] * 10:
            thresholds = rng.choice(values.ravel(), shape)
            assert_array_equal(PLAIN_ORDERINGS[method].within(given, thresholds), values <= thresholds)


def test_aps_orders_by_the_mass_ahead_and_half_of_any_tie(rng):
    chances = np.vstack([[0.2, 0.5, 0.2, 0.1], rng.dirichlet(np.ones(4), 50)])
    others, own = chances[:, None, :], chances[:, :, None]
    masses = (others * ((others > own) + 0.5 * (others == own))).sum(axis=2)
    assert_allclose(masses[0], [0.7, 0.25, 0.7, 0.95])
    values = all_values(Aps(), Probabilities(chances))
    assert_array_equal(np.argsort(values.ravel(), stable=True), np.argsort(masses.ravel(), stable=True))


def test_values_go_back_to_their_log_odds():
    log_odds = np.array([-1e20, -700, -1, 0, 3, 700, 1e20])
    assert_allclose(log_odds_of(positive(log_odds)), log_odds, rtol=1e-6)


@pytest.mark.parametrize("overconfidence", [1, 40])
def test_lac_is_the_textbook_method_on_every_row(rng, overconfidence):
    logits, labels = network(rng, 1500, 6, skill=1.5, overconfidence=overconfidence)
    chances = softmax(logits, axis=1)
    sets = fit_label_sets(chances[:500], labels[:500], 0.95, method="lac", allow_empty=True)
    least = np.sort(chances[np.arange(500), labels[:500]])[-threshold_position(500, 0.95)]
    assert sets.threshold_rows == 500
    assert_array_equal(sets.predict_set(chances[500:]), chances[500:] >= least)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("skill", "level"), [(1.5, 0.95), (4, 0.8)])
def test_a_wildly_overconfident_classifier_is_covered_exactly(rng, method, skill, level):
    """The threshold falls near a probability of 1e-30 in one case, and of 1 - 1e-100 in the other."""
    logits, labels = network(rng, 6000, 6, skill=skill, overconfidence=35)
    chances = softmax(logits, axis=1)
    sets = fit_label_sets(chances[:2000], labels[:2000], level, method=method, allow_empty=True)
    assert_follows_the_coverage_law(sets.contains(chances[2000:], labels[2000:]), sets.threshold_rows, level)
    assert sets.predict_set(chances[2000:]).sum(axis=1).mean() < 4


def test_recalibration_keeps_the_order_of_tiny_probabilities(rng):
    logits, labels = network(rng, 3000, 3, skill=1.5)
    sets = fit_label_sets(softmax(logits / 3, axis=1).round(2), labels, groups="label")
    tiny = np.geomspace(1e-20, 1e-300, 15)
    given = Probabilities(np.column_stack([0.7 + 0 * tiny, 0.3 + 0 * tiny, tiny]))
    assert sets.ordering.recalibration is not None
    assert (np.diff(all_values(sets.ordering, sets.ordering.prepared(given))[:, 2]) > 0).all()


def test_naive_bayes_on_digits_has_small_sets():
    X, y = shuffle(*load_digits(return_X_y=True), random_state=0)
    model = GaussianNB().fit(X[:500], y[:500])
    wrappers = [OTConformalClassifier(model, 0.95, seed=seed) for seed in range(4)]
    sets = np.array(
        [each.conformalize(X[500:1500], y[500:1500]).predict_set(X[1500:])[1] for each in wrappers]
    )
    assert sets.sum(axis=2).mean() < 1.8
    assert sets[:, np.arange(297), y[1500:]].mean() > 0.92
