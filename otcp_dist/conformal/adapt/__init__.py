"""Regions that follow the input: each row's errors are standardised before one shape is applied."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt import kernels
from otcp_dist.conformal.geometry.ranks import RankMap


@dataclass(frozen=True)
class Correlations:
    """A linear map for each row, which takes its standardised errors to a correlation that all rows share."""

    terms: Floats
    """(k, n) float32, as `kernels.frames` writes them."""
    root: Floats
    inverse_root: Floats
    log_volumes: Floats
    """The volume of standardised errors that maps to a unit volume."""

    def __call__(self, standardised: Floats) -> Floats:
        columns = np.ascontiguousarray(standardised.T)
        return kernels.decorrelate(columns, self.terms, self.root, self.inverse_root).T

    def invert(self, scores: Floats) -> Floats:
        return kernels.correlate(np.ascontiguousarray(scores.T), self.terms, self.root, self.inverse_root).T

    def take(self, rows: Ints) -> Self:
        return replace(self, terms=self.terms.take(rows, axis=1), log_volumes=self.log_volumes[rows])


@dataclass(frozen=True)
class Frame:
    """What their inputs do to some rows' errors, before the shared shape sees them."""

    shift: Floats
    """(n, d): each row's centre."""
    scale: Floats
    """(n, d): each row's own deviations. Bounds are a box in these units."""
    potentials: Floats | None = None
    """(n, m), if each row has a transport map of its own."""
    correlations: Correlations | None = None

    def standardise(self, scores: Floats) -> Floats:
        # Column by column, since NumPy is slow along a short last axis.
        standardised: Floats = np.subtract(scores, self.shift, order="F")
        standardised /= self.scale
        return standardised

    def restore(self, standardised: Floats) -> Floats:
        scores: Floats = np.multiply(standardised, self.scale, order="F")
        scores += self.shift
        return scores

    def decorrelate(self, standardised: Floats) -> Floats:
        return standardised if self.correlations is None else self.correlations(standardised)

    def to_shape(self, scores: Floats) -> Floats:
        """Return the scores as the shared shape sees them."""
        return self.decorrelate(self.standardise(scores))

    def from_shape(self, scores: Floats) -> Floats:
        return self.restore(scores if self.correlations is None else self.correlations.invert(scores))

    def localise(self, ranks: RankMap) -> RankMap:
        return ranks if self.potentials is None else ranks.with_potential(self.potentials)

    def inside(self, outer: "Frame") -> Self:
        """Return the frame of raw scores, given that this one is of scores that `outer` has standardised."""
        return replace(self, shift=outer.restore(self.shift), scale=self.scale * outer.scale)

    def take(self, rows: Ints) -> Self:
        potentials = None if self.potentials is None else self.potentials[rows]
        correlations = None if self.correlations is None else self.correlations.take(rows)
        return type(self)(self.shift[rows], self.scale[rows], potentials, correlations)

    @property
    def log_volumes(self) -> Floats:
        """The volume of each row's region over the shared shape's."""
        # Summed output by output, since NumPy would add up a lone row in another order.
        logs = np.zeros(len(self.scale))
        for column in self.scale.T:
            logs += np.log(column)
        return logs if self.correlations is None else logs + self.correlations.log_volumes


class Adapter(Protocol):
    @property
    def kind(self) -> str:
        """Its name, as `--adapt-method` has it."""

    @property
    def width(self) -> int:
        """How many features it takes."""

    def frame(self, features: Floats) -> Frame:
        """Look at (n, f) features, which may hold NaN. A row's frame does not depend on the others."""
