"""Train the network by quantile regression (Koenker and Bassett, 1978), and keep it only if it helps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from otcp_dist.arrays import Bools, Floats
from otcp_dist.conformal.bands.network import STEP_REACHES, Network, as_reaches
from otcp_dist.conformal.bands.step_scale import clearly_lower
from otcp_dist.conformal.learning import Training

RATE, DECAY = 0.01, 0.05

_FEWEST_PATHS = 20
_UNITS = 16
_TRAINED = 6
"""The outputs that are trained here: a centre and two reaches, for the step and for the total."""
_BATCH = 512
_UPDATES_IN_A_ROUND = 50
_ROUNDS = 16
_PATIENCE = 4
"""Training stops after this many rounds that bring nothing."""
_CHECKED_STEPS = 2**14


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: Floats
    """(inputs, n, H)."""
    targets: Floats
    """(2, n, H) errors of the steps and of the totals, each over its scale. NaN is a gap."""
    tails: Floats
    """For the steps and for the totals, the share that should lie beyond the reach on each side."""

    def of_paths(self, paths: Bools) -> "Examples":
        return Examples(self.inputs[:, paths], self.targets[:, paths], self.tails)

    @property
    def levels(self) -> Floats:
        """(2, 3, 1): the levels of the median, the lower quantile and the upper one."""
        return np.array([[[0.5], [tail], [1 - tail]] for tail in self.tails], np.float32)


def train(examples: Examples, periods: Sequence[Bools], least_gain: float, seed: int) -> Network | None:
    """Hold each period's paths out in turn, to find how long to train.

    Return None unless they are then clearly better served than by even reaches around the forecast, and by
    at least this share of their loss.
    """
    rng = np.random.default_rng(seed)
    checks = [
        _Check(examples, held, rng) for held in periods if min(held.sum(), (~held).sum()) >= _FEWEST_PATHS
    ]
    if not checks:
        return None
    plain = best = np.concatenate([check.even_losses for check in checks])
    best_round = 0
    for round_ in range(1, _ROUNDS + 1):
        losses = np.concatenate([check.losses_after_a_round() for check in checks])
        if losses.sum() < best.sum():
            best, best_round = losses, round_
        if round_ - best_round >= _PATIENCE:
            break
    paths = np.concatenate([check.paths for check in checks])
    if best.sum() > (1 - least_gain) * plain.sum() or not clearly_lower(best, plain, paths):
        return None
    return next(islice(_rounds(examples, rng), best_round - 1, None))


class _Check:
    """A network in training, and a sample of the steps that it does not see."""

    def __init__(self, examples: Examples, held: Bools, rng: np.random.Generator) -> None:
        paths, steps = np.nonzero(held[:, None] & ~np.isnan(examples.targets[0]))
        chosen = rng.permutation(len(paths))[:_CHECKED_STEPS]
        self.paths, steps = paths[chosen], steps[chosen]
        self._inputs, self._targets = (
            examples.inputs[:, self.paths, steps],
            examples.targets[:, self.paths, steps],
        )
        self._levels = examples.levels
        trained = examples.of_paths(~held)
        self._networks = _rounds(trained, rng)
        self.even_losses = _losses(_even_reaches(trained), self._targets, self._levels)

    def losses_after_a_round(self) -> Floats:
        return _losses(next(self._networks)(self._inputs), self._targets, self._levels)


def _even_reaches(examples: Examples) -> Floats:
    """Return the outputs of a network that has learned only how wide a band around zero must be."""
    outputs = np.zeros((2, 3, 1), np.float32)
    for kind, (targets, tail) in enumerate(zip(examples.targets, examples.tails, strict=True)):
        sizes = abs(targets[~np.isnan(targets)])
        outputs[kind, 1:] = np.log(max(np.quantile(sizes, 1 - 2 * tail), 0.1)) if len(sizes) else 0
    return outputs.reshape(_TRAINED, 1)


def _quantiles(outputs: Floats) -> tuple[Floats, Floats]:
    """Return the (2, 3, m) median and lower and upper quantiles, and the (2, 2, m) signed reaches."""
    outputs = outputs[:_TRAINED].reshape(2, 3, -1)
    reaches = as_reaches(outputs[:, 1:])
    reaches[:, 0] *= -1
    return np.concatenate([outputs[:, :1], outputs[:, :1] + reaches], axis=1), reaches


def _losses(outputs: Floats, targets: Floats, levels: Floats) -> Floats:
    """Return each step's pinball loss at the outer quantiles, which are what the bands are made of."""
    excess = targets[:, None] - _quantiles(outputs)[0]
    losses: Floats = np.nansum((excess * (levels - (excess < 0)))[:, 1:], axis=(0, 1))
    return losses


def _gradient(outputs: Floats, targets: Floats, levels: Floats) -> Floats:
    """Return the pinball loss's gradient in the outputs, with each step in units of its own reaches."""
    quantiles, reaches = _quantiles(outputs)
    slopes = ((targets[:, None] < quantiles) - levels) * ~np.isnan(targets[:, None])
    # Outer quantiles are seldom crossed. This gives them as much say as the median.
    slopes /= np.sqrt(levels * (1 - levels))
    slopes /= abs(reaches).mean(axis=1, keepdims=True)
    by_output = np.concatenate([slopes.sum(axis=1, keepdims=True), slopes[:, 1:] * reaches], axis=1)
    gradient: Floats = by_output.reshape(_TRAINED, -1) / np.float32(targets.shape[1])
    return gradient


def _rounds(examples: Examples, rng: np.random.Generator) -> Iterator[Network]:
    """Train for ever, and yield the network after each round."""
    known = ~np.isnan(examples.targets[0])
    inputs, targets, levels = examples.inputs[:, known], examples.targets[:, known], examples.levels
    lowest, highest = np.quantile(inputs, [0.001, 0.999], axis=1).astype(np.float32)
    inputs = np.clip(inputs.T, lowest, highest).T
    standardiser = Standardiser(inputs)
    inputs = standardiser(inputs)

    training = Training([(_UNITS, inputs.shape[1]), (_TRAINED, _UNITS + 1)], rng)
    start = _even_reaches(examples)
    while True:
        for batch in rng.integers(len(inputs), size=(_UPDATES_IN_A_ROUND, _BATCH)):
            activations = training.current.forward(inputs[batch].T)
            slope = _gradient(start + activations[-1], targets[:, batch], levels)
            training.step(activations, slope, RATE, DECAY)
        hidden, output = (layer.copy() for layer in training.mean.layers)
        output[:, -1:] += start
        # The path's reaches start as the step's.
        output = np.vstack([output, output[STEP_REACHES]])
        direct = np.zeros((len(output), len(lowest)), np.float32)
        yield Network(lowest, highest, standardiser.undone(hidden), output, direct)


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
