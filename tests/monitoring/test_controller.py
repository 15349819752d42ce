"""The controller, on errors whose law is known: the lengths of Gaussian vectors, times a scale."""

from dataclasses import asdict

import numpy as np
import pytest
from scipy.stats import chi

from otcp_dist.monitoring.controller import P_VALUE_EDGES, Controller, coverage_at, p_value_bins


def follow(scales, outputs=2, delay=0, rows=500, ceiling=1.0, target=0.9):
    """Serve one version at the controller's level. Return the levels and the true coverages."""
    law, rng = chi(outputs), np.random.default_rng(0)
    curve = np.log(law.isf(np.minimum(P_VALUE_EDGES, 0.99))).tolist()
    controller, late, levels = Controller(target), [], []
    for scale in scales:
        levels.append(controller.level(curve, ceiling))
        p_values = law.sf(scale * law.rvs(rows, random_state=rng))
        late.append((np.bincount(p_value_bins(p_values), minlength=len(P_VALUE_EDGES)), levels[-1]))
        if len(late) > delay:
            bins, served = late.pop(0)
            controller.observe(bins, curve, ceiling, served)
            controller = Controller(**asdict(controller))
    return np.array(levels), law.cdf(law.ppf(levels) / scales)


@pytest.mark.parametrize(("outputs", "scale"), [(1, 1.3), (2, 1.3), (2, 0.85), (48, 1.05)])
@pytest.mark.parametrize("delay", [0, 3, 20])
def test_coverage_comes_back_to_the_target_and_does_not_oscillate(outputs, scale, delay):
    _, coverage = follow(np.full(120, scale), outputs, delay)
    assert coverage[60:].mean() == pytest.approx(0.9, abs=0.006)
    assert coverage[60:].std() < 0.015


def test_another_target_is_held_too():
    _, coverage = follow(np.full(100, 1.1), rows=5000, target=0.99)
    assert coverage[30:].mean() == pytest.approx(0.99, abs=0.001)


def test_the_level_is_the_one_that_the_tracked_threshold_has():
    law = chi(2)
    curve = np.log(law.isf(np.minimum(P_VALUE_EDGES, 0.99))).tolist()
    assert Controller(0.9).level(curve, 1.0) == 0.9
    level = Controller(0.9, steps=np.log(1.2)).level(curve, 1.0)
    assert law.ppf(level) == pytest.approx(1.2 * law.ppf(0.9), rel=0.002)


@pytest.mark.parametrize(("ceiling", "limit"), [(1.0, 0.995), (0.98, 0.98)])
def test_it_stops_at_its_limit_and_comes_back_however_long_it_was_there(ceiling, limit):
    levels, _ = follow(np.repeat([100.0, 1.0], [200, 60]), ceiling=ceiling)
    assert set(levels[3:200]) == {limit}
    assert levels[235:] == pytest.approx(0.9, abs=0.03)


def test_what_late_true_values_cost_is_made_good():
    scales = np.exp(0.15 * np.sin(np.arange(900) / 3))
    _, coverage = follow(scales, delay=5)
    assert coverage[300:].mean() == pytest.approx(0.9, abs=0.005)


def test_a_window_of_one_row_hardly_moves_the_level():
    levels, _ = follow(np.array([100.0, 1.0]), rows=1)
    assert 0.9 < levels[1] < 0.95


@pytest.mark.parametrize("level", [0.75, 0.9, 0.995])
def test_binned_p_values_give_the_coverage_at_any_level(rng, level):
    p_values = rng.random(100_000) ** 1.5
    bins = np.bincount(p_value_bins(p_values), minlength=len(P_VALUE_EDGES))
    assert coverage_at(level, bins) == pytest.approx(np.mean(p_values > 1 - level), abs=0.002)
