import pytest

from otcp_dist.errors import InputError
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.windows import Windows
from otcp_dist.settings.policy import PolicySettings


def plans(alarms=(), **settings):
    policy, map_end, made = Policy(PolicySettings(**settings)), None, {}
    for now in range(65, 200):
        if plan := policy.plan(now, map_end, now in alarms, now - 2):
            made[now], map_end = plan, plan.fit.stop if plan.fit else map_end
            assert map_end <= plan.threshold.start < plan.threshold.stop <= now - policy.settings.label_delay
    return made


@pytest.mark.parametrize("delay", [0, 5])
def test_by_default_the_threshold_is_renewed_each_window_and_the_map_every_thirty(delay):
    made = plans(label_delay=delay)
    assert list(made) == list(range(65, 200))
    assert [now for now, plan in made.items() if plan.fit] == [65, 95, 125, 155, 185]


def test_never_calibrates_once():
    assert list(plans(policy="never", alarms=[100])) == [65]


def test_after_an_alarm_only_drifted_windows_set_the_threshold():
    made = plans(policy="alarm", alarms=[100])
    assert list(made) == [65, 100]
    assert made[100].threshold == range(98, 100)


@pytest.mark.parametrize("window", ["1M", "0", "1.5d", "-3", "1mo", "", "99999999999w"])
def test_unclear_windows_are_refused(window):
    with pytest.raises(InputError, match="--window"):
        PolicySettings.parse({"window": window})


def test_weeks_start_on_monday_even_before_1970():
    weeks = Windows.parse(PolicySettings(window="1W").window)
    assert weeks.label(weeks.index(-1)) == "1969-12-29T00:00:00Z"
