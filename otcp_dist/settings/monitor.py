"""The jobs that hold regions against true values."""

from pydantic import Field

from otcp_dist.settings.base import Data, Job, Location, Names, StoreJob, VersionJob
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.policy import PolicySettings, WindowSettings
from otcp_dist.settings.versions import GateSettings


class EvaluateJob(ColumnSettings, VersionJob):
    data: Data = Field(description="A table of predictions and true values that the version has not seen.")
    by: Names = Field((), description="Also report coverage by these columns (names or globs).")
    slab: Names = Field(
        (), description="Search these numeric columns for the worst slab (default: x_* and the predictions)."
    )
    block: str | None = Field(None, description="Count rows that share this column as one, in intervals.")


class MonitorJob(ColumnSettings, WindowSettings, VersionJob):
    data: Data = Field(description="Predictions with true values; or, with --labels, the output of score.")
    labels: Data = Field(None, description="A table of true values, joined to the output of score by id.")
    replace: bool = Field(
        False, description="Restate the table's windows: drop their rows that it does not have."
    )


class HistoryJob(WindowSettings, StoreJob):
    out: Location | None = Field(
        None, description="Also write the windows to a .parquet or .csv file, or metrics to a .prom file."
    )
    prometheus: bool = Field(False, description="Print the newest figures in Prometheus's text format.")


class BacktestJob(CalibrationColumns, FitSettings, PolicySettings, GateSettings, Job):
    data: Data = Field(description="A table of past predictions and true values.")
    max_rows: int = Field(
        2_000_000, ge=1000, description="Replay an even sample of this many rows if the table has more."
    )
    out: Location | None = Field(None, description="Also write an HTML report to this file.")


class ReportJob(StoreJob):
    out: Location = Field("report.html", description="The HTML file to write.")
    version: str | int | None = Field(None, description="Give the verdict on this version, not the current.")
