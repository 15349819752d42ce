"""Adam with weight decay (Loshchilov and Hutter, arXiv:1711.05101), for one matrix of weights."""

import numpy as np

from otcp_dist.arrays import Floats

_RATE = 0.01
_DECAY = 0.05


class Weights:
    """`values` are changed in place. Their last column holds biases, which do not decay."""

    def __init__(self, values: Floats, least_gradient: float = 1e-8) -> None:
        self.values = values
        self.average = values.copy()
        """Mostly of the later values. It is steadier than any one of them."""
        self._least_gradient = least_gradient
        self._mean = np.zeros_like(values)
        self._square = np.zeros_like(values)
        self._updates = 0

    def update(self, gradient: Floats) -> None:
        self._updates += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += max(0.01, 1 / self._updates) * (gradient**2 - self._square)
        self.values -= _RATE * self._mean / (np.sqrt(self._square) + self._least_gradient)
        self.values[:, :-1] *= 1 - _RATE * _DECAY
        self.average += 4 / (self._updates + 3) * (self.values - self.average)


class Standardiser:
    """Training sees inputs with mean 0 and deviation 1, and a last one that is always 1."""

    def __init__(self, inputs: Floats) -> None:
        """Take the moments of (inputs, m) examples."""
        self._mean = inputs.mean(axis=1, dtype=float)
        # An input that hardly varies is rounding noise, and is not blown up.
        self._deviation = np.maximum(inputs.std(axis=1, dtype=float), 1e-3)

    def __call__(self, inputs: Floats) -> Floats:
        """Turn (inputs, ...) into (..., inputs + 1)."""
        standard = np.ones((*inputs.shape[1:], len(inputs) + 1), np.float32)
        standard[..., :-1] = (np.moveaxis(inputs, 0, -1) - self._mean) / self._deviation
        return standard

    def undone(self, weights: Floats) -> Floats:
        """Return the weights that do the same on the inputs as they came."""
        slopes = weights[:, :-1] / self._deviation
        return np.column_stack([slopes, weights[:, -1] - slopes @ self._mean]).astype(np.float32)
