"""The flags of classification."""

from pydantic import Field

from otcp_dist.settings.base import Names, Settings


class LabelColumns(Settings):
    label: str | None = Field(None, description="The true class (default: label).")
    probability: Names = Field((), description="The class probabilities (default: p_*).")


class LabelFit(Settings):
    allow_empty: bool = Field(False, description="Leave a label set empty, not add the top label.")
