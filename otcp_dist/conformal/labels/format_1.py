"""The orderings of versions in store format 1. They round `1 - p` to float32, and nothing fits them now."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.conformal.labels.orderings import LabelOrdering
from otcp_dist.conformal.labels.probabilities import Probabilities
from otcp_dist.kernels.compiled import kernel
from otcp_dist.transport.label_kernel import label_radii

_ROUNDING = 1e-6


@dataclass(frozen=True)
class LinearLac(LabelOrdering):
    """The value is `1 - p`."""

    method: ClassVar[str] = "lac"

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        return np.maximum(1 - probabilities.linear[rows, labels], 0).astype(np.float32)

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        return probabilities.linear >= 1 - _ROUNDING - thresholds.astype(np.float64)


@dataclass(frozen=True)
class LinearAps(LabelOrdering):
    """The value is the probability of all likelier labels, and half that of the label and its ties."""

    method: ClassVar[str] = "aps"

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        return _mass_ahead(probabilities.linear, rows, labels.astype(np.int64))

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        # Labels no likelier than this one hold at most K times its probability.
        linear = probabilities.linear
        found: Bools = linear.sum(axis=1, keepdims=True) - linear * linear.shape[1] <= thresholds + _ROUNDING
        return found


@dataclass(frozen=True)
class LinearTransported(LabelOrdering):
    """By the rank of `|one_hot - p|` on the simplex grid, within an envelope on its L1 norm, `2 - 2p`."""

    method: ClassVar[str] = "otcp"
    ranks: RankMap
    envelope: Envelope

    def values(self, probabilities: Probabilities, rows: Ints, labels: Ints) -> Floats:
        radii = label_radii(self.ranks.transport, probabilities.linear, rows, labels)
        distances = np.maximum(2 - 2 * probabilities.linear[rows, labels], 0).astype(np.float32)
        return self.envelope.combine(radii, distances)

    def candidates(self, probabilities: Probabilities, thresholds: Floats) -> Bools:
        return probabilities.linear >= 1 - _ROUNDING - thresholds.astype(np.float64) / 2


@kernel("f8[:, :]", "i8[:]", "i8[:]")
def _mass_ahead(probabilities: Array, rows: Array, labels: Array) -> Array:
    values = np.empty(len(rows), np.float32)
    for pair in range(len(rows)):
        own, total = probabilities[rows[pair], labels[pair]], 0.0
        for other in probabilities[rows[pair]]:
            total += other * ((other > own) + 0.5 * (other == own))
        values[pair] = total
    return values
