"""Adapter `neighbors` (OT-CP+): each row is ranked among the scores of its nearest fit rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.fit.problem import Problem, solvable
from otcp_dist.conformal.geometry.boxed import Boxed
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.nested_boxes import NestedBoxes
from otcp_dist.conformal.geometry.ordering import Shape
from otcp_dist.conformal.geometry.proposal import Proposal
from otcp_dist.conformal.geometry.ranks import RankMap, View
from otcp_dist.conformal.geometry.whitening import Whitening, spread
from otcp_dist.mapping import Mapper
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.maps import TransportMap
from otcp_dist.transport.solvers import Solver

MAX_ROWS = 2**14
"""The most fit rows to search among, and to store."""
_PROBES = 1024
_BLOCK = 256
_DRAWS = 512
_SHARE = 0.8


@dataclass(frozen=True)
class Neighbors:
    kind = "neighbors"

    centre: Floats
    unit: Floats
    features: Floats
    """The fit rows', standardised."""
    scores: Floats
    count: int
    floor: Floats
    """The least scale, for neighbourhoods whose scores are all alike."""
    simplex: bool
    local: tuple[Whitening, Solver] | None = None
    """Set under method `otcp`. Other methods take only the neighbours' mean and spread."""

    @classmethod
    def fit(cls, features: Floats, scores: Floats, count: int, simplex: bool) -> Self:
        present = [column[~np.isnan(column)] for column in features.T]
        centre = np.array([np.median(column) if len(column) else 0.0 for column in present])
        unit = spread(np.nan_to_num(features - centre), centre)
        median = np.median(scores, axis=0)
        size = spread(scores - median, median)
        tamed = np.clip(scores, median - 20 * size, median + 20 * size)
        count = min(count, len(scores) - 1)
        return cls(centre, unit, _standardise(features, centre, unit), tamed, count, size / 100, simplex)

    @property
    def width(self) -> int:
        return len(self.centre)

    def frame(self, features: Floats) -> Frame:
        places = _standardise(features, self.centre, self.unit)
        blocks = (places[at : at + _BLOCK] for at in range(0, max(len(places), 1), _BLOCK))
        return _join([self._frame(self._tree.query(block, self.count)[1]) for block in blocks])

    def own_frame(self, rows: int, run: Mapper) -> Frame:
        """Return the frames of the first fit rows, each left out of its own neighbourhood."""
        return _join(run(self._own_block, np.array_split(np.arange(rows), -(-rows // _BLOCK))))

    def with_transport(
        self, problem: Problem, shape: Shape, scores: Floats, run: Mapper
    ) -> tuple[Self, Shape]:
        """Replace the one map of `shape` by a map for each row, and refit the envelope to those."""
        if not isinstance(shape.ordering, Boxed):  # With one output, or few rows, no map shapes the region.
            return self, shape
        settings, outputs = problem.settings, problem.outputs
        size = settings.grid_size or max(24, 4 * outputs)
        solver = replace(
            problem.solver, grid=reference_grid(size, outputs, simplex=self.simplex, seed=settings.seed)
        )
        adapter = replace(self, local=(problem.whitening, solver))
        frame = adapter.own_frame(min(_PROBES, len(scores)), run)
        potentials = np.asarray(frame.potentials)
        probes = frame.standardise(scores[: len(frame.scale)])
        transport = TransportMap(solver.grid, potentials, shape.ranks.transport.temperature)
        view = View(
            RankMap.fit(problem.whitening, transport, self.simplex, problem.whitening(probes)), probes
        )
        envelope = Envelope.fit(view.map, np.sort(view.distances), _SHARE)
        centre, scale = problem.whitening.centre, problem.whitening.scale
        ordering = Boxed(
            envelope, NestedBoxes.enclosing(probes, envelope.values(view), centre, scale, self.simplex)
        )
        return adapter, Shape("otcp", view.map.with_potential(potentials.mean(axis=0)), ordering)

    def _own_block(self, rows: Ints) -> Frame:
        found = self._tree.query(self.features[rows], self.count + 1)[1]
        order = np.argsort(found == rows[:, None], axis=1, kind="stable")
        return self._frame(np.take_along_axis(found, order[:, :-1], axis=1))

    def _frame(self, neighbours: Ints) -> Frame:
        near = self.scores[neighbours]
        shift = near.mean(axis=1) * (not self.simplex)
        near -= shift[:, None]
        scale = abs(near).mean(axis=1) + self.floor
        if self.local is None:
            return Frame(shift, scale)
        whitening, solver = self.local
        chunks = solvable(whitening((near / scale[:, None]).reshape(-1, near.shape[2]))).reshape(near.shape)
        potentials = np.array([solver(chunk).potential for chunk in chunks]).reshape(-1, len(solver.grid))
        return Frame(shift, scale, potentials)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.features, leafsize=32)


def local_log_volumes(shape: Shape, potentials: Floats, thresholds: Floats) -> Floats:
    """Measure each row's own region, in standardised units, with the same few draws."""
    whitening = shape.ranks.whitening
    draws = Proposal.in_ball(1.0, len(whitening.scale), shape.ranks.simplex).draw(
        _DRAWS, np.random.default_rng(0)
    )
    unit = draws.log_weights.min()
    weights = np.exp(draws.log_weights - unit)
    logs: Floats = (
        len(whitening.scale) * np.log(thresholds + 1e-30, dtype=np.float64) + unit + whitening.log_volume
    )
    offsets = whitening.invert(draws.points) - whitening.centre
    for at in range(0, len(thresholds), _BLOCK):
        rows = slice(at, at + _BLOCK)
        scores = (thresholds[rows, None, None] * offsets + whitening.centre).reshape(-1, offsets.shape[1])
        values = replace(shape, ranks=shape.ranks.with_potential(potentials[rows])).values(scores)
        inside = values.reshape(-1, _DRAWS) <= thresholds[rows, None]
        logs[rows] += np.log(np.maximum((inside * weights).sum(axis=1), 1))
    return logs


def _standardise(features: Floats, centre: Floats, unit: Floats) -> Floats:
    return np.clip(np.nan_to_num((features - centre) / unit), -1e6, 1e6).astype(np.float32, order="C")


def _join(frames: list[Frame]) -> Frame:
    potentials = [frame.potentials for frame in frames if frame.potentials is not None]
    shift, scale = np.concatenate([f.shift for f in frames]), np.concatenate([f.scale for f in frames])
    return Frame(shift, scale, np.concatenate(potentials) if potentials else None)
