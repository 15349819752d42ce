"""The network of an affine frame, and its training, with the gradient written out.

It learns what the trend leaves. For a residual `r`, the model is that

    u = exp(-b) * (I + T) @ (inverse(root) @ (r * exp(-a)) - m)

follows a Student-t law, where the centre `m`, the log scales `a` and `b`, and the strictly lower triangle `T`
are the network's outputs. `a` acts on the outputs themselves, `b` and `T` on their whitened combinations.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.geometry.whitening import by_covariance
from otcp_dist.conformal.learning import Training

_DEGREES_OF_FREEDOM = 20
"""Enough to weigh the rows near a region's edge in full, and few enough that wild rows weigh little."""
_MAX_TRIANGLE = 16
"""With more outputs, `T` has too many entries to learn or to score quickly, and is left at zero."""
_TRIANGLE_PACE = 0.12
"""`T` learns more slowly than the rest, since it has more entries to overfit with."""
_BATCH = 256
_RATE = 6e-3
_DECAY_ROWS = 450
"""Weight decay is this, times one more than the outputs, over the number of rows: the scarcer, the more."""
_MAX_STEPS = 2400
_CHECK_STEPS = 50
_PATIENCE = 8
"""Training stops after this many checks with no gain on the held-out rows."""


@dataclass(frozen=True)
class Parts:
    """What a frame may do, besides setting a scale for each output."""

    centre: bool = True
    correlation: bool = True
    joint: bool = True
    """Whether the likelihood knows that outputs are correlated. A box's should not."""
    signed: bool = True
    """False for scores that start at zero, which have no centre at all."""


@dataclass(frozen=True)
class Network:
    """The mean of one or more members, each with two hidden layers of rectified units.

    Each layer is float32, with its bias as the last column. The members' hidden layers are stacked.
    """

    first: Floats
    second: Floats
    last: Floats
    """Gives `root @ m` and `a`; with correlations `b`, and then `T` by rows. Logs are to base 2."""
    root: Floats
    """(d, d) float32: the Cholesky factor of the residuals' covariance."""
    inverse_root: Floats

    @classmethod
    def empty(cls, inputs: int, outputs: int) -> Self:
        """Return the network that changes nothing."""
        shapes = (0, inputs + 1), (0, 1), (2 * outputs, 1), (0, 0), (0, 0)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    @property
    def units(self) -> int:
        return len(self.first)


@dataclass(frozen=True)
class Size:
    members: int
    units: int
    """In each hidden layer of a member. A multiple of 4, for the kernel."""


