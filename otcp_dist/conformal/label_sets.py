"""Calibrated sets of labels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.base import Assessment, Cases, Predictor
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.inputs import as_keys, as_matrix
from otcp_dist.conformal.methods.labels import LabelOrdering
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys, as_text
from otcp_dist.lazy import lazy

_BATCH_NUMBERS = 2**18
"""A batch of this many probabilities stays in the CPU's cache."""


@dataclass(frozen=True, eq=False)
class LabelCases(Cases):
    """The rows of a classification. Where each class has its own threshold, a row's group is its label."""

    probabilities: Floats
    """(n, K) float64."""
    label: Ints
    """The index of each row's class, or -1 in rows whose label has not arrived."""

    @property
    def errors(self) -> Floats:
        """`one_hot(label) - probabilities`. Its absolute value is the score."""
        errors: Floats = (self.label[:, None] == np.arange(self.probabilities.shape[1])) - self.probabilities
        return errors


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LabelSets(Predictor[LabelCases]):
    """For a row of class probabilities, the labels that hold the true one with the stated confidence.

    The default ordering is that of Thurin, Nadjahi and Boyer (arXiv:2501.18991). Probabilities are (n, K),
    in the order of `names`. Pass `groups=` if it was calibrated by group.
    """

    ordering: LabelOrdering
    """Gives each label of a row its value."""
    by_label: bool = False
    """Each label is held to its own class's threshold."""
    allow_empty: bool = False
    """Otherwise a set that would be empty gets the likeliest label."""

    def __repr__(self) -> str:
        return (
            f"LabelSets(method={self.method!r}, classes={len(self.names)}, confidence={self.confidence}, "
            f"threshold_rows={self.threshold_rows})"
        )

    @property
    def method(self) -> str:
        return self.ordering.method

    def predict_set(
        self, probabilities: Any, confidence_level: float | None = None, *, groups: Any = None
    ) -> Bools:
        """Return the (n, K) mask of the labels in each row's set."""
        matrix = self._matrix(probabilities)
        keys = Keys.single(len(matrix)) if self.by_label else self._group_keys(groups, len(matrix))

        def on(rows: slice) -> Bools:
            batch = _checked(matrix[rows])
            cases = LabelCases(Keys(keys.names, keys.codes[rows]), batch, zeros_view((len(batch),), np.int32))
            return self.assess(cases, confidence_level).sets

        return in_batches(on, len(matrix), _BATCH_NUMBERS // len(self.names))

    def contains(
        self,
        probabilities: Any,
        labels: Iterable[Any],
        confidence_level: float | None = None,
        *,
        groups: Any = None,
    ) -> Bools:
        """Return whether each row's set holds its label."""
        return self.assess(self._cases(probabilities, labels, groups), confidence_level).covered

    def p_value(self, probabilities: Any, labels: Iterable[Any], *, groups: Any = None) -> Floats:
        """Return the labels' conformal p-values. They take no account of an added top label."""
        return self.assess(self._cases(probabilities, labels, groups)).p_value

    def assess(self, cases: LabelCases, confidence: float | None = None) -> LabelAssessment:
        return LabelAssessment(self, cases, confidence)

    def _matrix(self, probabilities: Any) -> Floats:
        return as_matrix(probabilities, "probabilities", self.names, ("", "p_"))

    def _cases(self, probabilities: Any, labels: Iterable[Any], groups: Any) -> LabelCases:
        matrix = _checked(self._matrix(probabilities))
        given = as_keys(labels, "labels", len(matrix))
        places = {name: place for place, name in enumerate(as_text(self.names).to_pylist())}
        try:
            label = np.array([places[name] for name in given.names], np.int32)[given.codes]
        except KeyError as error:
            raise InputError(f"The label {error} is not one of the {len(self.names)} classes.") from None
        keys = Keys(self.names, label) if self.by_label else self._group_keys(groups, len(matrix))
        return LabelCases(keys, matrix, label)


class LabelAssessment(Assessment[LabelCases]):
    predictor: LabelSets

    @lazy
    def value(self) -> Floats:
        rows, labels = np.arange(len(self.cases)), np.maximum(self.cases.label, 0)
        return self.predictor.ordering.values(self.cases.probabilities, rows, labels)

    @lazy
    def sets(self) -> Bools:
        """The (n, K) mask of the labels in each row's set."""
        predictor, probabilities = self.predictor, self.cases.probabilities
        thresholds = predictor.thresholds(self.confidence)
        if predictor.by_label:
            thresholds = thresholds[predictor.groups.codes(predictor.names)]
        elif predictor.groups.grouped:
            thresholds = thresholds[self.group, None]
        sets = predictor.ordering.within(probabilities, thresholds)
        if not predictor.allow_empty:
            empty = np.flatnonzero(~sets.any(axis=1))
            sets[empty, probabilities[empty].argmax(axis=1)] = True
        return sets

    @lazy
    def covered(self) -> Bools:
        return self.sets[np.arange(len(self.cases)), self.cases.label]

    @lazy
    def size(self) -> Floats:
        sizes: Floats = self.sets.sum(axis=1, dtype=np.float64)
        return sizes


def _checked(probabilities: Floats) -> Floats:
    if probabilities.size and not (probabilities.min() >= -1e-6 and probabilities.max() <= 1 + 1e-6):
        raise InputError("A probability is missing, or not between 0 and 1. Pass probabilities, not logits.")
    return probabilities
