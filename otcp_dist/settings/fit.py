"""How a region is fitted."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from otcp_dist.settings.base import Confidence
from otcp_dist.settings.labels import LabelFit
from otcp_dist.settings.regression import RegionFit

Method = Literal["otcp", "density", "ellipsoid", "box", "published", "lac", "aps", "margin", "auto"]

MIN_FIT_ROWS = 8
MAX_SOLVE_CELLS = 2**26
"""The largest cost matrix. An exact solve of that size needs about 4 GB."""
PUBLISHED_FIT_ROWS = 4096
"""Method `published` solves one dense problem. At this size, that needs about 1 GB."""
MAX_PUBLISHED_FIT_ROWS = math.isqrt(MAX_SOLVE_CELLS)


class FitSettings(LabelFit, RegionFit):
    confidence: Confidence = Field(0.9, description="The share of rows to cover.")
    method: Method = Field("otcp", description="How scores are ordered; auto picks the smallest on fit rows.")
    solver: Literal["exact", "sinkhorn"] = Field("exact", description="The transport solver.")
    smoothing: Literal["auto"] | Annotated[float, Field(ge=0, le=1000)] = Field(
        "auto", description="The rank map's temperature: auto, or a number (0 is the hard map)."
    )
    fit_rows: Literal["all"] | Annotated[int, Field(ge=MIN_FIT_ROWS)] | None = Field(
        None, description="Fit on this many rows, or 'all' to solve over a whole half of the table."
    )
    chunk_rows: int | None = Field(None, ge=8, le=65_536, description="Rows in each transport problem.")
    grid_size: int | None = Field(None, ge=4, le=16_384, description="Points in the reference grid.")
    max_iterations: int | None = Field(None, ge=1, description="Fail if a solve needs more iterations.")
    seed: int = Field(0, ge=0, lt=2**63, description="Decides the split, the chunks and the grid.")

    def cells(self, outputs: int) -> int:
        """The grid's size. Smoothing interpolates between points, so it needs fewer."""
        return self.grid_size or (1024 if self.smoothing == 0 else 128 if outputs <= 2 else 256)

    @property
    def rows_per_chunk(self) -> int:
        return self.chunk_rows or max(1024, self.grid_size or 0)

    @model_validator(mode="after")
    def _solve_fits_in_memory(self) -> Self:
        if (self.grid_size or 0) * self.rows_per_chunk > MAX_SOLVE_CELLS:
            raise ValueError(
                f"A chunk of {self.rows_per_chunk:,} rows on {self.grid_size:,} grid points is too large. "
                f"Keep --chunk-rows times --grid-size at most {MAX_SOLVE_CELLS:,}"
            )
        return self

    @model_validator(mode="after")
    def _published_is_as_published(self) -> Self:
        if self.method != "published":
            return self
        if self.solver != "exact" or self.smoothing not in ("auto", 0) or self.grid_size or self.chunk_rows:
            raise ValueError(
                "Method published is one exact solve with the hard map. "
                "Leave out --solver, --smoothing, --grid-size and --chunk-rows"
            )
        if self.fit_rows == "all" or (self.fit_rows or 0) > MAX_PUBLISHED_FIT_ROWS:
            raise ValueError(
                "Method published solves one dense problem. "
                f"Keep --fit-rows at most {MAX_PUBLISHED_FIT_ROWS:,}"
            )
        return self
