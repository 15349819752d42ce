"""Made-up classifiers whose true probabilities are known."""

import numpy as np
from scipy.special import expit


def network(rng, rows, classes, *, skill=2.5, overconfidence=1.0, labels=None):
    """Return logits and labels. With an overconfidence of 1, their softmax is the true probability."""
    labels = rng.integers(classes, size=rows) if labels is None else labels
    logits = rng.normal(size=(len(labels), classes))
    logits[np.arange(len(labels)), labels] += skill if np.isscalar(skill) else skill[labels]
    return logits * np.mean(skill) * overconfidence, labels


def tagger(rng, rows, tags=12):
    """Return each tag's probability, and the (n, K) true tags. Tags come in pairs, which it does not know."""
    topics = rng.random((rows, tags // 2)) < 2 / tags
    true = np.repeat(topics, 2, axis=1) & (rng.random((rows, tags)) < 0.9)
    return expit(2 * (rng.normal(size=true.shape) + 2 * true) - 4), true


def as_lists(true, names=None):
    return [[names[place] if names else int(place) for place in np.flatnonzero(row)] for row in true]


def named(prefix, matrix, names):
    return {f"{prefix}_{name}": column for name, column in zip(names, matrix.T, strict=True)}
