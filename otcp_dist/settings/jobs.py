"""The jobs that make and apply versions."""

from pydantic import Field

from otcp_dist.settings.base import Data, Job, Location, StoreJob, VersionJob
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings


class CalibrateJob(CalibrationColumns, FitSettings, StoreJob):
    data: Data = Field(description="Predictions and true values, on rows that the model was not trained on.")
    promote: bool = Field(True, description="Make the new version current.")


class ScoreJob(ColumnSettings, VersionJob):
    data: Data = Field(description="Predictions, with or without true values.")
    out: Location = Field(description="The folder to write Parquet to.")
    follow_controller: bool = Field(
        False, description="Score at the level that monitor's controller has reached."
    )


class CompareJob(CalibrationColumns, FitSettings, Job):
    data: Data = Field(description="Predictions and true values, on rows that the model was not trained on.")


class DemoJob(Job):
    dir: Location = Field(description="The folder to write everything to.")
    rows: int = Field(ge=10_000, description="How many rows to calibrate on.")
