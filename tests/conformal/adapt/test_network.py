"""The gradient that is written out, and the kernel, each against a plain twin."""

import numpy as np
import pytest

from otcp_dist.conformal.adapt.affine import Affine
from otcp_dist.conformal.adapt.dependence import depends
from otcp_dist.conformal.adapt.network import Likelihood, Parts, Size
from otcp_dist.conformal.learning import Layers


def test_the_gradient_is_the_slope_of_the_loss(rng):
    residuals = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3))
    likelihood = Likelihood(residuals, Parts())
    sizes = [(8, 4), (8, 9), (likelihood.heads, 9)]
    layers, gradient = Layers(sizes), Layers(sizes)
    layers.flat[:] = rng.normal(size=len(layers.flat)) / 4
    inputs, start = rng.normal(size=(4, 50)), layers.flat.copy()
    activations = layers.forward(inputs)
    layers.backward(activations, likelihood.gradient(activations[-1], residuals.T) / 50, gradient)

    def loss(weights):
        layers.flat[:] = weights
        return likelihood.loss(layers.forward(inputs)[-1], residuals.T)

    slopes = [(loss(start + step) - loss(start - step)) / 2e-4 for step in 1e-4 * np.eye(len(start))]
    np.testing.assert_allclose(gradient.flat, slopes, atol=2e-3, rtol=0.02)


@pytest.mark.parametrize("outputs", [3, 18])
def test_the_kernel_is_the_affine_map_that_the_weights_describe(rng, outputs):
    inputs = rng.lognormal(size=(500, 2))
    errors = rng.normal(size=(500, outputs)).cumsum(axis=1) * inputs[:, :1] + np.sin(inputs[:, 1:])
    inputs[::30, 1] = np.nan
    fitted = Affine.of_trend(inputs, errors, Parts()).with_network(inputs, errors, Parts(), Size(2, 8), 0)
    trend, network, encoded = fitted.trend, fitted.network, fitted.encoding(inputs).astype(float)

    def layer(weights, values):
        return weights[:, :-1] @ values + weights[:, -1:]

    members = zip(np.split(network.first, 2), np.split(network.second, 2), strict=True)
    hidden = [np.maximum(layer(second, np.maximum(layer(first, encoded), 0)), 0) for first, second in members]
    centre, outer, inner, entries = np.split(
        layer(network.last, np.vstack(hidden)).T, outputs * np.arange(1, 4), 1
    )
    scale = trend.unit * trend.laws(inputs) * 2 ** (outer + encoded[:2].T @ trend.log_slopes.T)
    shift = trend.origin + trend.unit * (encoded[:2].T @ trend.slopes.T) + scale * centre
    triangles = np.tile(np.eye(outputs), (500, 1, 1))
    if entries.size:
        triangles[:, *np.tril_indices(outputs, -1)] = entries
    maps = network.root @ (triangles / 2 ** inner[:, :, None]) @ network.inverse_root / scale[:, None]

    frame = fitted.frame(inputs)
    np.testing.assert_allclose(
        frame.to_shape(errors), np.einsum("nij,nj->ni", maps, errors - shift), atol=1e-3
    )
    np.testing.assert_allclose(frame.log_volumes, -np.linalg.slogdet(maps)[1], atol=1e-4)
    np.testing.assert_allclose(
        frame.scale, np.linalg.norm(np.linalg.inv(maps) @ network.root, axis=2), rtol=1e-4
    )
    np.testing.assert_allclose(frame.from_shape(frame.to_shape(errors)), errors, atol=1e-3)


def test_the_test_of_dependence_finds_each_kind_and_seldom_noise(rng):
    inputs, noise = rng.normal(size=(1500, 3)), rng.normal(size=(1500, 2))
    turned = np.column_stack([noise[:, 0], noise[:, 1] + np.sign(inputs[:, 2]) * noise[:, 0]])
    for errors in (
        noise + inputs[:, :1] ** 2 / 3,
        noise * np.exp(inputs[:, :1] * inputs[:, 1:2] / 3),
        turned,
    ):
        assert depends(inputs, errors)
    assert sum(depends(rng.lognormal(size=(300, 3)), rng.standard_t(2, (300, 2))) for _ in range(100)) <= 2
