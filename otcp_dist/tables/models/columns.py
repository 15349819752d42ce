"""Which of a table's columns are a model's inputs, and whether its outputs are in the targets' order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from otcp_dist.arrays import Floats
from otcp_dist.errors import InputError
from otcp_dist.tables.models import libraries
from otcp_dist.tables.names import Columns, listing

_FEWEST_ROWS = 30
"""With fewer, an output could be nearer to another target by chance."""


def find_features(
    columns: Columns, given: Sequence[str], remembered: Sequence[str], estimator: Any
) -> tuple[str, ...]:
    """Return the inputs in the model's order: those `given` by --features, remembered, or fitted on."""
    fitted, count = libraries.input_names(estimator), libraries.input_count(estimator)
    if given:
        chosen = [column for _, column in columns.select(given, "--features")]
    elif remembered or fitted:
        chosen = [columns.require(name, "--model needs it.") for name in remembered or fitted]
    else:
        raise InputError("--model does not record the names of its inputs. List them with --features.")
    # A glob follows the table's order, which need not be the model's.
    among = Columns(chosen, "--features")
    for order in (fitted, remembered):
        if len(order) == len(chosen) and all(map(among.find, order)):
            return tuple(among.require(name, "") for name in order)
    # Other names than the model's are taken in the order listed, unless that would move one of its own.
    is_listed = len(given or remembered) == len(chosen) == len(fitted)
    moved = [name for name, own in zip(fitted, chosen, strict=False) if among.find(name) not in (None, own)]
    if (fitted and (moved or not is_listed)) or count not in (None, len(chosen)):
        takes = listing(fitted) or f"{count} columns"
        raise InputError(f"--model takes {takes}, not {listing(chosen)}. Check --features.")
    return tuple(chosen)


def require_same_order(answers: Floats, truths: Floats, targets: Sequence[str]) -> None:
    """Refuse outputs that plainly predict each other's targets, halving the error of each."""
    from scipy.optimize import linear_sum_assignment

    known = np.isfinite(truths).all(axis=1)
    if known.sum() < _FEWEST_ROWS:
        return
    # errors[i, j] is that of output i as a prediction of target j.
    errors = np.array([np.median(np.abs(truths - each[:, None])[known], axis=0) for each in answers.T])
    _, best = linear_sum_assignment(errors)
    moved = np.flatnonzero(best != np.arange(len(best)))
    if len(moved) and (errors[moved, best[moved]] < errors[best[moved], best[moved]] / 2).all():
        raise InputError(
            f"--model seems to give its outputs in another order than the table's ({listing(targets)}). "
            f"List them in the model's order: --target {','.join(targets[place] for place in best)}"
        )
