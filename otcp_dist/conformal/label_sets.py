"""Calibrated sets of labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from otcp_dist.arrays import Bools, Floats, Ints
from otcp_dist.conformal.base import Assessment, Cases, Predictor, Wanted, as_matrix, as_name
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.methods.labels import LabelOrdering
from otcp_dist.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LabelSets(Predictor):
    """For a row of class probabilities, the labels that hold the true one with the stated confidence.

    Probabilities are (n, K), in the order of `names`. Pass `groups=` if it was calibrated by group.
    """

    ordering: LabelOrdering
    by_label: bool = False
    """Each label is judged by its own class's threshold."""
    allow_empty: bool = False

    def __repr__(self) -> str:
        return (
            f"LabelSets(method={self.method!r}, classes={len(self.names)}, confidence={self.confidence}, "
            f"threshold_rows={self.order_statistics.rows.sum()})"
        )

    @property
    def method(self) -> str:
        return self.ordering.method

    def predict_set(
        self, probabilities: Any, confidence_level: float | None = None, *, groups: Any = None
    ) -> Bools:
        """Return the (n, K) mask of the labels in each row's set."""
        matrix, thresholds = self._matrix(probabilities), self.thresholds(confidence_level)
        codes = self._row_codes(groups, len(matrix))

        def on(rows: slice) -> Bools:
            return self._sets(_checked(matrix[rows]), codes[rows], thresholds)

        return in_batches(on, len(matrix), 2**18 // len(self.names))

    def contains(
        self,
        probabilities: Any,
        labels: Iterable[Any],
        confidence_level: float | None = None,
        *,
        groups: Any = None,
    ) -> Bools:
        """Return whether each row's set holds its label."""
        return self.assess(self._cases(probabilities, labels, groups), confidence_level, Wanted()).covered

    def p_value(self, probabilities: Any, labels: Iterable[Any], *, groups: Any = None) -> Floats:
        """Return the labels' conformal p-values. They take no account of an added top label."""
        cases = self._cases(probabilities, labels, groups)
        return self.order_statistics.p_values(self.values(cases), self.threshold_groups(cases))

    def values(self, cases: Cases) -> Floats:
        assert cases.prediction is not None
        assert cases.label is not None
        return self.ordering.values(cases.prediction, np.arange(len(cases.label)), np.maximum(cases.label, 0))

    def threshold_groups(self, cases: Cases) -> Ints:
        return (
            self.groups.codes(self.names)[cases.label]
            if self.by_label and cases.label is not None
            else cases.groups
        )

    def assess(self, cases: Cases, confidence: float | None, wanted: Wanted) -> Assessment:
        assert cases.prediction is not None
        thresholds, groups, rows = (
            self.thresholds(confidence),
            self.threshold_groups(cases),
            len(cases.groups),
        )
        sets = self._sets(cases.prediction, cases.groups, thresholds)
        if cases.label is None:
            found = Assessment(np.zeros(rows, bool), np.zeros(rows, bool), groups)
        else:
            values = self.values(cases)
            found = Assessment(
                values <= thresholds[groups], sets[np.arange(rows), cases.label], groups, values
            )
            found.p_value = self.order_statistics.p_values(values, groups) if wanted.p_value else None
        found.sets = sets
        found.size = sets.sum(axis=1, dtype=np.float64) if wanted.size else None
        return found

    def _sets(self, probabilities: Floats, groups: Ints, thresholds: Floats) -> Bools:
        if self.by_label:
            thresholds = thresholds[self.groups.codes(self.names)]
        elif self.groups.grouped:
            thresholds = thresholds[groups, None]
        sets = self.ordering.within(probabilities, thresholds)
        if not self.allow_empty:
            empty = np.flatnonzero(~sets.any(axis=1))
            sets[empty, probabilities[empty].argmax(axis=1)] = True
        return sets

    def _matrix(self, probabilities: Any) -> Floats:
        return as_matrix(probabilities, "probabilities", self.names, ("", "p_"))

    def _row_codes(self, groups: Any, rows: int) -> Ints:
        return np.zeros(rows, np.int32) if self.by_label else self._codes(groups, rows)

    def _cases(self, probabilities: Any, labels: Iterable[Any], groups: Any) -> Cases:
        matrix = _checked(self._matrix(probabilities))
        places = {as_name(name): place for place, name in enumerate(self.names)}
        try:
            label = np.array([places[as_name(value)] for value in labels], np.int32)
        except KeyError as error:
            raise InputError(f"The label {error} is not one of the {len(self.names)} classes.") from None
        if len(label) != len(matrix):
            raise InputError(f"There are {len(matrix):,} rows, but {len(label):,} labels.")
        return Cases(self._row_codes(groups, len(matrix)), prediction=matrix, label=label)


def label_errors(probabilities: Floats, labels: Ints) -> Floats:
    """Return `one_hot(label) - probabilities`. Its absolute value is the score."""
    errors: Floats = (labels[:, None] == np.arange(probabilities.shape[1])) - probabilities
    return errors


def _checked(probabilities: Floats) -> Floats:
    if probabilities.size and not (probabilities.min() >= -1e-6 and probabilities.max() <= 1 + 1e-6):
        raise InputError("A probability is missing, or not between 0 and 1. Pass probabilities, not logits.")
    return probabilities
