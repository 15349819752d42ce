"""Calibrated sets of labels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.base import Assessment, Cases, Predictor
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.inputs import as_matrix
from otcp_dist.conformal.labels import checks, inputs
from otcp_dist.conformal.labels.orderings import LabelOrdering
from otcp_dist.conformal.labels.pools import pool_classes
from otcp_dist.conformal.labels.probabilities import BATCH_NUMBERS, Probabilities
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy
from otcp_dist.spelling import class_key


@dataclass(frozen=True, eq=False)
class LabelCases(Cases):
    """The rows of a classification. Where each class has its own threshold, a row's group is its label."""

    outputs: Floats
    """The classifier's (n, K) float64 probabilities or logits."""
    label: Ints
    """The index of each row's class, or -1 in rows whose label has not arrived."""
    logits: bool = False

    @property
    def predicted(self) -> Probabilities:
        return Probabilities.of(self.outputs, self.logits)

    @property
    def probabilities(self) -> Floats:
        return self.predicted.linear


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LabelSets(Predictor[LabelCases]):
    """For a row of probabilities or logits, the labels that hold the true one with the stated confidence.

    The methods take (n, K) outputs in the order of `names`, of the kind that it was calibrated on. To give
    the other kind, pass logits as `logits=`, or say `logits=False`. Of two classes, one column is enough.
    Pass `groups=` if it was calibrated by group.
    """

    ordering: LabelOrdering
    """Gives each label of a row its value."""
    by_label: bool = False
    """Each label is held to its own class's threshold."""
    pools: tuple[str, ...] = ()
    """With `by_label`, the name of each class's group, if thin classes share thresholds."""
    allow_empty: bool = False
    """Otherwise a set that would be empty gets the classifier's top label."""
    logits: bool = False
    """Whether it was calibrated on logits."""
    lone_class: int | None = None
    """If it was calibrated on one column for two classes, the place of that column's class."""

    def __repr__(self) -> str:
        return (
            f"LabelSets(method={self.method!r}, classes={len(self.names)}, confidence={self.confidence}, "
            f"threshold_rows={self.threshold_rows})"
        )

    @property
    def method(self) -> str:
        return self.ordering.method

    @lazy
    def class_groups(self) -> Ints:
        """With `by_label`, whose threshold each class is held to, as a place in `groups.names`."""
        return self.groups.codes(self.pools or self.names)

    def predict_set(
        self,
        probabilities: Any = None,
        confidence_level: float | None = None,
        *,
        logits: Any = None,
        groups: Any = None,
    ) -> Bools:
        """Return the (n, K) mask of the labels in each row's set."""
        return self._answer("sets", probabilities, logits, None, groups, confidence_level)

    def contains(
        self,
        probabilities: Any = None,
        labels: Iterable[Any] = (),
        confidence_level: float | None = None,
        *,
        logits: Any = None,
        groups: Any = None,
    ) -> Bools:
        """Return whether each row's set holds its label."""
        return self._answer("covered", probabilities, logits, labels, groups, confidence_level)

    def p_value(
        self, probabilities: Any = None, labels: Iterable[Any] = (), *, logits: Any = None, groups: Any = None
    ) -> Floats:
        """Return the labels' conformal p-values. They take no account of an added top label."""
        return self._answer("p_value", probabilities, logits, labels, groups, None)

    def assess(self, cases: LabelCases, confidence: float | None = None) -> LabelAssessment:
        return LabelAssessment(self, cases, confidence)

    def regrouped(self, own: Collection[str]) -> Self:
        return replace(super().regrouped(own), pools=())

    def with_pools(self, threshold_rows: Mapping[str, int], fit_cases: LabelCases) -> Self:
        """Give each class that has enough threshold rows a threshold, and pool the others by their scores."""
        counts = np.array([threshold_rows.get(name, 0) for name in self.names])
        values = self.values(fit_cases) if (counts < rows_needed(self.confidence)).any() else np.empty(0)
        labels = fit_cases.label[: len(values)]
        names, places = pool_classes(self.names, counts, values, labels, self.confidence)
        pools = tuple(names[place] for place in places)
        return replace(self, groups=Groups(names, grouped=True), pools=() if pools == self.names else pools)

    def _answer(
        self, part: str, probabilities: Any, logits: Any, labels: Any, groups: Any, confidence: float | None
    ) -> Array:
        """Check a caller's arrays, and return this part of their assessment."""
        given, said = inputs.chosen_outputs(probabilities, logits)
        lone = self._lone_class_of(given)
        if lone is None:
            columns, outputs = self.names, as_matrix(given, "probabilities", self.names, inputs.PREFIXES)
        else:
            columns, outputs = (self.names[lone],), as_matrix(given, "probabilities", 1)
        as_logits = inputs.are_logits(given, outputs, self.logits, exclusive=True) if said is None else said
        count = len(outputs)
        label = (
            zeros_view((count,), np.int32) if labels is None else inputs.as_labels(labels, self.names, count)
        )
        keys = Keys(self.names, label) if self.by_label else self._group_keys(groups, count)

        def on(rows: slice) -> Array:
            batch = inputs.checked(outputs[rows], columns, rows.start or 0, logits=as_logits, exclusive=True)
            if lone is not None:
                batch = checks.for_both_classes(batch, lone, as_logits)
            cases = LabelCases(Keys(keys.names, keys.codes[rows]), batch, label[rows], as_logits)
            answer: Array = getattr(self.assess(cases, confidence), part)
            return answer

        return in_batches(on, count, BATCH_NUMBERS // len(self.names))

    def _lone_class_of(self, given: Any) -> int | None:
        """Return which of two classes these outputs are for, if they are a vector or one column."""
        shape = inputs.shape_of(given)
        if len(self.names) != 2 or not shape or shape[1:] not in ((), (1,)):
            return None
        named = inputs.class_named_by(given, self.names)
        if named is not None:
            return named
        if self.lone_class is not None:
            return self.lone_class
        if shape == (2,) and (self.logits or checks.could_be_probabilities(as_matrix(given, "row", 2))):
            return None  # It is one row, of both classes.
        keys = [class_key(name) for name in self.names]
        if set(keys) not in ({"0", "1"}, {"-1", "1"}):
            raise InputError(
                f"One column cannot say whether it is for {self.names[0]!r} or {self.names[1]!r}. Pass both."
            )
        return keys.index("1")


class LabelAssessment(Assessment[LabelCases]):
    predictor: LabelSets

    @lazy
    def probabilities(self) -> Probabilities:
        """As the ordering takes them."""
        return self.predictor.ordering.prepared(self.cases.predicted)

    @lazy
    def group(self) -> Ints:
        if self.predictor.by_label:
            return self.predictor.class_groups[np.maximum(self.cases.label, 0)]
        return self.predictor.groups.of_rows(self.cases.group)

    @lazy
    def value(self) -> Floats:
        rows, labels = np.arange(len(self.cases)), np.maximum(self.cases.label, 0)
        return self.predictor.ordering.values(self.probabilities, rows, labels)

    @lazy
    def sets(self) -> Bools:
        """The (n, K) mask of the labels in each row's set."""
        predictor = self.predictor
        thresholds = predictor.thresholds(self.confidence)
        if predictor.by_label:
            thresholds = thresholds[predictor.class_groups]
        elif predictor.groups.grouped:
            thresholds = thresholds[self.group, None]
        sets = predictor.ordering.within(self.probabilities, thresholds)
        if not predictor.allow_empty:
            empty = np.flatnonzero(~sets.any(axis=1))
            sets[empty, self.cases.outputs[empty].argmax(axis=1)] = True
        return sets

    @lazy
    def covered(self) -> Bools:
        return self.sets[np.arange(len(self.cases)), self.cases.label]

    @lazy
    def size(self) -> Floats:
        sizes: Floats = self.sets.sum(axis=1, dtype=np.float64)
        return sizes
