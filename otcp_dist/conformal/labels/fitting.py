"""From fit rows to an ordering of labels."""

from collections.abc import Iterable

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal import folds
from otcp_dist.conformal.fit.problem import Problem
from otcp_dist.conformal.fit.solving import TransportFacts, solve
from otcp_dist.conformal.geometry.whitening import Whitening
from otcp_dist.conformal.labels.orderings import Aps, LabelOrdering, Lac, Margin
from otcp_dist.conformal.labels.probabilities import Probabilities
from otcp_dist.conformal.labels.recalibration import fit_recalibration
from otcp_dist.conformal.labels.transported import Transported, fit_transported
from otcp_dist.mapping import Mapper
from otcp_dist.settings.fit import MIN_FIT_ROWS, FitSettings

# Plainest first: `auto` takes the earlier of two that are about as small.
PLAIN_ORDERINGS: dict[str, LabelOrdering] = {"lac": Lac(), "margin": Margin(), "aps": Aps()}

_HELD_OUT_NUMBERS = 2**19
"""`auto` compares the methods on at most this many probabilities."""


def fit_ordering(
    probabilities: Probabilities,
    labels: Ints,
    more_rows: Iterable[tuple[Probabilities, Ints]],
    settings: FitSettings,
    by_label: bool,
    run: Mapper,
) -> tuple[LabelOrdering, TransportFacts | None]:
    """The rows are in random order. `more_rows` are further fit rows, read only if `--fit-rows` asks.

    Methods are compared by the sets of one threshold. Those say nothing of the rare classes that decide the
    size when each class has its own, so `by_label` takes the likeliest probabilities without comparing.
    """
    method: str = settings.method
    if method == "auto":
        method = "otcp" if by_label else _smallest_method(probabilities, labels, settings, run)
    if method in PLAIN_ORDERINGS:
        return PLAIN_ORDERINGS[method], None
    if len(labels) < MIN_FIT_ROWS:  # Every class needed its rows for its threshold.
        return Lac(), None
    return _fit_otcp(probabilities, labels, more_rows, settings, by_label, run)


def _fit_otcp(
    probabilities: Probabilities,
    labels: Ints,
    more_rows: Iterable[tuple[Probabilities, Ints]],
    settings: FitSettings,
    by_label: bool,
    run: Mapper,
) -> tuple[Transported, TransportFacts | None]:
    recalibration = fit_recalibration(probabilities, labels)
    if recalibration and not (
        by_label or recalibration.shrinks_sets(probabilities, labels, settings.confidence)
    ):
        recalibration = None

    def prepared(given: Probabilities) -> Probabilities:
        return given if recalibration is None else recalibration(given)

    def scores(of: Probabilities, true: Ints) -> Floats:
        return abs(of.errors(true))

    probabilities = prepared(probabilities)
    unscaled = Whitening.scaling(np.ones(probabilities.linear.shape[1]))
    problem = Problem.pose(scores(probabilities, labels), settings, unscaled, simplex=True)
    problem = solve(problem, (scores(prepared(given), true) for given, true in more_rows), run)
    ordering = fit_transported(problem, probabilities, labels, recalibration)
    return ordering, TransportFacts.of(problem, ordering.ranks.transport.temperature, ordering.envelope.share)


def _smallest_method(probabilities: Probabilities, labels: Ints, settings: FitSettings, run: Mapper) -> str:
    """Fit `otcp` on half of the rows, and compare it with the others on the rest."""
    if len(labels) < folds.MIN_ROWS:
        return "lac"
    count = min(len(labels) // 2, _HELD_OUT_NUMBERS // probabilities.linear.shape[1])
    held, rest = slice(count), slice(count, None)
    transported, _ = _fit_otcp(probabilities.take(rest), labels[rest], (), settings, by_label=False, run=run)
    orderings = [*PLAIN_ORDERINGS.values(), transported]
    log_sizes = [
        each.log_size(each.prepared(probabilities.take(held)), labels[held], settings.confidence)
        for each in orderings
    ]
    return orderings[folds.first_good_enough(np.array(log_sizes), count)].method
