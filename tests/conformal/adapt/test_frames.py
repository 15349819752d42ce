"""The default frame, which follows the predictions."""

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from otcp_dist import InputError, fit_region
from otcp_dist.conformal.adapt import affine
from otcp_dist.conformal.region_cases import RegionCases
from tests.helpers import assert_follows_the_coverage_law, regression_table


def turning(rng, rows, outputs=2):
    """Errors whose centre, scale and correlation all depend on the predictions."""
    prediction, noise = rng.normal(size=(rows, outputs)), rng.normal(size=(rows, outputs))
    correlation = 0.9 * np.tanh(2 * prediction[:, :1])
    noise[:, 1:] = correlation * noise[:, :1] + np.sqrt(1 - correlation**2) * noise[:, 1:]
    return noise * np.exp(0.4 * prediction) + np.sin(2 * prediction), prediction


def table_of(errors, prediction, **columns):
    names = "abcd"[: errors.shape[1]]
    truths = {f"y_{name}": column for name, column in zip(names, (prediction + errors).T, strict=True)}
    return pd.DataFrame(truths | {f"pred_{n}": c for n, c in zip(names, prediction.T, strict=True)} | columns)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    store = tmp_path_factory.mktemp("frames") / "store"
    return store, otcp_dist.calibrate(table_of(*turning(np.random.default_rng(0), 6000, 3)), store)


@pytest.mark.parametrize(
    ("outputs", "method"), [(1, "otcp"), (2, "otcp"), (3, "density"), (2, "ellipsoid"), (2, "box")]
)
def test_every_method_follows_the_law_and_has_the_size_that_points_count(rng, outputs, method):
    (errors, prediction), (new, new_prediction) = turning(rng, 3000, outputs), turning(rng, 8000, outputs)
    region = fit_region(errors, prediction=prediction, method=method)
    covered = region.contains(new, prediction=new_prediction)
    assert_follows_the_coverage_law(covered, 1500)
    assert_follows_the_coverage_law(region.contains(new), 1500)
    assert region.typical_volume().value < 0.8 * region.volume().value
    fifths = np.argsort(new_prediction.T).reshape(5 * outputs, -1)
    assert covered[fifths].mean(axis=1).min() > max(0.8, region.contains(new)[fifths].mean(axis=1).min())

    for row, lower, upper in zip(new_prediction[:3], *region.bounds(new_prediction[:3]), strict=True):
        margin = (upper - lower) / 10
        points = rng.uniform(lower - margin, upper + margin, (40_000, outputs))
        inside = points[region.contains(points - row, prediction=np.tile(row, (40_000, 1)))]
        assert ((lower <= inside) & (inside <= upper)).all()
        assert (np.ptp(inside, axis=0) > 0.7 * (upper - lower)).all()
        counted = len(inside) / 40_000 * np.prod(1.2 * (upper - lower))
        assert region.volume(prediction=[row]).value == pytest.approx(counted, rel=0.07)


def test_python_agrees_with_score_and_keeps_the_plain_region(rng, stored, tmp_path):
    store, result = stored
    table = table_of(*turning(rng, 500, 3))
    prediction = table.filter(like="pred_")
    errors = table.filter(like="y_").to_numpy() - prediction.to_numpy()
    otcp_dist.score(table, store, tmp_path / "out")
    scored, region = pd.read_parquet(tmp_path / "out"), otcp_dist.load(store)
    np.testing.assert_array_equal(scored["covered"], region.contains(errors, prediction=prediction))
    np.testing.assert_array_equal(scored["p_value"], region.p_value(errors, prediction=prediction))
    np.testing.assert_array_equal(scored["size"], region.sizes(prediction=prediction))
    np.testing.assert_array_equal(scored.filter(like="lower_"), region.bounds(prediction)[0])
    np.testing.assert_allclose(scored["width"] ** 3, scored["size"])

    assert (result["adapt"], result["width"] ** 3) == ("affine", pytest.approx(result["size"]))
    assert result["size"] == pytest.approx(np.exp(np.log(scored["size"]).mean()), rel=0.15)
    assert result["size_over_plain"] == pytest.approx(result["size"] / region.volume().value)
    off = otcp_dist.calibrate(
        table_of(*turning(np.random.default_rng(0), 6000, 3)), tmp_path / "off", adapt="off"
    )
    assert (off["adapt"], off["size"]) == ("off", region.volume().value)
    np.testing.assert_array_equal(otcp_dist.load(tmp_path / "off").bounds(), region.bounds())


def test_a_row_gets_the_same_bits_in_any_batch_and_layout(rng, stored):
    region, (errors, prediction) = otcp_dist.load(stored[0]), turning(rng, 200, 3)
    assert region.boxes is not None

    def found(rows, order):
        cases = RegionCases.of_scores(
            np.array(errors[rows], order=order), None, np.array(prediction[rows], order=order)
        )
        assessment = region.assess(cases)
        return np.column_stack([assessment.value, assessment.size, *assessment.bounds])

    np.testing.assert_array_equal(found(slice(None), "F"), np.vstack([found([i], "C") for i in range(200)]))


