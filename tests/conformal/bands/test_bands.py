"""What the bands promise, and what they learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from otcp_dist.api.forecasts import fit_bands
from tests.helpers import assert_follows_the_coverage_law
from tests.panels import BANDS, around_forecasts, covered, panel


def skewed_walks(rng):
    return lambda shape: (rng.exponential(size=shape) - 0.7).cumsum(axis=2)


def widths(table, band=""):
    return (table[f"{band}upper"] - table[f"{band}lower"]).groupby(table.unique_id).mean()


@pytest.fixture(scope="module")
def learned():
    rng = np.random.default_rng(1)
    table = around_forecasts(panel(rng, 20, 900, 8, errors=skewed_walks(rng)))
    past = table.cutoff < table.cutoff.unique()[200]
    bands = fit_bands(table[past])
    assert bands.calibration.predictor.shape.network is not None
    return bands, bands.predict(table[~past])


def test_each_band_follows_the_coverage_law(learned):
    bands, new = learned
    rows = bands.calibration.facts.rows_threshold
    path, step, total = covered(new)
    for outcomes in (path, step[0::8], step[7::8], total):
        assert_follows_the_coverage_law(outcomes.to_numpy(), rows, 0.9)
    for outcomes in covered(bands.predict(new[np.arange(len(new)) % 8 < 3], 0.6))[2:]:
        assert_follows_the_coverage_law(outcomes.to_numpy(), rows, 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(("series", "cutoffs"), [(1, 26), (25, 1), (12, 3)])
def test_small_tables_cover_on_average_what_the_law_says(rng, series, cutoffs):
    found, expected = [], []
    new = around_forecasts(panel(rng, series, 600 // series, 3, first=100))
    for seed in range(25):
        bands = fit_bands(around_forecasts(panel(rng, series, cutoffs, 3)), 0.8, seed=seed)
        rows = bands.calibration.facts.rows_threshold
        expected.append(np.ceil(0.8 * (rows + 1) - 1e-9) / (rows + 1))
        found.append([each.mean() for each in covered(bands.predict(new))])
    # One table's coverage has a deviation under 0.1, and the new paths' own adds 0.016.
    np.testing.assert_allclose(np.mean(found, axis=0), np.mean(expected), atol=3 * np.hypot(0.1 / 5, 0.016))


def test_the_bands_are_nested_lean_with_the_errors_and_beat_even_ones(learned):
    _, new = learned
    assert (np.diff(new[["lower", "step_lower", "step_upper", "upper"]], axis=1) >= 0).all()
    assert ((new.upper - new.pred) > 1.3 * (new.pred - new.lower)).all()
    even = 2 * np.quantile(abs(new.y - new.pred).to_numpy().reshape(-1, 8).max(axis=1), 0.9)
    # Even bands that grow with the root of the step would have 0.72 of that width.
    assert widths(new).mean() < 0.68 * even


def test_a_path_gets_the_same_bits_in_any_batch(learned):
    bands, new = learned
    for start, stop in [(0, 8), (8, 32), (800, 1352)]:
        assert bands.predict(new[start:stop])[BANDS].equals(new[start:stop][BANDS])


@pytest.mark.parametrize("horizon", [1, 24, 336])
def test_nothing_is_lost_where_there_is_nothing_to_learn(rng, horizon):
    table = around_forecasts(panel(rng, 20, 100, horizon, freq="h"))
    new = fit_bands(table).predict(table[: 20 * horizon])
    assert np.ptp((new.upper - new.lower).to_numpy()[::horizon]) < 0.05 * widths(new).mean()
    worst = abs(table.y - table.pred).to_numpy().reshape(-1, horizon).max(axis=1)
    assert widths(new).mean() < (1.1 if horizon == 1 else 1.03) * 2 * np.quantile(worst, 0.9)


@pytest.mark.parametrize(("series", "cutoffs"), [(12, 60), (400, 3)])
def test_each_series_has_its_own_scale(rng, series, cutoffs):
    scales = np.geomspace(1e-3, 1e3, series)[:, None, None]
    table = around_forecasts(
        panel(rng, series, cutoffs + 30, 12, errors=lambda s: scales * rng.normal(size=s))
    )
    past = table.cutoff < table.cutoff.unique()[cutoffs]
    new = fit_bands(table[past]).predict(table[~past])
    order = [f"s{number}" for number in range(series)]
    by_series = covered(new)[0].groupby("unique_id").mean()[order]
    assert min(by_series[: series // 3].mean(), by_series[-series // 3 :].mean()) > 0.8
    assert 4 < np.median(widths(new)[order] / scales.ravel()) < 7


def test_thin_and_unseen_series_borrow_by_their_forecasts_size(rng):
    table = around_forecasts(panel(rng, 260, 4, 12))
    number = table.unique_id.str[1:].astype(int)
    sizes = np.append(np.geomspace(1, 100, 200), np.geomspace(1e-6, 1e6, 60))[number]
    table = table.assign(y=-table.y * sizes, pred=-table.pred * sizes)
    is_past = (number < 200) | ((number % 2 == 0) & (table.cutoff == table.cutoff.min()))
    new = fit_bands(table[is_past]).predict(table[~is_past])
    assert covered(new)[0].mean() > 0.82
    # The ideal is 5.2. An unseen series is known by its first forecasts alone, which vary by a tenth.
    assert ((new.upper - new.lower) / sizes[~is_past]).between(3, 8).all()


def test_the_models_own_interval_is_used_only_if_it_helps(rng):
    table = around_forecasts(panel(rng, 10, 160, 6)).rename(columns={"pred": "M"})
    deviation = np.exp(rng.normal(size=len(table) // 6)).repeat(6)
    table["y"] = table.M + (table.y - table.M) * deviation
    past = table.cutoff < table.cutoff.unique()[100]

    def with_interval(reach):
        return table.assign(**{"M-lo-90": table.M - reach, "M-hi-90": table.M + reach})

    assert (
        fit_bands(with_interval(rng.permutation(deviation))[past]).predict(table[~past]).upper.notna().all()
    )
    ideal = 2 * norm.isf((1 - 0.9 ** (1 / 6)) / 2) * deviation[~past].mean()
    for rows, options in [(with_interval(deviation), {}), (table.assign(sd=deviation), {"adapt": "sd"})]:
        new = fit_bands(rows[past], **options).predict(rows[~past])
        assert covered(new[deviation[~past] > 2])[0].mean() > 0.8
        assert widths(new).mean() < 1.08 * ideal


def test_counts_keep_to_their_limits_and_their_coverage(rng):
    table = panel(rng, 60, 50, 7)
    rate = np.append(0, np.geomspace(0.02, 20, 59))[table.unique_id.str[1:].astype(int)]
    table = table.assign(pred=rate - 0.03, y=np.minimum(rng.poisson(rate), 25))
    past = table.cutoff < table.cutoff.unique()[30]
    assert "--min 0" in fit_bands(table[past]).notes[-1]
    new = fit_bands(table[past], min=0, max=25).predict(table[~past])
    assert (new[BANDS].min() >= 0).all()
    assert new.upper.max() == 25
    assert all(each.mean() > 0.86 for each in covered(new))


def test_a_wild_true_value_widens_no_other_series(rng):
    table = around_forecasts(panel(rng, 50, 40))
    wild = table.assign(y=table.y.mask((table.unique_id == "s0") & (table.index % 50 == 0), 1e12))
    clean, found = (widths(fit_bands(each).predict(table)).drop("s0") for each in (table, wild))
    assert (found < 1.3 * clean).all()


def test_forecasts_that_are_always_right_get_bands_of_no_width(rng):
    table = panel(rng, errors=np.zeros)
    new = fit_bands(table).predict(table)
    assert widths(new).max() < 1e-6
    assert covered(new)[0].mean() > 0.8


@pytest.mark.parametrize(("series", "cutoffs", "how"), [(2, 300, "by cutoff"), (60, 9, "by series")])
def test_the_fit_sees_no_true_value_of_a_threshold_path(rng, monkeypatch, series, cutoffs, how):
    from otcp_dist.jobs.calibrate import by_paths

    table, values = panel(rng, series, cutoffs, 6, every=1), []
    calibrated = by_paths.BandPredictor.calibrated

    def spy(predictor, rows):
        values.extend(rows.add_up(lambda paths: paths.truth.ravel().tolist()))
        return calibrated(predictor, rows)

    monkeypatch.setattr(by_paths.BandPredictor, "calibrated", spy)
    before = fit_bands(table)
    assert how in before.notes[0]
    after = fit_bands(table.assign(y=table.y + 100 * table.y.isin(values)))
    shapes = [pd.json_normalize(_plain(each.calibration.predictor.shape)) for each in (before, after)]
    assert shapes[0].equals(shapes[1])
    assert after.calibration.facts.threshold > 20 * before.calibration.facts.threshold


def _plain(value):
    if hasattr(value, "__dict__"):
        return {name: _plain(each) for name, each in vars(value).items()}
    return str(np.asarray(value).tolist())
