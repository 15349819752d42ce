import numpy as np
import pytest

from otcp_dist.monitoring.alarm import Alarm, Promise

PROMISE = Promise(0.9, 5000)


def first_alarm(counts, rows=500, promise=PROMISE, alarm=None):
    alarm = alarm or Alarm()
    for window, covered in enumerate(counts):
        alarm.observe(rows, int(covered), promise)
        if alarm.ringing:
            return window
    return None


@pytest.mark.parametrize("deviation", [0.001, 0.04, 0.15])
def test_few_calm_years_raise_an_alarm_however_rows_move_together(deviation):
    rng = np.random.default_rng(0)
    weight = 0.09 / deviation**2 - 1
    years = rng.binomial(500, rng.beta(0.9 * weight, 0.1 * weight, (60, 365)))
    assert sum(first_alarm(year) is not None for year in years) <= 3


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_the_error_of_a_small_calibration_set_is_not_drift(rows):
    rng = np.random.default_rng(1)
    streams = [rng.binomial(rows, truth, 10**6 // rows) for truth in rng.beta(226, 25, 40)]
    assert sum(first_alarm(stream, rows, Promise(0.9, 250)) is not None for stream in streams) <= 1


def test_many_groups_share_one_false_alarm_budget():
    rng = np.random.default_rng(2)
    groups = rng.binomial(50, rng.beta(181, 20, (200, 1)), (200, 100))
    assert all(first_alarm(group, 50, Promise(0.9, 200), Alarm(1 / 200)) is None for group in groups)


def test_a_fall_is_caught_within_three_windows_and_dated():
    rng = np.random.default_rng(3)
    delays, errors = [], []
    for _ in range(30):
        alarm = Alarm()
        delays.append(first_alarm(rng.binomial(500, [0.9] * 30 + [0.8] * 20), alarm=alarm) - 29)
        errors.append(alarm.age - delays[-1])
    assert 1 <= np.median(delays) <= 3
    assert np.median(errors) == 0


def test_a_version_that_is_wrong_from_the_start_is_not_taken_for_dispersion():
    assert first_alarm(np.random.default_rng(4).binomial(500, 0.7, 20)) < 5


def test_one_missed_row_in_a_window_of_its_own_is_no_alarm():
    alarm = Alarm()
    assert first_alarm([90] * 10, 100, alarm=alarm) is None
    assert first_alarm([0], 1, alarm=alarm) is None


def test_evidence_stays_finite_and_clears_when_coverage_recovers():
    alarm = Alarm()
    for covered in [900_000] * 20 + [0] * 50:
        alarm.observe(10**6, covered, PROMISE)
    assert 10 <= alarm.evidence < np.inf
    for _ in range(30):
        alarm.observe(10**6, 900_000, PROMISE)
    assert not alarm.ringing


@pytest.mark.parametrize(("coverage", "generous"), [(0.9, False), (0.98, True)])
def test_lasting_over_coverage_is_a_notice_and_no_alarm(coverage, generous):
    alarm = Alarm()
    counts = np.random.default_rng(5).binomial(500, [0.9] * 20 + [coverage] * 20)
    assert first_alarm(counts, alarm=alarm) is None
    assert alarm.generous == generous
