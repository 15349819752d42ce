"""The flags of forecasts."""

from pydantic import Field

from otcp_dist.settings.base import Names, Settings


class ForecastColumns(Settings):
    series: Names = Field(
        (), description="Read a long table of forecasts, in which these columns name each row's series."
    )
    cutoff: str | None = Field(
        None, description="With --series, the column that says when a forecast was made (default: cutoff)."
    )
