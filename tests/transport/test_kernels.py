"""Each kernel against a plain NumPy twin."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.transport import kernels
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.label_kernel import label_radii
from otcp_dist.transport.maps import TransportMap

SHAPES = [(1, 5, 1), (2, 256, 1000), (3, 63, 65), (8, 130, 200), (17, 1025, 129), (64, 256, 64)]


def problem(rng, d, m, n):
    return rng.normal(size=(d, n)).astype("f4"), reference_grid(m, d), rng.random(m).astype("f4")


@pytest.mark.parametrize(("d", "m", "n"), SHAPES)
def test_the_hard_map_takes_the_best_cell(rng, d, m, n):
    points, grid, potential = problem(rng, d, m, n)
    gains = points.T.astype(float) @ grid.T - potential
    cells = kernels.hard_cells(points, grid, potential[None])
    np.testing.assert_allclose(gains[np.arange(n), cells], gains.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("temperature", [0.02, 0.3, 10])
@pytest.mark.parametrize(("d", "m", "n"), SHAPES)
def test_the_smooth_map_is_a_softmax(rng, d, m, n, temperature):
    points, grid, potential = problem(rng, d, m, n)
    expected = softmax((points.T.astype(float) @ grid.T - potential) / temperature, axis=1) @ grid
    np.testing.assert_allclose(TransportMap(grid, potential, temperature)(points).T, expected, atol=3e-5)


@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_row_gets_the_same_bits_in_any_batch_and_under_its_own_potential(rng, temperature):
    points, grid, _ = problem(rng, 5, 50, 70)
    potentials = rng.random((70, 50))
    alone = [TransportMap(grid, potentials[i], temperature)(points[:, [i]].copy()) for i in range(70)]
    np.testing.assert_array_equal(TransportMap(grid, potentials, temperature)(points), np.hstack(alone))
    np.testing.assert_array_equal(TransportMap(grid, potentials[69], temperature)(points)[:, 69:], alone[69])


@pytest.mark.parametrize("order", ["C", "F"])
def test_whitening_and_norms(rng, order):
    scores = np.asarray(1e6 + rng.normal(size=(100, 3)), order=order)
    centre, scale, mixing = np.full(3, 1e6), rng.random(3) + 1, rng.normal(size=(3, 3)).astype("f4")
    points = kernels.whiten(scores, centre, scale, mixing)
    np.testing.assert_allclose(points.T, (scores - centre) / scale @ mixing.T, atol=1e-5)
    np.testing.assert_allclose(kernels.norms(points, False), np.linalg.norm(points, axis=0), rtol=1e-6)
    np.testing.assert_allclose(kernels.norms(points, True), abs(points).sum(axis=0), rtol=1e-6)


@pytest.mark.parametrize("temperature", [0, 0.05])
@pytest.mark.parametrize("classes", [2, 26])
def test_label_radii_match_one_score_vector_for_each_label(rng, classes, temperature):
    probabilities = rng.dirichlet(np.ones(classes) / 2, 40)
    grid, potential = reference_grid(100, classes, simplex=True), rng.random(100) / 10
    rows, labels = np.nonzero(np.ones((40, classes)))
    gains = abs(np.eye(classes)[labels] - probabilities[rows]) @ grid.T - potential
    expected = softmax(gains / (temperature or 1e-12), axis=1) @ grid.sum(axis=1)
    found = label_radii(TransportMap(grid, potential, temperature), probabilities, rows, labels)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_mixture_density(rng):
    roots = np.tril(rng.normal(size=(3, 4, 4)) / 3, -1) + np.eye(4) * 2
    means, points = rng.normal(size=(3, 4)), rng.normal(size=(4, 90)).astype("f4")
    parts = [
        multivariate_normal(m, np.linalg.inv(r.T @ r)).pdf(points.T)
        for m, r in zip(means, roots, strict=True)
    ]
    found = Mixture.of(np.log([1, 2, 5]), means, roots).log_density(points)
    np.testing.assert_allclose(found, np.log(np.array([1, 2, 5]) / 8 @ parts), rtol=1e-4)


def test_a_curve_interpolates(rng):
    curve, radii = Curve(0.2, 0.9, rng.random(33).cumsum()), rng.random(500).astype("f4")
    np.testing.assert_allclose(curve(radii), np.interp(radii, curve.knots, curve.heights), rtol=1e-6)


def test_the_gauge_is_the_level_of_the_smallest_box(rng):
    levels, sides = np.array([1.0, 2.0, 5.0, 100.0]), rng.random((2, 4, 3)).cumsum(axis=1)
    sides[:, -1] += 50
    scores = rng.normal(size=(300, 3))
    each = [
        np.interp(sign * scores[:, k], sides[(sign + 1) // 2, :, k], levels, left=0)
        for sign in (-1, 1)
        for k in range(3)
    ]
    found = NestedBoxes(np.zeros(3), np.ones(3), levels, sides).gauge(scores)
    np.testing.assert_allclose(found, np.max(each, axis=0), rtol=1e-5)
