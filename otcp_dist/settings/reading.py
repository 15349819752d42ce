"""How a table is read: the model that predicts for it, and values that a file leaves ambiguous."""

from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from otcp_dist.settings.base import Location, Names, Settings


class ReadingSettings(Settings):
    model: Location | None = Field(
        None, description="Predict with this model: module:attribute, or a saved model that you trust."
    )
    features: Names = Field(
        (), description="The columns that --model takes (default: those it was fitted on)."
    )
    skip_invalid: bool = Field(False, description="Drop and count rows with bad values, and carry on.")
    delimiter: str | None = Field(None, description="What separates a CSV file's cells (default: detected).")
    decimal: Literal[".", ","] | None = Field(
        None,
        description="The decimal mark of numbers written as text (default: a comma only with semicolons).",
    )
    encoding: str = Field("utf-8", description="The text encoding of CSV files.")
    time_format: str | None = Field(
        None,
        description="A pattern for times, such as %d/%m/%Y; s, ms, us or ns since 1970; or excel.",
    )
    timezone: str = Field("UTC", description="The zone of times that name none, such as Europe/Paris.")
    sparse_zarr: bool = Field(False, description="Read a chunk that a Zarr table lacks as its fill value.")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", r"\t") else value
        if value is not None and (len(value.encode()) != 1 or value in '\r\n"'):
            raise ValueError("give one ASCII character, or the word tab")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding; try cp1252 or utf-16") from None
        return value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        try:
            return value if value == "UTC" else ZoneInfo(value).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{value!r} is not a time zone; give a name such as Europe/Paris") from None
