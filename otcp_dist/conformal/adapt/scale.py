"""Adapter `scale` as format 1 stored it: boosted trees for the size of each output's error.

No new version is made this way. The trees are read and scored here, so that XGBoost need not be installed.
"""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.conformal.adapt import Frame
from otcp_dist.kernels.compiled import kernel
from otcp_dist.lazy import lazy

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}


@dataclass(frozen=True)
class Scale:
    kind = "scale"

    shift: Floats
    unit: Floats
    width: int
    models: tuple[Array, ...]
    """For each output, the bytes of an XGBoost model with a gamma loss, in UBJSON."""
    tilt: float
    """Each row's scales are multiplied by their geometric mean to this power."""

    def frame(self, features: Floats) -> Frame:
        inputs = np.ascontiguousarray(np.clip(features, -1e38, 1e38), np.float32)
        sizes = np.array([_predict(inputs, *forest) for forest in self._forests], np.float64)
        # Summed output by output, since NumPy would add up a lone row in another order.
        level = sum(np.log(sizes)) / len(sizes)
        scale = (sizes * np.exp(self.tilt * level)).T * self.unit
        return Frame(np.broadcast_to(self.shift, scale.shape), scale)

    @lazy
    def _forests(self) -> list["_Forest"]:
        return [_Forest.read(model.tobytes()) for model in self.models]


class _Forest(NamedTuple):
    """All the trees' nodes, end to end."""

    start: float
    """The log size that the leaves are added to."""
    roots: Array
    nodes: Array
    """(nodes, 4): the input that is tested, and where to go if it is below the cut, is not, or is missing."""
    cuts: Array
    """A leaf, whose input is -1, has its value here."""

    @classmethod
    def read(cls, model: bytes) -> "_Forest":
        stream = io.BytesIO(model)
        learner = _read_value(stream, stream.read(1))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        roots = np.cumsum([0] + [len(tree["parents"]) for tree in trees[:-1]])
        nodes = []
        for root, tree in zip(roots, trees, strict=True):
            left, right = tree["left_children"], tree["right_children"]
            children = root + np.array([left, right, np.where(tree["default_left"], left, right)])
            nodes.append(np.vstack([np.where(left < 0, -1, tree["split_indices"]), children]).T)
        cuts = np.concatenate([tree["split_conditions"] for tree in trees], dtype=np.float32)
        mean = np.float32(learner["learner_model_param"]["base_score"].strip("[]"))
        return cls(float(np.log(float(mean))), roots, np.ascontiguousarray(np.concatenate(nodes)), cuts)


def _read_value(stream: io.BytesIO, marker: bytes) -> Any:
    """Read as much of UBJSON (ubjson.org) as XGBoost writes."""
    if marker in _NUMBERS:
        return _read_numbers(stream, marker, 1).item()
    if marker == b"S":
        return stream.read(_read_value(stream, stream.read(1))).decode()
    if marker == b"{":
        members = {}
        for length_marker in iter(lambda: stream.read(1), b"}"):
            key = stream.read(_read_value(stream, length_marker)).decode()
            members[key] = _read_value(stream, stream.read(1))
        return members
    # An array is "[#" and a count, or "[$", the type of all its numbers, "#" and a count.
    if stream.read(1) == b"#":
        return [_read_value(stream, stream.read(1)) for _ in range(_read_value(stream, stream.read(1)))]
    kind = stream.read(2)[:1]
    return _read_numbers(stream, kind, _read_value(stream, stream.read(1)))


def _read_numbers(stream: io.BytesIO, marker: bytes, count: int) -> Array:
    kind = np.dtype(_NUMBERS[marker])
    return np.frombuffer(stream.read(count * kind.itemsize), kind)


@kernel("f4[:, ::1]", "f4", "i8[::1]", "i8[:, ::1]", "f4[::1]")
def _predict(inputs: Array, start: float, roots: Array, nodes: Array, cuts: Array) -> Array:
    """Add up the leaves in float32 and in the trees' order, as XGBoost does."""
    sizes = np.empty(len(inputs), np.float32)
    for row in range(len(inputs)):
        total = start
        for root in roots:
            node = root
            while nodes[node, 0] >= 0:
                value = inputs[row, nodes[node, 0]]
                node = nodes[node, 1 + (value >= cuts[node]) + 2 * np.isnan(value)]
            total += cuts[node]
        sizes[row] = np.exp(total)
    return sizes