def test_wild_predictions_and_errors_give_finite_answers(stored):
    region = otcp_dist.load(stored[0])
    prediction = np.array([[1e300, -1e300, 0], [0, 0, 0], [1e-320, 1e30, -5]])
    assert np.isfinite([*region.bounds(prediction)]).all()
    assert (region.sizes(prediction=prediction) > 0).all()
    assert not region.contains(np.full((3, 3), 1e200), region.max_confidence, prediction=prediction).any()
    with pytest.raises(InputError, match="3 rows of scores, but 2 of predictions"):
        region.contains(prediction, prediction=prediction[:2])


def test_the_frame_repeats_and_does_not_depend_on_units(rng):
    errors, prediction = turning(rng, 1200)
    widths = fit_region(errors, prediction=prediction).widths(prediction=prediction)
    np.testing.assert_array_equal(
        fit_region(errors, prediction=prediction).widths(prediction=prediction), widths
    )
    for unit in (2.0**-600, 2.0**600):
        region = fit_region(errors * unit, prediction=prediction * unit)
        np.testing.assert_allclose(region.widths(prediction=prediction * unit) / unit, widths, rtol=0.05)


def test_nothing_is_trained_where_errors_do_not_depend_on_the_predictions(rng, tmp_path, monkeypatch):
    monkeypatch.delattr(affine.Affine, "of_trend")
    result = otcp_dist.calibrate(regression_table(rng.standard_t(3, (4000, 3)), rng), tmp_path)
    assert result["adapt"] == "off"
    assert "no dependence" in result["notes"][0]


def test_predictions_that_stand_in_for_the_date_do_not_cost_coverage(rng, tmp_path):
    days = np.arange(7200) // 40
    # Each month has a level of its own, and a bias that the level says nothing about.
    level, bias = rng.permutation(18)[days // 10], rng.normal(size=(18, 2))[days // 10]
    prediction = level[:, None] + rng.normal(size=(7200, 2)) / 20
    errors = bias + rng.normal(size=(7200, 2)) / 3
    past, ahead = slice(6000), slice(6000, None)
    time = np.datetime64("2030-01-01") + days.astype("m8[D]")
    shuffled = table_of(errors, prediction, time=time.astype("M8[s]"))[past].sample(frac=1, random_state=0)

    def coverage(**options):
        otcp_dist.calibrate(shuffled, tmp_path, **options)
        region = otcp_dist.load(tmp_path)
        return region.contains(errors[ahead], prediction=prediction[ahead]).mean(), region.contains(
            errors[ahead]
        ).mean()

    misled, plain = coverage(time="none")
    assert misled < plain - 0.2
    framed, plain = coverage()
    assert framed > plain - 0.03


@pytest.mark.parametrize("third", [lambda e: e.sum(axis=1), lambda e: 0 * e[:, 0]], ids=["total", "exact"])
def test_a_flat_region_stays_flat_in_its_frame(rng, third):
    prediction = rng.uniform(1, 10, (3000, 3))
    errors = rng.normal(size=(3000, 2)) * prediction[:, :1]
    errors = np.column_stack([errors, third(errors)])
    region = fit_region(errors[:2000], prediction=prediction[:2000])
    covered = region.contains(errors[2000:], prediction=prediction[2000:])
    assert covered[prediction[2000:, 0] > 8].mean() > 0.83
    assert not region.contains(errors[2000:] + np.array([0, 0, 0.1]), prediction=prediction[2000:]).any()


def test_a_width_is_finite_where_the_size_is_not(rng, tmp_path):
    errors = rng.normal(size=(600, 48)) * 1e7
    table = pd.DataFrame(errors).add_prefix("s_")
    result = otcp_dist.calibrate(table, tmp_path, reference="ball", method="ellipsoid")
    volume = otcp_dist.load(tmp_path).volume()
    assert (result["size"], volume.value, volume.stderr) == (None, np.inf, 0)
    assert 4e7 < result["width"] == volume.width < 6e7


def test_named_predictions_and_text_come_from_a_csv_file_as_from_python(rng, tmp_path):
    errors, prediction = turning(rng, 2000)
    shift = rng.choice(["day", "night"], 2000)
    errors[shift == "night"] *= 20
    table = table_of(errors, prediction, x_shift=shift, x_n=rng.random(2000))
    table.to_csv(tmp_path / "rows.csv", index=False)
    otcp_dist.calibrate(tmp_path / "rows.csv", tmp_path / "store", adapt="x_*,pred_*")
    otcp_dist.score(table, tmp_path / "store", tmp_path / "out")
    scored, region = pd.read_parquet(tmp_path / "out"), otcp_dist.load(tmp_path / "store")
    assert scored["x_shift"].tolist() == shift.tolist()
    assert scored["width"][shift == "night"].median() > 10 * scored["width"][shift == "day"].median()
    np.testing.assert_array_equal(region.sizes(features=table), scored["size"])
    np.testing.assert_array_equal(
        region.sizes(prediction=prediction, features=table.filter(like="x_")), scored["size"]
    )
    with pytest.raises(InputError, match="Pass features="):
        region.bounds(prediction)
    assert otcp_dist.evaluate(table, tmp_path / "store")["coverage"] == scored["covered"].mean()

    table.astype({"x_n": object}).assign(x_n=lambda t: t["x_n"].mask(t.index == 5, "oops")).to_csv(
        tmp_path / "bad.csv"
    )
    with pytest.raises(InputError, match="x_n is 'oops', not a number"):
        otcp_dist.calibrate(tmp_path / "bad.csv", tmp_path / "store", adapt="x_*")
