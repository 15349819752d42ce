"""Which windows are broken, and which are only unusual."""

import numpy as np
import pytest

from otcp_dist.monitoring.broken import Signs, broken_windows, stray_windows


def days(rng, count=80, rows=100):
    """Return (day, row, output) true values and predictions."""
    predictions = rng.normal(50, 5, (count, rows, 2))
    return predictions + rng.normal(size=predictions.shape), predictions


def broken(truths, predictions):
    signs = {
        day: Signs.of(truth - guess, guess + (truth - guess))
        for day, (truth, guess) in enumerate(zip(truths, predictions, strict=True))
    }
    return broken_windows(signs, ["a", "b"], stuck_for=14, exact_for=60)


@pytest.mark.parametrize("value", [0, -999, 51.3])
def test_an_output_or_a_prediction_that_is_stuck(rng, value):
    truths, predictions = days(rng)
    truths[70, :, 1] = predictions[72, :, 0] = value
    assert broken(truths, predictions) == {
        70: f"The output b is stuck at {value}.",
        72: f"The prediction of a is stuck at {value}.",
    }


def test_half_a_day_of_zeros(rng):
    truths, predictions = days(rng)
    truths[70, :50, 0] = 0
    assert list(broken(truths, predictions)) == [70]


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_true_values_copied_from_the_predictions(rng, precision):
    truths, predictions = days(rng)
    truths[60:] = predictions[60:].astype(precision)
    assert broken(truths, predictions) == dict.fromkeys(
        range(60, 80), "The true values of a equal the predictions."
    )


def test_an_output_that_stays_stuck_becomes_the_norm(rng):
    truths, predictions = days(rng, 200)
    truths[60:, :, 0] = 0
    assert list(broken(truths, predictions)) == list(range(60, 74))


def test_one_row_a_day_shows_a_sign_after_a_few_days(rng):
    truths, predictions = days(rng, rows=1)
    truths[60:68, :, 0] = 0
    assert list(broken(truths, predictions)) == list(range(63, 68))


def test_a_day_that_is_merely_bad_is_real(rng):
    truths, predictions = days(rng)
    truths[70] += rng.normal(200, 100, truths[70].shape)
    assert not broken(truths, predictions)


@pytest.mark.parametrize("rows", [1, 8, 100])
@pytest.mark.parametrize("mean", [0.05, 1, 5])
def test_counts_with_many_zeros_and_exact_predictions_are_real(rng, rows, mean):
    truths = rng.poisson(mean, (300, rows, 2)).astype(float)
    assert not broken(truths, np.full_like(truths, round(mean)))


def test_a_shop_that_closes_on_sundays_is_believed_after_a_month(rng):
    truths, predictions = days(rng, 200)
    truths[6::7] = 0
    assert list(broken(truths, predictions)) == [6, 13, 20, 27]


def test_no_window_depends_on_later_ones(rng):
    truths, predictions = days(rng, rows=3)
    truths[rng.random(80) < 0.1] = 0
    whole = broken(truths, predictions)
    assert whole
    for end in range(1, 80, 7):
        assert broken(truths[:end], predictions[:end]) == {
            day: why for day, why in whole.items() if day < end
        }


@pytest.mark.parametrize(
    ("extra", "stray"),
    [
        ({27_000: 1}, {27_000}),
        ({-20_000: 1, 70: 2}, {-20_000, 70}),
        ({400: 100}, {400}),
        ({400: 1, 900: 1, 901: 1}, {400, 900, 901}),
        ({400: 100, 401: 100}, set()),
        ({70: 100}, set()),
        ({61: 1}, set()),
    ],
)
def test_stray_times_and_a_stream_that_resumes(extra, stray):
    assert stray_windows(dict.fromkeys(range(60), 100) | extra) == stray


def test_a_sparse_stream_has_no_stray_times():
    assert not stray_windows(dict.fromkeys(range(0, 3650, 365), 1000))
    assert stray_windows(dict.fromkeys([*range(60), 27_000], 1)) == {27_000}
