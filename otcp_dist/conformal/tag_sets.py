"""Calibrated sets of tags, for rows that have any number of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from otcp_dist.arrays import Array, Bools, Floats, Ints
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal import folds
from otcp_dist.conformal.base import Assessment, Cases, Predictor
from otcp_dist.conformal.batches import in_batches
from otcp_dist.conformal.inputs import as_matrix
from otcp_dist.conformal.labels import inputs
from otcp_dist.conformal.labels.probabilities import (
    BATCH_NUMBERS,
    LOWEST_LOG,
    finite_log,
    log_odds_of,
    pairs_of,
    positive,
)
from otcp_dist.conformal.labels.tag_model import TagModel, sigmoid
from otcp_dist.conformal.thresholds.order_statistics import TOLERANCE
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.lazy import lazy
from otcp_dist.settings.fit import FitSettings

ROW_WEIGHT = 720_720
"""Under `recall`, a row's tags share this weight. Any number of tags up to 16 divides it."""


@dataclass(frozen=True, eq=False)
class TagCases(Cases):
    """The rows of a multi-label classification."""

    outputs: Floats
    """The classifier's (n, K) float64 probabilities or logits, one for each tag by itself."""
    tags: Bools
    """(n, K): the true tags. None is set in rows whose tags have not arrived."""
    logits: bool = False

    @property
    def log_odds(self) -> Floats:
        """The (n, K) log odds for each tag, all finite."""
        if self.logits:
            return np.clip(self.outputs, LOWEST_LOG, -LOWEST_LOG)
        return finite_log(self.outputs) - finite_log(1 - self.outputs)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TagSets(Predictor[TagCases]):
    """For a row of tag probabilities or logits, the tags that may be true.

    With the guarantee `all`, a set holds every true tag with the stated confidence. With `recall`, it holds
    that share of a row's true tags on average (conformal risk control: Angelopoulos and others,
    arXiv:2208.02814). Under either, a row without tags counts as wholly covered.

    The methods take (n, K) outputs in the order of `names`, as those of `LabelSets` do.
    """

    guarantee: str = "all"
    model: TagModel | None = None
    """Gives better odds than the classifier's own. Without it, one threshold applies to the probabilities."""
    logits: bool = False
    """Whether it was calibrated on logits."""

    def __repr__(self) -> str:
        return (
            f"TagSets(method={self.method!r}, guarantee={self.guarantee!r}, tags={len(self.names)}, "
            f"confidence={self.confidence}, threshold_rows={self.threshold_rows})"
        )

    @property
    def method(self) -> str:
        return "lac" if self.model is None else "logistic"

    @property
    def row_weight(self) -> int:
        return ROW_WEIGHT if self.guarantee == "recall" else 1

    def predict_set(
        self,
        probabilities: Any = None,
        confidence_level: float | None = None,
        *,
        logits: Any = None,
        groups: Any = None,
    ) -> Bools:
        """Return the (n, K) mask of the tags in each row's set."""
        return self._answer("sets", probabilities, logits, None, groups, confidence_level)

    def contains(
        self,
        probabilities: Any = None,
        labels: Any = (),
        confidence_level: float | None = None,
        *,
        logits: Any = None,
        groups: Any = None,
    ) -> Bools:
        """Return whether each row's set holds all of its tags, given as lists or as an indicator matrix."""
        return self._answer("holds_all", probabilities, logits, labels, groups, confidence_level)

    def recall(
        self,
        probabilities: Any = None,
        labels: Any = (),
        confidence_level: float | None = None,
        *,
        logits: Any = None,
        groups: Any = None,
    ) -> Floats:
        """Return the share of each row's tags that its set holds."""
        return self._answer("recall", probabilities, logits, labels, groups, confidence_level)

    def p_value(
        self, probabilities: Any = None, labels: Any = (), *, logits: Any = None, groups: Any = None
    ) -> Floats:
        """Return the conformal p-value of each row's tags as a whole."""
        if self.guarantee != "all":
            raise InputError('A row has a p-value only under guarantee="all". Use recall() instead.')
        return self._answer("p_value", probabilities, logits, labels, groups, None)

    def assess(self, cases: TagCases, confidence: float | None = None) -> TagAssessment:
        return TagAssessment(self, cases, confidence)

    def threshold_values(self, cases: TagCases) -> tuple[Floats, Ints, Ints | None]:
        """Conformal risk control of recall is an order statistic of all true tags, each row's weighing 1."""
        if self.guarantee == "all":
            return super().threshold_values(cases)
        assessment = self.assess(cases)
        rows, values, weights = tag_values(assessment.merits, cases.tags)
        return values, assessment.group[rows], weights

    def _answer(
        self, part: str, probabilities: Any, logits: Any, labels: Any, groups: Any, confidence: float | None
    ) -> Array:
        """Check a caller's arrays, and return this part of their assessment."""
        given, said = inputs.chosen_outputs(probabilities, logits)
        outputs = as_matrix(given, "probabilities", self.names, inputs.PREFIXES)
        as_logits = inputs.are_logits(given, outputs, self.logits, exclusive=False) if said is None else said
        keys, tags = self._group_keys(groups, len(outputs)), zeros_view(outputs.shape, bool)
        if labels is not None:
            tags, known = inputs.as_tags(labels, self.names, len(outputs))
            if not known.all():
                raise InputError(f"The tags of row {known.argmin() + 1:,} are missing. Leave the row out.")

        def on(rows: slice) -> Array:
            batch = inputs.checked(
                outputs[rows], self.names, rows.start or 0, logits=as_logits, exclusive=False
            )
            cases = TagCases(Keys(keys.names, keys.codes[rows]), batch, tags[rows], as_logits)
            answer: Array = getattr(self.assess(cases, confidence), part)
            return answer

        return in_batches(on, len(outputs), BATCH_NUMBERS // len(self.names))


class TagAssessment(Assessment[TagCases]):
    """Under `recall`, `member` and `covered` are shares of a row's tags."""

    predictor: TagSets

    @lazy
    def merits(self) -> Floats:
        """(n, K): a set holds the tags with the highest."""
        model, log_odds = self.predictor.model, self.cases.log_odds
        if model is None:
            return log_odds
        return merits_of(model(log_odds), self.predictor.guarantee)

    @lazy
    def sets(self) -> Bools:
        """The (n, K) mask of the tags in each row's set."""
        return self.merits >= -log_odds_of(self.threshold)[:, None]

    @lazy
    def recall(self) -> Floats:
        true = self.cases.tags.sum(axis=1)
        missed = (self.cases.tags & ~self.sets).sum(axis=1)
        shares: Floats = 1 - missed / np.maximum(true, 1)
        return shares

    @lazy
    def holds_all(self) -> Bools:
        return np.asarray(self.recall == 1)

    @lazy
    def member(self) -> Array:
        return self.recall if self.predictor.guarantee == "recall" else self.holds_all

    @lazy
    def size(self) -> Floats:
        sizes: Floats = self.sets.sum(axis=1, dtype=np.float64)
        return sizes

    @lazy
    def value(self) -> Floats:
        """The value of the row's least likely tag; under `recall`, of one of its tags, as good as at random.

        That tag is in the set as often as the row's recall says, so p-values keep their usual law.
        """
        rows, values, _ = tag_values(self.merits, self.cases.tags)
        if self.predictor.guarantee == "all":
            return _highest_of_each(rows, values, len(self.cases))
        starts = np.searchsorted(rows, np.arange(len(self.cases)))
        drawn: Floats = values[starts + _draws(self.cases) % np.diff(starts, append=len(rows))]
        return drawn


def model_if_smaller(cases: TagCases, settings: FitSettings) -> TagModel | None:
    """Fit a model on shuffled rows, and keep it if its sets are smaller out of fold than one threshold's."""
    if np.count_nonzero(cases.tags.any(axis=1)) < folds.MIN_ROWS:
        return None
    log_odds, tags = cases.log_odds, cases.tags
    model, held_out = TagModel.fit(log_odds, tags, settings.seed)
    log_sizes = [
        _log_size(each, tags, settings) for each in (log_odds, merits_of(held_out, settings.guarantee))
    ]
    return [None, model][folds.first_good_enough(np.array(log_sizes), len(tags))]


def _log_size(merits: Floats, tags: Bools, settings: FitSettings) -> float:
    """Return the mean log size of these rows' sets, at levels near the settings'."""
    rows, values, weights = tag_values(merits, tags)
    if settings.guarantee == "all":
        values = _highest_of_each(rows, values, len(tags))
    else:  # An even sample of the weighted values.
        order = np.argsort(values)
        steps = np.linspace(0, weights.sum(), 2 * len(values), endpoint=False)
        values = values[order[np.searchsorted(weights[order].cumsum(), steps, "right")]]
    thresholds = folds.thresholds_near(values, settings.confidence)[::2] * np.float32(1 + TOLERANCE)
    sizes = [np.count_nonzero(merits >= -least) + 1 for least in log_odds_of(thresholds)]
    return float(np.log(sizes).mean())


def _highest_of_each(rows: Ints, values: Floats, count: int) -> Floats:
    highest = np.zeros(count, np.float32)
    np.maximum.at(highest, rows, values)
    return highest


def merits_of(log_odds: Floats, guarantee: str) -> Floats:
    """A tag adds less to the recall of a row that is expected to have many."""
    if guarantee == "all":
        return log_odds
    merits: Floats = log_odds - np.log1p(sigmoid(log_odds).sum(axis=1, keepdims=True))
    return merits


def tag_values(merits: Floats, tags: Bools) -> tuple[Ints, Floats, Ints]:
    """Return the row, the value and the weight of each true tag. Each row's weights add up to `ROW_WEIGHT`.

    A row without tags gets one entry of value zero, which is within every threshold.
    """
    counts = tags.sum(axis=1)
    rows, places = pairs_of(np.column_stack([counts == 0, tags]))
    values = np.where(places > 0, positive(-merits[rows, places - 1]), np.float32(0))
    shares, left_over = np.divmod(ROW_WEIGHT, np.maximum(counts, 1))
    weights = shares[rows]
    if left_over.any():
        # What does not divide goes to the row's least likely tag, which errs on the safe side.
        ends = np.maximum(counts, 1).cumsum() - 1
        weights[np.lexsort((values, rows))[ends]] += left_over
    return rows, values, weights


def _draws(cases: TagCases) -> Ints:
    """Return a number for each row that depends on its outputs alone, and on every bit of them."""
    bits = np.ascontiguousarray(cases.outputs).view(np.uint64)
    multipliers = np.arange(1, 2 * bits.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = ((bits ^ (bits >> np.uint64(32))) * multipliers).sum(axis=1, dtype=np.uint64)
    return np.asarray(mixed >> np.uint64(33), np.int64)
