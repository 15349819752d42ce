"""The flags of regression and of ready scores."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from otcp_dist.errors import InputError
from otcp_dist.settings.base import Names, Settings

AUTO, OFF = "auto", "off"
"""The words that `--adapt` takes in place of columns."""

Limits = tuple[float | None, ...]
"""One for each output, or None where it has no limit."""


def _as_entries(value: Any) -> Any:
    """Take a number or a mapping from Python or a job file, as the command line would spell it."""
    if isinstance(value, Mapping):
        return [f"{name}={limit}" for name, limit in value.items()]
    if isinstance(value, list | tuple):
        return [str(entry) for entry in value]
    return () if value is None else str(value)


def _check_entries(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        try:
            is_number = not math.isnan(float(entry.rpartition("=")[2]))
        except ValueError:
            is_number = False
        if not is_number:
            raise ValueError(f"{entry!r} is neither a number nor NAME=NUMBER")
    if sum("=" not in entry for entry in entries) > 1:
        raise ValueError("give one number for all outputs, or NAME=NUMBER for each")
    return entries


_LimitEntries = Annotated[Names, BeforeValidator(_as_entries), AfterValidator(_check_entries)]


class RegressionColumns(Settings):
    target: Names = Field((), description="The true values of a regression (default: y_*).")
    prediction: Names = Field((), description="The predictions of a regression (default: pred_*).")
    score: Names = Field((), description="Ready scores (default: s_*).")


class AdaptColumns(Settings):
    """What only a calibration chooses. The stored version remembers it."""

    adapt: Names = Field(
        (),
        description="What regions follow: auto (the predictions; the default), off, or columns and globs.",
    )
    min: _LimitEntries = Field((), description="No true value is below this: a number, or NAME=NUMBER.")
    max: _LimitEntries = Field((), description="No true value is above this: a number, or NAME=NUMBER.")

    @field_validator("adapt", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return (AUTO if value else OFF,)
        return () if value is None else value

    @field_validator("adapt")
    @classmethod
    def _off_stands_alone(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if OFF in value and len(value) > 1:
            raise ValueError("off cannot go with columns")
        return value

    @property
    def adapt_columns(self) -> tuple[str, ...]:
        """The names and globs in `--adapt`, without its two words."""
        return tuple(name for name in self.adapt if name not in (AUTO, OFF))

    @property
    def follows_predictions(self) -> bool:
        return not self.adapt or AUTO in self.adapt

    def limits(self, names: Sequence[str], columns: Sequence[str] = ()) -> tuple[Limits, Limits]:
        """Return `--min` and `--max` for outputs that go by these names, or by their true values' columns.

        >>> AdaptColumns.parse({"min": 0, "max": "share=1"}).limits(["count", "share"])
        ((0.0, 0.0), (None, 1.0))
        """
        places = {name.lower(): place for each in (columns, names) for place, name in enumerate(each)}
        places |= {name: place for place, name in enumerate(names)}
        lowest = _each_limit("--min", self.min, names, places)
        highest = _each_limit("--max", self.max, names, places)
        for name, low, high in zip(names, lowest, highest, strict=True):
            if low is not None and high is not None and low >= high:
                raise InputError(
                    f"--min of {name} is {low:g}, and its --max is {high:g}. Put the lower first."
                )
        return lowest, highest


def _each_limit(flag: str, entries: Sequence[str], names: Sequence[str], places: Mapping[str, int]) -> Limits:
    limits = [math.inf] * len(names)
    for entry in sorted(entries, key=lambda entry: "=" in entry):
        name, named, number = (part.strip() for part in entry.rpartition("="))
        place = places.get(name, places.get(name.lower()))
        if not named:
            limits = [float(number)] * len(names)
        elif place is None:
            raise InputError(f"{flag} names {name!r}, which is no output. Choose from {', '.join(names)}.")
        else:
            limits[place] = float(number)
    return tuple(limit if math.isfinite(limit) else None for limit in limits)


class RegionFit(Settings):
    reference: Literal["ball", "simplex"] | None = Field(
        None, description="For ready scores: ball if signed, simplex if lower is better."
    )
    adapt_method: Literal["affine", "scale", "neighbors"] = Field(
        "affine", description="How regions follow --adapt."
    )
    neighbors: int = Field(100, ge=8, le=2048, description="Fit rows in each local problem.")
