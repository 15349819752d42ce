"""Which columns mean what."""

from pydantic import Field

from otcp_dist.settings.forecast import ForecastColumns
from otcp_dist.settings.labels import LabelColumns
from otcp_dist.settings.reading import ReadingSettings
from otcp_dist.settings.regression import AdaptColumns, RegressionColumns

NO_TIME = "none"


class ColumnSettings(ReadingSettings, ForecastColumns, LabelColumns, RegressionColumns):
    """The columns of any table. Names and globs are matched whatever their case and spacing."""

    id: str | None = Field(None, description="The row identifier (default: id, or else the row's position).")
    time: str | None = Field(
        None, description="The column that holds each row's time (default: time, if it is readable), or none."
    )
    model_version: str | None = Field(None, description="The column that says which model predicted the row.")


class CalibrationColumns(AdaptColumns, ColumnSettings):
    """The columns that only a calibration chooses. The stored version remembers them."""

    group: str | None = Field(
        None, description="Give each value of this column its own threshold; 'label' gives one to each class."
    )
    block: str | None = Field(None, description="Keep rows that share this column on one side of the split.")
