"""A quick test of whether errors depend on the inputs at all, so that no frame is trained in vain."""

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.conformal.adapt.encoding import evenly
from otcp_dist.conformal.geometry.whitening import by_covariance

_ROWS = 6000
"""What so many rows cannot show is too weak to shrink a region by much."""
_LEVEL = 1e-3
_PAIRED = 6
"""Products are taken among the first few inputs, and among the first few outputs."""


def depends(inputs: Floats, errors: Floats) -> bool:
    """Correlate polynomials of the inputs' ranks with the errors' signs, sizes and products.

    One strong correlation counts, and so do many weak ones.
    """
    from scipy.special import chdtrc

    sample = evenly(len(errors), _ROWS)
    inputs, errors = inputs[sample], errors[sample]
    causes = _standardised(_input_terms(inputs))
    effects = _standardised(_error_terms(errors, by_covariance(errors)(errors)))
    if len(causes) == 0 or len(effects) == 0:
        return False
    squares = (causes @ effects.T).astype(np.float64) ** 2 * causes.shape[1]
    if chdtrc(1, squares.max()) * squares.size < _LEVEL:
        return True
    # The terms are correlated, so their sum is a chi-squared with fewer degrees of freedom (Satterthwaite).
    overlap = _overlap(causes) * _overlap(effects)
    return bool(chdtrc(squares.size / overlap, squares.sum() / overlap) < _LEVEL)


def _input_terms(inputs: Floats) -> list[Floats]:
    ranks = _ranks(inputs.T)
    square = ranks**2
    first, second = np.triu_indices(min(len(ranks), _PAIRED), 1)
    legendre = [ranks, square, ranks * (square - 3 / 5), square * (square - 6 / 7)]
    return [*legendre, ranks[first] * ranks[second], np.isnan(inputs.T)]


def _error_terms(errors: Floats, white: Floats) -> list[Floats]:
    ranks, bounded = _ranks(errors.T), np.clip(white, -2.5, 2.5)
    first, second = np.triu_indices(min(len(ranks), _PAIRED), 1)
    radius = np.sqrt((bounded**2).sum(axis=0, keepdims=True))
    return [ranks**2, bounded, radius, bounded[first] * bounded[second]]


def _ranks(columns: Floats) -> Floats:
    """Return each column's ranks from -1 to 1. Ties share theirs, and gaps come last."""
    ranks = np.empty(columns.shape, np.float32)
    for place, column in enumerate(columns):
        _, tie, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[place] = ((2 * counts.cumsum() - counts) / len(column) - 1)[tie]
    return ranks


def _standardised(terms: list[Floats]) -> Floats:
    """Centre each term and give it unit length. Constant ones are dropped."""
    table = np.concatenate(terms, dtype=np.float32)
    table = table[np.ptp(table, axis=1) > 1e-6]
    table -= table.mean(axis=1, keepdims=True)
    return np.asarray(table / np.linalg.norm(table, axis=1, keepdims=True))


def _overlap(terms: Floats) -> float:
    """Return the mean, over a sample of the terms, of the sum of their squared correlations with all."""
    sample = terms[:: 1 + len(terms) // 64]
    return float(((sample @ terms.T) ** 2).sum() / len(sample))
