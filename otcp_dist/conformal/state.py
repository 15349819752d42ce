"""A region as named arrays and plain JSON, and back. The kinds' names and fields are the store's format."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from otcp_dist.arrays import Array
from otcp_dist.conformal.adapt.neighbors import Neighbors
from otcp_dist.conformal.adapt.scale import Scale
from otcp_dist.conformal.geometry.curve import Curve
from otcp_dist.conformal.geometry.envelope import Envelope
from otcp_dist.conformal.geometry.inner_ball import InnerBall
from otcp_dist.conformal.geometry.mixture import Mixture
from otcp_dist.conformal.geometry.nested_boxes import Boxed, NestedBoxes
from otcp_dist.conformal.geometry.ordering import Shape, Volumes
from otcp_dist.conformal.geometry.ranks import RankMap
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.conformal.label_sets import LabelSets
from otcp_dist.conformal.methods.box import Box
from otcp_dist.conformal.methods.density import Density
from otcp_dist.conformal.methods.ellipsoid import Ellipsoid
from otcp_dist.conformal.methods.labels import Aps, Lac, Transported
from otcp_dist.conformal.region import Region
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import OrderStatistics
from otcp_dist.transport.maps import TransportMap
from otcp_dist.transport.solvers import Solver

_KINDS: dict[str, type] = {
    "aps": Aps,
    "box": Box,
    "core": InnerBall,
    "curve": Curve,
    "density": Density,
    "ellipsoid": Ellipsoid,
    "envelope": Envelope,
    "fence": NestedBoxes,
    "fenced": Boxed,
    "groups": Groups,
    "label_sets": LabelSets,
    "label_transport": Transported,
    "lac": Lac,
    "ladder": OrderStatistics,
    "mixture": Mixture,
    "neighbors": Neighbors,
    "rank_map": RankMap,
    "region": Region,
    "scale": Scale,
    "shape": Shape,
    "solver": Solver,
    "transport": TransportMap,
    "volumes": Volumes,
    "whitening": Whitening,
}
_STORED_AS = {"order_statistics": "ladder", "boxes": "fence", "inner_ball": "core"}
_ATTRIBUTES = {stored: name for name, stored in _STORED_AS.items()}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def flatten(value: Any, arrays: dict[str, Array], path: tuple[str, ...] = ()) -> Any:
    """Return the value as JSON, and add its arrays to `arrays` under names made from their paths."""
    if isinstance(value, np.ndarray):
        name = "_".join(part for part in path if part not in ("shape", "inner"))
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [flatten(item, arrays, (*path, str(place))) for place, item in enumerate(value)]
    if type(value) in _NAMES:
        parts = {
            _STORED_AS.get(each.name, each.name): flatten(
                getattr(value, each.name), arrays, (*path, _STORED_AS.get(each.name, each.name))
            )
            for each in fields(value)
        }
        return {"is": _NAMES[type(value)], **parts}
    return value


def rebuild(stored: Any, arrays: Mapping[str, Array]) -> Any:
    """Undo `flatten`."""
    if isinstance(stored, list):
        return tuple(rebuild(item, arrays) for item in stored)
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return np.ascontiguousarray(arrays[stored["array"]])
    return _KINDS[stored["is"]](
        **{
            str(_ATTRIBUTES.get(name, name)): rebuild(part, arrays)
            for name, part in stored.items()
            if name != "is"
        }
    )
