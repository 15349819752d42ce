"""Groups, and regions that follow named features."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from otcp_dist import InputError, fit_region
from tests.helpers import assert_follows_the_coverage_law

GAUSSIAN_AREA = np.pi * chi2.ppf(0.9, 2)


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
    groups = np.arange(1_000_000) % 10_000
    scale = 1 + groups[:, None] / 1000
    region = fit_region(rng.normal(size=(len(groups), 2)) * scale, groups=groups)
    assert len(region.groups.names) > 9900
    covered = region.contains(rng.normal(size=(200_000, 2)) * scale[:200_000], groups=groups[:200_000])
    for tenth in range(10):
        assert 0.89 < covered[groups[:200_000] // 1000 == tenth].mean() < 0.92
    sizes = region.sizes(groups=range(10_000))
    assert sizes[5000] == pytest.approx(region.volume(group=5000).value, rel=0.05)
    assert np.median(sizes / (GAUSSIAN_AREA * scale[:10_000, 0] ** 2)) < 1.2


def test_each_group_has_its_own_centre_and_scales(rng):
    scales, centres = (
        np.array([[0.25, 1], [1, 1], [30, 2], [1000, 300], [1000, 1000]]),
        [0, 5, -100, 300, 300],
    )
    groups = rng.integers(5, size=10_000)
    region = fit_region(rng.normal(size=(10_000, 2)) * scales[groups] + np.c_[centres][groups], groups=groups)
    lower, upper = region.bounds(groups=range(5))
    np.testing.assert_allclose(((lower + upper) / 2 - np.c_[centres]) / scales, 0, atol=0.2)
    np.testing.assert_allclose(region.sizes(groups=range(5)) / scales.prod(axis=1), GAUSSIAN_AREA, rtol=0.2)


def test_groups_that_are_alike_pay_little_for_scales_of_their_own(rng):
    groups = np.arange(12_000) % 200
    sizes = fit_region(rng.normal(size=(12_000, 2)), groups=groups).sizes(groups=range(200))
    assert np.median(sizes) < 1.2 * GAUSSIAN_AREA


def test_unlike_series_follow_their_own_predictions(rng):
    def draw(rows):
        groups, level = rng.integers(4, size=rows), rng.uniform(1, 10, (rows, 2))
        prediction = level * 100.0 ** groups[:, None]
        return rng.normal(size=(rows, 2)) * prediction / 10, {"prediction": prediction, "groups": groups}

    (scores, given), (new, new_given) = draw(4000), draw(4000)
    region = fit_region(scores, **given)
    true = GAUSSIAN_AREA * (new_given["prediction"] / 10).prod(axis=1)
    assert np.quantile(region.sizes(**new_given) / true, [0.05, 0.95]) == pytest.approx([1, 1], abs=0.3)
    assert region.contains(new, **new_given).mean() > 0.88


def uneven(rng, rows):
    features = rng.random((rows, 2))
    return rng.normal(size=(rows, 2)) * np.exp(2.5 * features[:, :1]), features


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adapt_method": "scale", "method": "auto"},
        {"adapt_method": "neighbors"},
        {"adapt_method": "neighbors", "method": "box"},
    ],
    ids=str,
)
def test_adaptive_regions_follow_the_law_and_even_out_coverage(rng, options):
    (scores, features), (new, new_features) = uneven(rng, 3000), uneven(rng, 2500)
    new_features[:20, 1] = np.nan
    region = fit_region(scores, features=features, **options)
    covered, hard = region.contains(new, features=new_features), new_features[:, 0] > 0.8
    assert_follows_the_coverage_law(covered, 1500)
    assert region.contains(new)[hard].mean() < 0.72 < 0.82 < covered[hard].mean()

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
    ranks = np.array([[0.5, 0.0], [-0.2, 0.6]])
    back = region.rank(region.quantile(ranks, features=new_features[:2]), features=new_features[:2])
    np.testing.assert_allclose(back, ranks, atol=0.02)


@pytest.mark.parametrize("adapt_method", ["affine", "scale"])
@pytest.mark.parametrize("order", [np.sort, np.array])
def test_a_predicted_deviation_sets_the_scale_in_proportion_beyond_its_range(rng, adapt_method, order):
    deviation = order(rng.choice([1.0, 10, 100, 1000], 3000))
    region = fit_region(
        rng.gamma(4, size=(3000, 2)) * deviation[:, None], features=deviation, adapt_method=adapt_method
    )
    for each in (1e-3, 1, 10, 100, 1000, 1e6):
        covered = region.contains(rng.gamma(4, size=(2000, 2)) * each, features=np.full(2000, each))
        assert 0.86 < covered.mean() < 0.94


def test_the_scores_of_a_simplex_stay_above_zero_in_their_frame(rng):
    features = rng.random(3000)
    scores = rng.exponential(size=(3000, 2)) * np.exp(3 * features[:, None])
    region = fit_region(scores[:2000], features=features[:2000], reference="simplex")
    assert_follows_the_coverage_law(region.contains(scores[2000:], features=features[2000:]), 1000)
    lower, upper = region.bounds(features=[0.1, 0.9])
    assert (lower == 0).all()
    assert (upper[1] > 6 * upper[0]).all()


def test_text_and_nullable_columns_are_features(rng):
    kinds, scales = rng.integers(12, size=5000), np.exp(rng.normal(size=12) * 2)
    frame = pd.DataFrame({"kind": [f"k{kind}" for kind in kinds], "n": pd.array(kinds % 2, "Int64")})
    frame.loc[::50, "n"] = None
    scores = (rng.normal(size=(5000, 2)) + kinds[:, None] % 3) * scales[kinds, None]
    region = fit_region(scores[:4000], features=frame[:4000])
    new = frame[4000:][["n", "kind"]]
    assert_follows_the_coverage_law(region.contains(scores[4000:], features=new), 2000)
    assert np.median(region.sizes(features=new) / scales[kinds[4000:]] ** 2) < 1.25 * GAUSSIAN_AREA
    assert np.isfinite(region.sizes(features=pd.DataFrame({"kind": ["unseen", None], "n": [1, 0]}))).all()
    with pytest.raises(InputError, match="features lack kind"):
        region.sizes(features=new[["n"]])


def test_one_feature_among_hundreds_with_gaps_is_found(rng):
    features = rng.normal(size=(1500, 256))
    scores = rng.normal(size=(1500, 2)) * np.exp(features[:, 7:8])
    features[:, 8:][rng.random((1500, 248)) < 0.1] = np.nan
    features[:, 0], features[:, 1] = np.nan, 5
    assert fit_region(scores, features=features).typical_volume().value < 1.3 * GAUSSIAN_AREA
