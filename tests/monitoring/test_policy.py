import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.reach import Reach
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.policy import PolicySettings


def plan(days, rows=500, confidence=0.9, anew=False, drift_since=None, **flags):
    policy = Policy(PolicySettings(**flags))
    return policy.plan(dict.fromkeys(range(days), rows), confidence, anew, drift_since)


def test_by_default_a_week_sets_the_threshold_and_the_map_is_refitted_every_thirty_days():
    policy = Policy(PolicySettings())
    assert plan(100).windows == range(93, 100)
    assert policy.fit_windows(dict.fromkeys(range(100), 500), 93) == range(40, 93)
    assert [policy.map_is_due(50, start) for start in (79, 80)] == [False, True]


@pytest.mark.parametrize(("rows", "recent", "windows"), [(30, None, 9), (5, None, 14), (5, 7, 7)])
def test_a_week_of_few_rows_is_lengthened_to_at_most_two_unless_it_was_asked_for(rows, recent, windows):
    assert len(plan(400, rows, recent=recent).windows) == windows


def test_never_calibrates_once_on_half_of_the_windows():
    assert plan(100, policy="never", anew=True).windows == range(70, 100)
    assert plan(100, policy="never", drift_since=98) is None


def test_after_an_alarm_only_drifted_windows_set_the_threshold():
    assert plan(100, policy="alarm") is None
    assert plan(100, policy="alarm", drift_since=98).windows == range(98, 100)
    assert plan(100, policy="alarm", drift_since=100) is None


@pytest.mark.parametrize(("days", "confidence", "reach"), [(400, 0.9, 45), (60, 0.9, 30), (120, 0.99, 99)])
def test_a_daily_series_reaches_back_as_far_as_it_needs_and_can(days, confidence, reach):
    assert plan(days, 1, confidence).earliest == days - reach


@given(
    counts=st.dictionaries(st.integers(0, 90), st.integers(1, 50), min_size=1),
    seed=st.integers(0, 99),
)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_every_group_with_its_own_threshold_has_the_rows_for_it_and_none_is_fitted_on(counts, seed):
    policy, windows = Policy(PolicySettings()), np.repeat(*np.array(sorted(counts.items())).T)
    groups = Keys.of(np.random.default_rng(seed).geometric(0.5, len(windows)))
    planned = policy.plan(counts, 0.9, anew=True)
    reach = Reach.of(windows, groups, planned, needed=9)
    chosen = groups.take(reach.chosen).counts()
    assert all(chosen[name] >= 9 for name in reach.own)
    assert reach.chosen[windows >= planned.windows.start].all()
    assert policy.fit_windows(counts, reach.start).stop <= windows[reach.chosen].min()


@pytest.mark.parametrize("window", ["1M", "0", "1.5d", "-3", "1mo", "", "99999999999w"])
def test_unclear_windows_are_refused(window):
    with pytest.raises(InputError, match="--window"):
        PolicySettings.parse({"window": window})


def test_weeks_start_on_monday_even_before_1970():
    weeks = Windows.parse(PolicySettings(window="1W").window)
    assert weeks.label(weeks.index(-1)) == "1969-12-29T00:00:00Z"
