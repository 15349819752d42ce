"""Find a long table's columns, as statsforecast, mlforecast and neuralforecast name them."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.tables.names import Columns, listing, loose
from otcp_dist.tables.table import Table
from otcp_dist.tasks.forecasts.output import carried_name

MAX_FEATURES = 8
"""Each series keeps the usual size of each, and there may be a million series."""

_INTERVAL = re.compile(r"(?P<model>.*)-(?P<end>lo|hi)-(?P<level>\d+(\.\d+)?)")
_NEVER_PREDICTIONS = re.compile(
    r"id|index|level_0|fold|window|step|horizon|h|__index_level_\d+__|unnamed:?_0|"
)


def one(columns: Columns, patterns: Sequence[str], flag: str) -> str:
    found = [column for _, column in columns.select(patterns, flag)]
    if len(found) > 1:
        raise InputError(
            f"{flag} names {listing(found)}, and a long table takes one. Calibrate each under its own --name."
        )
    return found[0]


def find_time(columns: Columns, settings: ColumnSettings, remembered: str = "ds") -> str:
    if settings.time:
        return columns.require(settings.time, "Check --time. A forecast's steps need their times.")
    found = columns.find(remembered) or columns.find("ds") or columns.find("time")
    return found or columns.require(remembered, "Name the column of the steps' times with --time.")


def find_cutoff(columns: Columns, settings: ColumnSettings, remembered: str | None = None) -> str | None:
    if settings.cutoff:
        return columns.require(settings.cutoff, "Check --cutoff.")
    return columns.find(remembered or "cutoff") or columns.find("cutoff")


def find_carried(columns: Columns, name: str) -> str | None:
    """Find a column in a user's table, or in the output of `score`, which may have had to rename it."""
    return columns.find(carried_name(name)) or columns.find(name)


def find_prediction(table: Table, settings: ColumnSettings, taken: Collection[str | None]) -> str:
    """Return the flag's column, or `pred`, or else the only numeric column that has no other part."""
    if settings.prediction:
        return one(table.columns, settings.prediction, "--prediction")
    named = table.columns.find("pred")
    if named:
        return named
    candidates = [
        name
        for name in _numeric_columns(table)
        if name not in taken and not (_INTERVAL.fullmatch(name) or _NEVER_PREDICTIONS.fullmatch(loose(name)))
    ]
    if not candidates:
        raise table.columns.missing("pred", "Add the forecasts, or name their column with --prediction.")
    if len(candidates) > 1:
        raise InputError(
            f"{table.name}: each of {listing(candidates)} could be the prediction. Choose with --prediction."
        )
    return candidates[0]


def _numeric_columns(table: Table) -> list[str]:
    # Text files hold their numbers as text.
    textual = {name for piece in table.partitions[0].pieces for name in piece.numeric}
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return [
        field.name
        for field in table.schema
        if field.name in textual or any(test(field.type) for test in kinds)
    ]


def own_interval(columns: Columns, prediction: str, confidence: float) -> tuple[str, ...]:
    """Return the ends of the model's own interval whose level is nearest, if it has any.

    >>> own_interval(Columns(["M", "M-lo-95", "M-lo-80", "M-hi-80", "M-hi-95", "N-lo-90"], "cv"), "M", 0.9)
    ('M-lo-95', 'M-hi-95')
    """
    model = prediction.removesuffix("-median")
    ends = [match for match in map(_INTERVAL.fullmatch, columns.names) if match and match["model"] == model]
    if not ends:
        return ()
    level = min((end["level"] for end in ends), key=lambda level: abs(float(level) - 100 * confidence))
    return tuple(end.string for end in ends if end["level"] == level)
