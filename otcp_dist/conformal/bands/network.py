"""A small network that gives each step's error a median, and a reach to either side of it."""

from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.kernels.compiled import kernel

# The outputs, in units of the step's or the total's scale. Reaches are logs: below the centre, then above it.
STEP_CENTRE, STEP_REACHES = 0, slice(1, 3)
TOTAL_CENTRE, TOTAL_REACHES = 3, slice(4, 6)
PATH_REACHES = slice(6, 8)

_MOST_LOG_REACH = 4.0
_BLOCK = 256
"""Steps that go through the layers together. Their hidden units fit in the first-level cache."""


@dataclass(frozen=True, eq=False)
class Network:
    """One hidden layer of rectified units, in float32. The last column of each layer holds its biases."""

    lowest: Floats
    highest: Floats
    """Inputs are held to the range that was trained on. Beyond it, only the step's scale moves the band."""
    hidden: Floats
    output: Floats
    direct: Floats
    """Weights from the inputs straight to the outputs."""

    def __call__(self, inputs: Floats) -> Floats:
        """Turn (inputs, ...) into (outputs, ...)."""
        flat = np.ascontiguousarray(inputs.reshape(len(inputs), -1))
        outputs = _forward(flat, self.lowest, self.highest, self.hidden, self.output, self.direct)
        return outputs.reshape(len(outputs), *inputs.shape[1:])


def as_reaches(logs: Floats) -> Floats:
    """No reach may vanish, or one tie among the threshold paths could make the band enormous."""
    return np.exp(np.clip(logs, -_MOST_LOG_REACH, _MOST_LOG_REACH))


@kernel("f4[:, ::1]", "f4[::1]", "f4[::1]", "f4[:, ::1]", "f4[:, ::1]", "f4[:, ::1]")
def _forward(
    inputs: Array, lowest: Array, highest: Array, hidden: Array, output: Array, direct: Array
) -> Array:
    """Each sum runs in a fixed order, so a step gets the same bits in any batch, which BLAS does not give."""
    width, steps = inputs.shape
    result = np.empty((len(output), steps), np.float32)
    held = np.zeros((width, _BLOCK), np.float32)
    unit = np.empty(_BLOCK, np.float32)
    sums = np.empty((len(output), _BLOCK), np.float32)
    for start in range(0, steps, _BLOCK):
        count = min(_BLOCK, steps - start)
        for j in range(width):
            values, low, high = inputs[j, start : start + count], lowest[j], highest[j]
            for i in range(count):
                held[j, i] = min(max(values[i], low), high)
        for k in range(len(output)):
            sums[k] = output[k, -1]
            for j in range(width):
                weight = direct[k, j]
                if weight:
                    for i in range(_BLOCK):
                        sums[k, i] += weight * held[j, i]
        for u in range(len(hidden)):
            unit[:] = hidden[u, -1]
            for j in range(width):
                weight = hidden[u, j]
                for i in range(_BLOCK):
                    unit[i] += weight * held[j, i]
            for k in range(len(output)):
                weight = output[k, u]
                for i in range(_BLOCK):
                    sums[k, i] += weight * max(unit[i], np.float32(0))
        for k in range(len(output)):
            target = result[k, start : start + count]
            for i in range(count):
                target[i] = sums[k, i]
    return result
