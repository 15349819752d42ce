"""A few principal components of the paths' errors, so that ranks and the diagnosis suit any horizon."""

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.bands.shape import Outline

NAMES = ("level", "slope", "curvature")
"""The usual names of a curve's first three components."""

_WILD = 10
"""In scales. No error pulls harder than this on the axes."""
_SMOOTHING = 0.2


def cosines(horizon: int) -> Floats:
    """Return (k, H) orthonormal curves: level, rising, and high at both ends."""
    orders = np.arange(min(len(NAMES), horizon))[:, None]
    curves = np.cos(np.pi * orders * (np.arange(horizon, 0, -1) - 0.5) / horizon)
    normalised: Floats = curves / np.linalg.norm(curves, axis=1, keepdims=True)
    return normalised


def standard_errors(outline: Outline) -> Floats:
    """Return the (n, H) errors over their scales. A step with no true value counts as no error."""
    return np.clip(np.nan_to_num(outline.paths.error / outline.scale), -1e9, 1e9)


def principal_axes(errors: Floats) -> Floats:
    """Return the (k, H) leading axes of the errors, each pointing the way of its cosine."""
    errors = np.clip(errors, -_WILD, _WILD)
    curves = cosines(errors.shape[1])
    # Independent errors have no leading axes. A little of the cosines makes those win then.
    weights = _SMOOTHING * errors.shape[1] / np.arange(1, len(curves) + 1) ** 2
    _, vectors = np.linalg.eigh(errors.T @ errors / len(errors) + (curves.T * weights) @ curves)
    axes: Floats = vectors.T[::-1][: len(curves)]
    return np.where((axes * curves).sum(axis=1, keepdims=True) < 0, -axes, axes)


def project(errors: Floats, axes: Floats) -> Floats:
    """Return (n, k) components. A matrix product would not give a path the same bits in any batch."""
    return np.column_stack([(errors * axis).sum(axis=1) for axis in axes])
