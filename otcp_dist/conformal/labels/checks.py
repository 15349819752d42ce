"""What can be wrong with a classifier's output. Tables, arrays and the wrappers all ask here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from otcp_dist.arrays import Bools, Floats

ROUNDING = 1e-6
"""A probability may pass 0 or 1 by this much, as one in float32 does."""
_NUMBERS_TO_TELL = 16
"""Fewer logits than this may look like probabilities by chance."""


@dataclass(frozen=True)
class Fault:
    """A mask of bad rows, what is wrong with one of them, and what to do."""

    rows: Bools
    problem: Callable[[int], str]
    advice: str = "Fix the row"


def faults(outputs: Floats, columns: Sequence[str], *, logits: bool, exclusive: bool) -> Iterator[Fault]:
    """Yield what is wrong with (n, K) probabilities or logits. Classes are `exclusive`, and tags are not."""
    if not outputs.size:
        return
    # Nearly every batch is clean, and its extremes show it: a NaN anywhere makes them NaN too.
    lowest, highest = outputs.min(), outputs.max()
    if np.isnan(lowest):
        yield _first_in_row(outputs, columns, np.isnan(outputs), "{column} is missing")
    # One column of two classes is for one of them, and the other has the rest.
    whole = exclusive and outputs.shape[1] > 1
    if logits and whole and not np.isfinite(lowest + highest):
        yield _first_in_row(outputs, columns, np.isposinf(outputs), "{column} is infinite")
        yield Fault(np.isneginf(outputs.max(axis=1)), lambda _: "every logit is minus infinity")
    if logits:
        return
    if not (lowest >= -ROUNDING and highest <= 1 + ROUNDING):
        yield _first_in_row(
            outputs,
            columns,
            (outputs < -ROUNDING) | (outputs > 1 + ROUNDING),
            "{column} is {value:.6g}, not between 0 and 1",
            "Give probabilities, not logits or percentages (logits go under --logit, or logits=)",
        )
    if whole:
        with np.errstate(invalid="ignore", over="ignore"):
            totals = outputs @ np.ones(outputs.shape[1])
        shown = ", ".join(columns[:4]) + (f" and {len(columns) - 4:,} more" if len(columns) > 4 else "")
        yield Fault(
            abs(totals - 1) > _tolerance(outputs.shape[1]),
            lambda row: f"the probabilities ({shown}) add up to {totals[row]:.4g}, not 1",
            "Give a column for every class, normalise them",
        )


def within_range(outputs: Floats, logits: bool) -> Floats:
    """Clip probabilities that rounding took just past 0 or 1."""
    if logits or not outputs.size or (outputs.min() >= 0 and outputs.max() <= 1):
        return outputs
    return np.clip(outputs, 0, 1)


def could_be_probabilities(outputs: Floats) -> bool:
    """Whether every row would pass as the probabilities of exclusive classes."""
    if not outputs.size or outputs[0].min() < -ROUNDING:  # This tells most logits at once.
        return False
    return not any(fault.rows.any() for fault in faults(outputs, (), logits=False, exclusive=True))


def are_probabilities(outputs: Floats, *, exclusive: bool) -> bool:
    """Whether these supposed logits are plainly probabilities."""
    if exclusive and outputs.shape[1] > 1:
        return outputs.size >= _NUMBERS_TO_TELL and could_be_probabilities(outputs)
    # With no sum to go by, it takes many more numbers, on both sides of one half.
    if outputs.size < _NUMBERS_TO_TELL**2:
        return False
    return bool(0 <= outputs.min() < 0.5 < outputs.max() <= 1)


def for_both_classes(outputs: Floats, place: int, logits: bool) -> Floats:
    """Return both classes' columns, given the (n, 1) column of the class at this place."""
    both = np.zeros((len(outputs), 2), order="F")
    if logits:
        both[:, place] = np.nan_to_num(outputs[:, 0], nan=np.nan, posinf=1e30, neginf=-1e30)
    else:
        both[:, place], both[:, 1 - place] = outputs[:, 0], 1 - outputs[:, 0]
    return both


def _tolerance(classes: int) -> float:
    """Wide enough for probabilities that were rounded to two decimals, whose errors mostly cancel."""
    return float(min(0.011 + 0.015 * np.sqrt(classes), 0.005 * classes + ROUNDING, 0.2))


def _first_in_row(
    outputs: Floats, columns: Sequence[str], cells: Bools, problem: str, advice: str = "Fix the row"
) -> Fault:
    def describe(row: int) -> str:
        place = int(cells[row].argmax())
        return problem.format(column=columns[place], value=outputs[row, place])

    return Fault(np.asarray(cells.any(axis=1)), describe, advice)
