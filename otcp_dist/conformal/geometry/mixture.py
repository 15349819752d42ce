"""Gaussian mixtures: the density of method `density`, and the source of draws for volumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats, Ints
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import LANES, drain, fill, fma, larger, load, splat, store, vectors
from otcp_dist.transport.far import FAR
from otcp_dist.transport.kernels import to_weights


@dataclass(frozen=True)
class Mixture:
    """A weighted sum of k Gaussian densities over whitened points."""

    log_weights: Floats
    """(k,). The weights add up to 1."""
    means: Floats
    """(k, d) float32."""
    roots: Floats
    """(k, d, d) float32 and lower triangular: `root @ (point - mean)` is standard normal."""

    @classmethod
    def of(cls, log_weights: Floats, means: Floats, roots: Floats) -> Self:
        """Normalise the weights, and lay the arrays out for the kernel."""
        means, roots = (np.ascontiguousarray(array, np.float32) for array in (means, roots))
        return cls(log_weights - np.logaddexp.reduce(log_weights), means, roots)

    @classmethod
    def of_any_roots(cls, log_weights: Floats, means: Floats, roots: Floats) -> Self:
        """Like `of`, for roots that are not triangular. A rotation makes them so, and changes no density."""
        return cls.of(log_weights, means, upper_triangles(roots[:, :, ::-1])[:, ::-1, ::-1])

    @classmethod
    def joined(cls, mixtures: Sequence["Mixture"]) -> Self:
        """Return the mean of the densities."""
        return cls.of(
            np.concatenate([mixture.log_weights for mixture in mixtures]),
            np.concatenate([mixture.means for mixture in mixtures]),
            np.concatenate([mixture.roots for mixture in mixtures]),
        )

    def stretched(self, factor: float) -> Self:
        """Widen each component about its own mean."""
        return replace(self, roots=self.roots / np.float32(factor))

    def rewhitened(self, old: Whitening, new: Whitening) -> Self:
        """Return the same distribution of scores, over another whitening's points."""
        # A component that is beyond float32 in the new units is a mere speck there, or a flat background.
        ratios = np.exp(np.clip(np.log(new.scale) - np.log(old.scale), -np.log(FAR), np.log(FAR)))
        old_from_new = old.mixing * ratios @ new.unmixing
        means = new(old.invert(self.means.T)).T
        return self.of_any_roots(self.log_weights, means, self.roots @ old_from_new)

    @property
    def log_peaks(self) -> Floats:
        """The weighted density of each component at its mean."""
        log_roots = np.log(np.diagonal(self.roots, axis1=1, axis2=2).astype(np.float64)).sum(axis=1)
        peaks: Floats = self.log_weights + log_roots - self.means.shape[1] / 2 * np.log(2 * np.pi)
        return peaks

    def log_density(self, points: Floats) -> Floats:
        """Evaluate at (d, n) float32 points."""
        return _log_density(points, self.log_peaks.astype(np.float32), self.means, self.roots)

    def counts(self, rows: int, rng: np.random.Generator) -> Ints:
        """Draw how many of the rows come from each component."""
        weights = np.exp(self.log_weights)
        return rng.multinomial(rows, weights / weights.sum())

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Return (d, n) points, and the component of each."""
        counts = self.counts(rows, rng)
        points = rng.standard_normal((self.means.shape[1], rows), np.float32)
        blocks = np.split(points, np.cumsum(counts)[:-1], axis=1)
        for block, mean, factor in zip(blocks, self.means, np.linalg.inv(self.roots), strict=True):
            block[:] = factor @ block + mean[:, None]
        return points, np.repeat(np.arange(len(counts)), counts)


def upper_triangles(matrices: Floats) -> Floats:
    """Return the `R` of each (d, d) matrix's QR decomposition, with a positive diagonal."""
    triangles = np.linalg.qr(matrices).R
    signed: Floats = triangles * np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, :, None]
    return signed


@kernel("f4[:, ::1]", "f4[::1]", "f4[:, ::1]", "f4[:, :, ::1]")
def _log_density(points: Array, log_peaks: Array, means: Array, roots: Array) -> Array:
    outputs, rows = points.shape
    highest, totals = np.empty(rows, np.float32), np.empty(rows, np.float32)
    tile, offsets, terms, spare = vectors(outputs), vectors(outputs), vectors(len(means)), vectors(1)
    for start in range(0, rows, LANES):
        fill(tile, points, start)
        best = splat(-1e37)  # Finite, so that a square that overflows gives no NaN.
        for component in range(len(means)):
            square = splat(0.0)
            for a in range(outputs):
                store(offsets, a, load(tile, a) - splat(means[component, a]))
                total = splat(0.0)
                for b in range(a + 1):
                    total = fma(splat(roots[component, a, b]), load(offsets, b), total)
                square = fma(total, total, square)
            term = fma(splat(-0.5), square, splat(log_peaks[component]))
            store(terms, component, term)
            best = larger(term, best)
        drain(to_weights(terms, len(means), best, 1.0), totals, start, spare)
        drain(best, highest, start, spare)
    return highest + np.log(totals)
