"""What the small networks of frames and of bands are trained with: layers, their gradient, and AdamW."""

import numpy as np

from otcp_dist.arrays import Floats


class Layers:
    """The weights, or their gradient: one flat array for the optimiser, with a view of each layer.

    Hidden units are rectified. Each layer's last column holds its biases.
    """

    def __init__(self, sizes: list[tuple[int, int]]) -> None:
        ends = np.cumsum([rows * columns for rows, columns in sizes])
        self.flat = np.zeros(ends[-1], np.float32)
        self.layers = [
            part.reshape(size) for part, size in zip(np.split(self.flat, ends), sizes, strict=False)
        ]

    def forward(self, inputs: Floats) -> list[Floats]:
        """Return the inputs, each hidden layer with a row of ones below it, and the outputs."""
        activations = [inputs]
        for layer in self.layers[:-1]:
            hidden = np.ones((len(layer) + 1, inputs.shape[1]), np.float32)
            np.maximum(layer @ activations[-1], 0, out=hidden[:-1])
            activations.append(hidden)
        return [*activations, self.layers[-1] @ activations[-1]]

    def backward(self, activations: list[Floats], slope: Floats, gradient: "Layers") -> None:
        """Fill in the gradient, given the loss's slope in the outputs."""
        for depth in reversed(range(len(self.layers))):
            np.matmul(slope, activations[depth].T, out=gradient.layers[depth])
            if depth > 0:
                slope = (self.layers[depth][:, :-1].T @ slope) * (activations[depth][:-1] > 0)


class Training:
    """Layers under Adam with weight decay (Loshchilov and Hutter, arXiv:1711.05101).

    Hidden layers start at random, and the last at zero. `mean` is a running mean of the weights, mostly of
    the later ones, which does about as well as several networks would.
    """

    def __init__(
        self, sizes: list[tuple[int, int]], rng: np.random.Generator, least_slope: float = 1e-6
    ) -> None:
        """Weights whose gradient stays below `least_slope` move little."""
        self.current, self.mean, self._gradient = Layers(sizes), Layers(sizes), Layers(sizes)
        for layer in self.current.layers[:-1]:
            layer[:] = rng.normal(size=layer.shape) / np.sqrt(layer.shape[1])
        self._momentum, self._power = np.zeros_like(self.current.flat), np.zeros_like(self.current.flat)
        self._least_slope = least_slope
        self._steps = 0

    def step(self, activations: list[Floats], slope: Floats, rate: float, decay: float) -> None:
        """Take one step, given `current.forward` of a batch and the loss's slope in its outputs."""
        self._steps += 1
        self.current.backward(activations, slope, self._gradient)
        weights, gradient = self.current.flat, self._gradient.flat
        self._momentum += 0.1 * (gradient - self._momentum)
        self._power += 0.01 * (gradient**2 - self._power)
        weights *= 1 - rate * decay
        weights -= (
            rate * self._momentum / (np.sqrt(self._power / (1 - 0.99**self._steps)) + self._least_slope)
        )
        self.mean.flat += max(0.01, 4 / (self._steps + 3)) * (weights - self.mean.flat)
