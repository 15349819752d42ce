"""`--min` and `--max` in wide tables."""

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from otcp_dist import InputError, fit_region
from tests.helpers import assert_follows_the_coverage_law


def counts(rng, rows):
    prediction = rng.gamma(1.5, size=(rows, 2)) + 0.1
    shared = rng.poisson(
        prediction.min(axis=1, keepdims=True) ** 2 / (1 + prediction.max(axis=1, keepdims=True))
    )
    truths = rng.poisson(prediction / 3) + shared
    return pd.DataFrame(np.hstack([truths, prediction]), columns=["y_a", "y_b", "pred_a", "pred_b"])


@pytest.mark.parametrize("adapt", ["auto", "off"])
def test_limits_cut_bounds_and_sizes_and_change_no_true_value_s_answer(rng, tmp_path, adapt):
    history, new = counts(rng, 3000), counts(rng, 2000)
    scored = {}
    for name, limits in {"free": {}, "cut": {"min": 0, "max": "y_b=40"}}.items():
        otcp_dist.calibrate(history, tmp_path / "store", name=name, adapt=adapt, **limits)
        otcp_dist.score(new, tmp_path / "store", tmp_path / name, name=name)
        scored[name] = pd.read_parquet(tmp_path / name)
    free, cut = scored.values()
    assert (free["lower_a"] < 0).mean() > 0.3
    np.testing.assert_array_equal(cut.filter(like="lower_"), free.filter(like="lower_").clip(lower=0))
    np.testing.assert_array_equal(cut["covered"], free["covered"])
    assert_follows_the_coverage_law(cut["covered"], 1500)

    region, prediction = otcp_dist.load(tmp_path / "store", "cut"), new.filter(like="pred_").to_numpy()
    for row in np.argsort(prediction.sum(axis=1))[[100, 700, 1900]]:
        lower, upper = (free.filter(like=side).to_numpy()[row] for side in ("lower_", "upper_"))
        errors, given = rng.uniform(lower, upper, (30_000, 2)) - prediction[row], prediction[[row] * 30_000]
        inside = region.contains(errors, prediction=given)
        np.testing.assert_array_equal(inside, region.p_value(errors, prediction=given) > 0.1)
        assert ((given + errors)[inside] >= 0).all()
        counted = inside.mean() * np.prod(upper - lower)
        assert cut["size"][row] == pytest.approx(counted, abs=0.06 * free["size"][row])


def test_a_limit_is_suggested_and_never_inferred(rng, tmp_path):
    assert any("--min 0" in note for note in otcp_dist.calibrate(counts(rng, 600), tmp_path)["notes"])
    assert otcp_dist.load(tmp_path).bounds([0.1, 0.1])[0].min() < 0


def test_a_true_value_beyond_a_limit_is_a_bad_row_and_one_at_it_is_not(rng, tmp_path):
    table = counts(rng, 600) + 0.1
    otcp_dist.calibrate(table, tmp_path, min=0.1)
    prediction = table.filter(like="pred_").to_numpy() * 37
    errors = pd.DataFrame(table.filter(like="y_").to_numpy() - prediction, columns=["a", "b"])
    assert fit_region(errors, prediction=prediction, min={"a": 0.1}).bounds(prediction)[0][:, 0].min() == 0.1
    table.loc[7, "y_b"] = -1
    with pytest.raises(InputError, match=r"row 8: y_b is '-1.0', below its --min of 0.1"):
        otcp_dist.evaluate(table, tmp_path)
    assert otcp_dist.calibrate(table, tmp_path, min=0, skip_invalid=True)["skipped"] == 1


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min": "c=0"}, "no output. Choose from a, b"),
        ({"min": "zero"}, "neither a number"),
        ({"min": 3, "max": "a=2"}, "Put the lower first"),
        ({"max": "1,2"}, "one number for all"),
    ],
)
def test_bad_limits_get_one_line(rng, tmp_path, limits, message):
    with pytest.raises(InputError, match=message):
        otcp_dist.calibrate(counts(rng, 100), tmp_path, **limits)
