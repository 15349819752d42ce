"""The flags of regression and of ready scores."""

from typing import Literal

from pydantic import Field

from otcp_dist.settings.base import Names, Settings


class RegressionColumns(Settings):
    target: Names = Field((), description="The true values of a regression (default: y_*).")
    prediction: Names = Field((), description="The predictions of a regression (default: pred_*).")
    score: Names = Field((), description="Ready scores (default: s_*).")


class AdaptColumns(Settings):
    """What only a calibration chooses. The stored version remembers it."""

    adapt: Names = Field((), description="Let regions follow these numeric columns (names or globs).")


class RegionFit(Settings):
    reference: Literal["ball", "simplex"] | None = Field(
        None, description="For ready scores: ball if signed, simplex if lower is better."
    )
    adapt_method: Literal["scale", "neighbors"] = Field("scale", description="How regions follow --adapt.")
    neighbors: int = Field(100, ge=8, le=2048, description="Fit rows in each local problem.")
