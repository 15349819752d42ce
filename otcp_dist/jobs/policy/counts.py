"""How many rows each model version has in each window, and which of those versions is in service."""

from collections.abc import Sequence
from typing import NamedTuple


class Count(NamedTuple):
    """The rows of one model version and window."""

    model: str | None
    window: int
    rows: int
    """Those with true values."""
    first: int
    """The earliest time."""
    digest: int
    """The sum of those rows' hashes: it follows their values, not their order or their file."""


def added(one: Count, other: Count) -> Count:
    return one._replace(
        rows=one.rows + other.rows, first=min(one.first, other.first), digest=one.digest + other.digest
    )


def in_service(counts: Sequence[Count]) -> str | None:
    """Of the models in the newest window, return the last to come, so that two do not alternate."""
    firsts = {count.model: count.first for count in reversed(counts)}
    newest = [count.model for count in counts if count.window == counts[-1].window]
    return max(newest, key=lambda model: (model is not None, firsts[model], model))
