"""A threshold for each class, and pools for those that are too thin."""

import numpy as np
import pytest

from otcp_dist import fit_label_sets
from otcp_dist.conformal.labels.pools import fit_rows_by_class, pool_classes
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from tests.classifiers import network
from tests.helpers import assert_follows_the_coverage_law


def test_each_class_follows_the_law(rng):
    def lopsided(rows):
        logits, labels = network(rng, rows, 4, skill=np.array([0.5, 1, 2, 3]))
        return logits + np.log([10, 3, 1, 0.2]), labels

    sets = fit_label_sets(*lopsided(6000), logits=True, groups="label", allow_empty=True)
    logits, labels = lopsided(20_000)
    covered = sets.contains(logits, labels)
    assert sets.groups.names == ("0", "1", "2", "3")
    for label, rows in enumerate(sets.order_statistics.rows):
        assert_follows_the_coverage_law(covered[labels == label], rows)


def test_many_classes_of_fifty_rows_all_get_a_threshold(rng):
    skill = np.linspace(1, 4, 200)
    logits, labels = network(rng, 0, 200, skill=skill, labels=np.repeat(np.arange(200), 50))
    sets = fit_label_sets(logits, labels, logits=True, groups="label")
    lac = fit_label_sets(logits, labels, logits=True, groups="label", method="lac")
    assert (len(sets.groups.names), lac.threshold_rows) == (200, 10_000)
    logits, _ = network(rng, 0, 200, skill=skill, labels=labels)
    assert sets.contains(logits, labels)[labels < 50].mean() == pytest.approx(0.9, abs=0.03)
    assert sets.predict_set(logits).sum() < 1.1 * lac.predict_set(logits).sum()


@pytest.mark.parametrize("method", ["otcp", "lac"])
def test_thin_classes_are_pooled_with_those_that_are_as_hard(rng, method):
    skill = np.tile([0.5, 4], 100)
    logits, labels = network(rng, 0, 200, skill=skill, labels=np.repeat(np.arange(200), 8))
    sets = fit_label_sets(logits, labels, logits=True, groups="label", method=method)
    assert all(name.startswith("pool ") for name in sets.groups.names)
    logits, labels = network(rng, 6000, 200, skill=skill)
    # One pool for all would cover the hard classes at 0.8.
    assert sets.contains(logits, labels)[labels % 2 == 0].mean() > 0.86


def test_a_class_without_rows_takes_no_protection_from_the_others(rng):
    logits, labels = network(rng, 0, 5, labels=np.repeat(np.arange(4), [300, 300, 9, 2]))
    sets = fit_label_sets(logits, labels, logits=True, groups="label")
    assert len(sets.groups.names) == 3
    assert sets.pools[3] == sets.pools[4] == "pool 1"


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.9, 0.97, 0.99])
def test_no_split_leaves_a_group_short(rng, confidence):
    needed = rows_needed(confidence)
    for _ in range(60):
        counts = rng.geometric(1 / rng.choice([1, needed, 30 * needed]), rng.integers(2, 400))
        counts[0] += needed
        fit_rows = fit_rows_by_class(counts, confidence, wanted=rng.choice([0, 2500]))
        labels, left = np.repeat(np.arange(len(counts)), fit_rows), counts - fit_rows
        classes = [f"pool {place}" for place in range(len(counts))]
        names, groups = pool_classes(classes, left, rng.random(len(labels)), labels, confidence)
        assert len(set(names)) == len(names)
        assert (np.bincount(groups, left, len(names)) >= needed).all()
        assert len(set(names) & set(classes)) >= np.sum(counts >= needed) - 1


def test_a_rare_class_that_is_given_zero_does_not_join_every_set(rng):
    """The model is unsure only in the rows of the rare class, which it has never seen."""
    labels = rng.choice(3, 8000, p=[0.6, 0.39, 0.01])
    votes = np.where(labels == 2, rng.uniform(0.3, 0.7, 8000), labels)
    chances = np.column_stack([1 - votes, votes, np.zeros(8000)])
    sets = fit_label_sets(chances[:4000], labels[:4000], groups="label")
    found = sets.predict_set(chances[4000:])
    assert found[labels[4000:] == 2, 2].mean() > 0.6
    assert found[:, 2].mean() < 0.05