def train(inputs: Floats, residuals: Floats, parts: Parts, size: Size, seed: int) -> Network:
    """Train on (f, n) encoded inputs and (n, d) residuals. Each member holds out other rows."""
    rng = np.random.default_rng(seed)
    # Errors that are often exactly equal would have an unbounded likelihood.
    residuals = np.clip(residuals + rng.normal(0, 1e-3, residuals.shape), -1e4, 1e4).astype(np.float32)
    likelihood = Likelihood(residuals, parts)
    table = np.column_stack([inputs.T, np.ones(len(residuals), np.float32)])
    members = []
    for member in range(size.members):
        order = np.roll(np.arange(len(table)), member * (len(table) // 8))
        members.append(_train_member(table[order], residuals[order], likelihood, size.units, rng))
    firsts, seconds, lasts = zip(*members, strict=True)
    weights, bias = np.hstack([last[:, :-1] for last in lasts]), sum(last[:, -1] for last in lasts)
    last = likelihood.for_scoring(np.column_stack([weights, bias]) / size.members)
    return Network(np.vstack(firsts), np.vstack(seconds), last, likelihood.root, likelihood.inverse_root)


def _train_member(
    table: Floats, residuals: Floats, likelihood: "Likelihood", units: int, rng: np.random.Generator
) -> list[Floats]:
    """Run AdamW until the last eighth of the rows gains no more. Return a running mean of the weights."""
    sizes = [(units, table.shape[1]), (units, units + 1), (likelihood.heads, units + 1)]
    training = Training(sizes, rng)
    mean = training.mean
    rows = len(table) - len(table) // 8
    steps = int(np.clip(rows // 2, 8 * _CHECK_STEPS, _MAX_STEPS))
    decay = min(_DECAY_ROWS * (likelihood.outputs + 1) / rows, 4)
    best_loss, best_step, best = np.inf, 0, mean.flat.copy()
    for step in range(1, steps + 1):
        batch = rng.integers(rows, size=_BATCH)
        activations = training.current.forward(table[batch].T)
        # The rate warms up, holds, and falls through the second half.
        rate = _RATE * min(step / 30, 1, 2.05 - 2 * step / steps)
        training.step(activations, likelihood.gradient(activations[-1], residuals[batch].T), rate, decay)
        if step % _CHECK_STEPS == 0:
            loss = likelihood.loss(mean.forward(table[rows:].T)[-1], residuals[rows:].T)
            if loss < best_loss:
                best_loss, best_step, best = loss, step, mean.flat.copy()
            if step >= best_step + _PATIENCE * _CHECK_STEPS:
                break
    mean.flat[:] = best
    return mean.layers


class Likelihood:
    """The Student-t loss of (d, n) residuals, as a function of the network's outputs for them.

    Those are, by rows: `m`, each output's own part of `a`, `b`, the entries of `T`, and a part of `a` that
    all outputs share.
    """

    def __init__(self, residuals: Floats, parts: Parts) -> None:
        self.parts = parts
        self.outputs = outputs = residuals.shape[1]
        centre: Floats = np.zeros(outputs)
        root: Floats = np.eye(outputs)
        if parts.signed:
            whitening = by_covariance(residuals.astype(np.float64))
            axes = whitening.invert(np.eye(outputs)) - whitening.centre
            # The ridge keeps float32 enough for outputs that are combinations of each other.
            covariance = axes.T @ axes + np.diag(1e-6 * whitening.scale**2)
            centre = whitening.centre
            root = np.linalg.cholesky(covariance) if parts.joint else np.diag(whitening.scale)
        inverse_root = np.linalg.inv(root)
        self.root, self.inverse_root = root.astype(np.float32), inverse_root.astype(np.float32)
        self.start = (inverse_root @ centre).astype(np.float32)[:, None]
        # Where others nearly fix an output, a small change of its scale alone moves `u` far.
        stiffness = np.linalg.norm(inverse_root, axis=0) * np.linalg.norm(root, axis=1)
        self.pace = (1 / stiffness).astype(np.float32)[:, None]
        has_triangle = parts.correlation and outputs <= _MAX_TRIANGLE
        self.row, self.column = np.tril_indices(outputs if has_triangle else 0, -1)
        each = np.arange(outputs)[:, None]
        self.sum_by_row = (_TRIANGLE_PACE * (each == self.row)).astype(np.float32)
        self.sum_by_column = (_TRIANGLE_PACE * (each == self.column)).astype(np.float32)
        self.heads = 3 * outputs + len(self.row) + 1

    def loss(self, heads: Floats, residuals: Floats) -> float:
        *_, standard, log_scales = self._standardise(heads, residuals)
        tail = np.log1p((standard**2).sum(axis=0) / _DEGREES_OF_FREEDOM)
        return float((log_scales.sum(axis=0) + (_DEGREES_OF_FREEDOM + self.outputs) / 2 * tail).mean())

    def gradient(self, heads: Floats, residuals: Floats) -> Floats:
        """Return each row's slope in its heads. Parts that may not change get none, and so stay at zero."""
        d = self.outputs
        scaled, paired, precisions, standard, _ = self._standardise(heads, residuals)
        weights = (_DEGREES_OF_FREEDOM + d) / (_DEGREES_OF_FREEDOM + (standard**2).sum(axis=0))
        by_standard = standard * weights
        by_mixed = by_standard * precisions
        by_entry = by_mixed[self.row]
        by_white = by_mixed + self.sum_by_column @ (by_entry * heads[3 * d : -1])
        by_log_scale = 1 - scaled * (self.inverse_root.T @ by_white)
        slope = np.zeros_like(heads)
        slope[d : 2 * d] = by_log_scale * self.pace
        slope[-1] = by_log_scale.sum(axis=0)
        if self.parts.centre:
            slope[:d] = -by_white
        if self.parts.correlation:
            slope[2 * d : 3 * d] = 1 - by_standard * standard
            slope[3 * d : -1] = by_entry * paired * _TRIANGLE_PACE
        return slope

    def for_scoring(self, last: Floats) -> Floats:
        """Return the last layer as `Network.last` has it."""
        d = self.outputs
        centre = last[:d].copy()
        centre[:, -1:] += self.start
        rows = [self.root @ centre, (last[d : 2 * d] * self.pace + last[-1]) / np.log(2)]
        if self.parts.correlation:
            rows += [last[2 * d : 3 * d] / np.log(2), last[3 * d : -1] * _TRIANGLE_PACE]
        return np.concatenate(rows).astype(np.float32)

    def _standardise(self, heads: Floats, residuals: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        d = self.outputs
        # The limits only keep a step that went wrong from overflowing.
        outer = np.clip(heads[d : 2 * d] * self.pace + heads[-1], -10, 10)
        inner = np.clip(heads[2 * d : 3 * d], -10, 10)
        scaled = residuals * np.exp(-outer)
        white = self.inverse_root @ scaled - (heads[:d] + self.start)
        paired, precisions = white[self.column], np.exp(-inner)
        standard = (white + self.sum_by_row @ (heads[3 * d : -1] * paired)) * precisions
        return scaled, paired, precisions, standard, outer + inner
