"""Label sets, groups and adaptive regions."""

import numpy as np
import pytest

from otcp_dist import InputError, fit_label_sets, fit_region
from otcp_dist.conformal.region_assessment import RegionCases
from tests.helpers import assert_follows_the_coverage_law


def classified(rng, rows, classes, sharpness=1.0):
    probabilities = rng.dirichlet(np.full(classes, sharpness / classes), rows)
    return probabilities, (probabilities.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(
    "options", [{"method": m} for m in ("otcp", "lac", "aps", "auto")] + [{"smoothing": 0}], ids=str
)
def test_label_sets_follow_the_law_and_agree_with_their_p_values(rng, classes, options):
    sets = fit_label_sets(*classified(rng, 3000, classes), allow_empty=True, **options)
    probabilities, labels = classified(rng, 10_000, classes)
    assert_follows_the_coverage_law(sets.contains(probabilities, labels), 1500)
    for level in (0.5, 0.9, 0.99):
        each = [sets.p_value(probabilities[:300], [label] * 300) > 1 - level for label in range(classes)]
        np.testing.assert_array_equal(sets.predict_set(probabilities[:300], level), np.transpose(each))


def test_an_empty_set_gains_the_top_label_and_no_other_set_changes(rng):
    data, (probabilities, _) = classified(rng, 2000, 5), classified(rng, 2000, 5)
    bare = fit_label_sets(*data, 0.5, allow_empty=True).predict_set(probabilities)
    empty = ~bare.any(axis=1)
    assert empty.any()
    bare[empty, probabilities[empty].argmax(axis=1)] = True
    np.testing.assert_array_equal(fit_label_sets(*data, 0.5).predict_set(probabilities), bare)


def test_a_thousand_classes_get_sets_about_as_small_as_lac(rng):
    data, (probabilities, labels) = classified(rng, 1500, 1000), classified(rng, 2000, 1000)
    sets, lac = fit_label_sets(*data, allow_empty=True), fit_label_sets(*data, method="lac")
    assert_follows_the_coverage_law(sets.contains(probabilities, labels), 750)
    assert sets.predict_set(probabilities).sum() < 1.2 * lac.predict_set(probabilities).sum()


def test_each_class_follows_the_law_when_grouped_by_label(rng):
    def lopsided(rows):
        probabilities, labels = classified(rng, rows, 4)
        tilted = probabilities * [10, 3, 1, 0.2]
        return tilted / tilted.sum(axis=1, keepdims=True), labels

    sets = fit_label_sets(*lopsided(6000), groups="label", allow_empty=True)
    probabilities, labels = lopsided(20_000)
    assert sets.groups.names == ("0", "1", "2", "3")
    for label, rows in enumerate(sets.order_statistics.rows):
        assert_follows_the_coverage_law(sets.contains(probabilities, labels)[labels == label], rows)


def test_each_group_follows_the_law_and_thin_ones_share_other(rng):
    def draw(rows):
        groups = rng.choice(33, rows, p=[0.5, 0.3, 0.14] + [0.002] * 30)
        return rng.normal(size=(rows, 2)) * (1 + groups[:, None]), groups

    (scores, groups), (new, new_groups) = draw(5000), draw(40_000)
    region = fit_region(scores, groups=groups)
    assert region.groups.names == ("0", "1", "2", "other")
    covered = region.contains(new, groups=new_groups)
    for group, rows in enumerate(region.order_statistics.rows):
        assert_follows_the_coverage_law(covered[np.minimum(new_groups, 3) == group], rows)
    assert region.volume(group=0).value < region.volume(group=2).value < region.volume(group="new").value
    with pytest.raises(InputError, match='group "other" has'):
        region.contains(new, 0.998, groups=new_groups)


def test_ten_thousand_groups(rng):
    groups = np.arange(1_500_000) % 10_000
    scale = 1 + groups[:, None] / 1000
    region = fit_region(rng.normal(size=(len(groups), 2)) * scale, groups=groups)
    assert len(region.groups.names) > 9900
    covered = region.contains(rng.normal(size=(200_000, 2)) * scale[:200_000], groups=groups[:200_000])
    for tenth in range(10):
        assert 0.89 < covered[groups[:200_000] // 1000 == tenth].mean() < 0.92
    sizes = region.sizes(groups=range(10_000))
    assert sizes[5000] == pytest.approx(region.volume(group=5000).value, rel=0.05)


def uneven(rng, rows):
    features = rng.random((rows, 2))
    return rng.normal(size=(rows, 2)) * np.exp(2.5 * features[:, :1]), features


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "auto"}, {"adapt_method": "neighbors"}, {"adapt_method": "neighbors", "method": "box"}],
    ids=str,
)
def test_adaptive_regions_follow_the_law_and_even_out_coverage(rng, options):
    (scores, features), (new, new_features) = uneven(rng, 3000), uneven(rng, 2500)
    new_features[:20, 1] = np.nan
    region = fit_region(scores, features=features, **options)
    covered, hard = region.contains(new, features=new_features), new_features[:, 0] > 0.8
    assert_follows_the_coverage_law(covered, 1500)
    assert fit_region(scores).contains(new)[hard].mean() < 0.72 < 0.82 < covered[hard].mean()

    new, new_features, covered = new[:300], new_features[:300], covered[:300]
    lower, upper = region.bounds(features=new_features)
    assert ((lower <= new) & (new <= upper))[covered].all()
    assert not region.contains(new * 1e5, region.max_confidence, features=new_features).any()
    share = region.contains(
        rng.uniform(lower[0], upper[0], (600, 2)), features=new_features[[0] * 600]
    ).mean()
    assert region.sizes(features=new_features)[0] == pytest.approx(
        share * np.prod(upper[0] - lower[0]), rel=0.2
    )

    def values(rows):
        return region.values(RegionCases.of_scores(new[rows], features=new_features[rows]))

    np.testing.assert_array_equal(values(slice(None))[:30], [values(slice(i, i + 1))[0] for i in range(30)])
    ranks = np.array([[0.5, 0.0], [-0.2, 0.6]])
    back = region.rank(region.quantile(ranks, features=new_features[:2]), features=new_features[:2])
    np.testing.assert_allclose(back, ranks, atol=0.02)
