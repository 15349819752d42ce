"""The flags of classification and tags."""

from typing import Literal

from pydantic import Field

from otcp_dist.settings.base import Names, Settings


class LabelColumns(Settings):
    label: str | None = Field(None, description="The true class (default: label).")
    tags: str | None = Field(None, description="The list of each row's true tags (default: labels).")
    probability: Names = Field((), description="The class probabilities (default: p_*).")
    logit: Names = Field((), description="The class logits, in place of probabilities (default: logit_*).")


class LabelFit(Settings):
    allow_empty: bool = Field(False, description="Leave a label set empty, not add the top label.")
    guarantee: Literal["all", "recall"] = Field(
        "all", description="For tags: a set holds all of a row's, or that share of them on average."
    )
