"""Sets of tags, under both guarantees."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.special import logit

from otcp_dist import InputError, fit_tag_sets
from otcp_dist.conformal.tag_sets import ROW_WEIGHT, TagCases, tag_values
from otcp_dist.keys import Keys
from tests.classifiers import as_lists, tagger
from tests.helpers import assert_follows_the_coverage_law

CHANCES, TRUE = tagger(np.random.default_rng(0), 400)
NAMES = [f"tag {place}" for place in range(12)]


@pytest.mark.parametrize("method", ["auto", "lac"])
def test_holding_all_tags_follows_the_coverage_law(rng, method):
    sets = fit_tag_sets(*tagger(rng, 3000), method=method)
    chances, true = tagger(rng, 20_000)
    covered = sets.contains(chances, true)
    assert_array_equal(covered, (sets.predict_set(chances) >= true).all(axis=1))
    assert_array_equal(covered, sets.p_value(chances, true) > 0.1)
    assert_follows_the_coverage_law(covered, sets.threshold_rows)


@pytest.mark.parametrize("level", ["0.7", "0.9"])
def test_recall_has_the_threshold_of_conformal_risk_control(level):
    def meets_the_bound(least):
        missed = (TRUE & (least > CHANCES)).sum(axis=1)
        losses = sum(Fraction(int(m), max(int(t), 1)) for m, t in zip(missed, TRUE.sum(axis=1), strict=True))
        return (losses + 1) / (len(TRUE) + 1) <= 1 - Fraction(level)

    candidates = np.sort(CHANCES[TRUE])
    least = candidates[np.searchsorted([not meets_the_bound(each) for each in candidates], True) - 1]
    sets = fit_tag_sets(CHANCES, TRUE, 0.8, guarantee="recall", method="lac")
    assert_array_equal(sets.predict_set(CHANCES, float(level)), least <= CHANCES)


def test_recall_is_at_least_the_level_on_average_and_barely_more(rng):
    new = tagger(rng, 4000)
    recalls = [
        fit_tag_sets(*tagger(rng, 49), 0.8, guarantee="recall", method="lac").recall(*new).mean()
        for _ in range(60)
    ]
    error = 3.5 * np.sqrt(np.var(recalls) / 60 + 0.1 / 4000)
    assert 0.8 - error <= np.mean(recalls) <= 0.8 + 2 / 50 + error


def test_p_values_under_recall_reject_as_often_as_tags_are_missed(rng):
    sets = fit_tag_sets(*tagger(rng, 3000), guarantee="recall")
    chances, true = tagger(rng, 20_000)
    found = sets.assess(TagCases(Keys.single(20_000), chances, true))
    assert found.covered.mean() == pytest.approx(0.9, abs=0.025)
    assert np.mean(found.p_value > 0.1) == pytest.approx(found.covered.mean(), abs=0.006)


def test_a_row_weighs_the_same_with_any_number_of_tags(rng):
    true = rng.random((50, 60)) < np.linspace(0, 1, 50)[:, None]
    rows, _, weights = tag_values(rng.normal(size=true.shape), true)
    assert_array_equal(np.bincount(rows, weights), np.full(50, ROW_WEIGHT))


@pytest.mark.parametrize("guarantee", ["all", "recall"])
def test_learning_which_tags_come_together_shrinks_the_sets(rng, guarantee):
    given, (new, _) = tagger(rng, 3000, 40), tagger(rng, 3000, 40)
    sets, plain = (fit_tag_sets(*given, guarantee=guarantee, method=method) for method in ("auto", "lac"))
    assert sets.method == "logistic"
    assert sets.predict_set(new).sum() < 0.9 * plain.predict_set(new).sum()


@pytest.mark.parametrize("method", ["auto", "lac"])
def test_tiny_probabilities_keep_their_order(rng, method):
    (chances, true), (new, new_true) = tagger(rng, 3000), tagger(rng, 5000)
    sets = fit_tag_sets(chances**50, true, method=method)
    assert_follows_the_coverage_law(sets.contains(new**50, new_true), sets.threshold_rows)


@pytest.mark.parametrize(
    "tags",
    [
        TRUE.astype(int).tolist(),
        sparse.csr_array(TRUE),
        pd.DataFrame(TRUE, columns=NAMES).astype("Int64").iloc[:, ::-1],
        as_lists(TRUE, NAMES),
        [set(row) for row in as_lists(TRUE, NAMES)],
        pd.Series(map(np.array, as_lists(TRUE, NAMES))),
        pd.DataFrame({"labels": as_lists(TRUE, NAMES)}),
        pl.Series(as_lists(TRUE, NAMES), dtype=pl.List(pl.String)),
        pa.array(as_lists(TRUE, NAMES)),
    ],
)
def test_tags_are_lists_or_an_indicator_matrix(tags):
    expected = fit_tag_sets(CHANCES, TRUE, method="lac")
    sets = fit_tag_sets(logits=logit(CHANCES), labels=tags, classes=NAMES, method="lac")
    assert_array_equal(sets.predict_set(logit(CHANCES)), expected.predict_set(CHANCES))
    assert_array_equal(sets.recall(CHANCES, tags), expected.recall(CHANCES, as_lists(TRUE)))


def test_a_row_without_tags_is_covered_and_one_not_yet_tagged_is_left_out():
    sets = fit_tag_sets(CHANCES, [None, *as_lists(TRUE)[1:]], method="lac")
    assert sets.threshold_rows == 399
    assert sets.recall(np.zeros((2, 12)), [[], [3]]).tolist() == [1, 0]
    assert not fit_tag_sets(CHANCES, [[]] * 400).predict_set(CHANCES).any()


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([[0], [12]], "Row 2: the tag '12' is not one of the 12 tags"),
        (["a", "b"], "Row 1 has 'a' for its tags. Give a list"),
        ([[0], None], "tags of row 2 are missing"),
        ([[0]], "2 rows, but tags for 1"),
        (np.full((2, 12), 0.5), "indicator of the tag '0' is 0.5"),
        (np.zeros((2, 11), bool), r"must have the shape \(rows, 12\)"),
    ],
)
def test_bad_tags_are_named(tags, message):
    with pytest.raises(InputError, match=message):
        fit_tag_sets(CHANCES, TRUE, method="lac").contains(CHANCES[:2], tags)
