"""The jobs that run unattended, and their schedules."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from otcp_dist.settings.base import Location, StoreJob
from otcp_dist.settings.columns import CalibrationColumns, ColumnSettings
from otcp_dist.settings.fit import FitSettings
from otcp_dist.settings.policy import WINDOW, PolicySettings
from otcp_dist.settings.versions import GateSettings, Retention


class LateLabels(ColumnSettings):
    labels: Location | None = Field(
        None, description="The folder or glob where true values arrive, to be joined by id to --outbox."
    )
    # Not `out`: in a job file, that key is also where backtest and report write their page.
    outbox: Location | None = Field(None, description="The folder that holds the scores of arrivals.")

    @model_validator(mode="after")
    def _can_be_joined(self) -> Self:
        if self.labels and not self.outbox:
            raise ValueError("--labels are joined to the scores of arrivals, so --outbox is required")
        return self


class WatchJob(
    Retention, LateLabels, CalibrationColumns, FitSettings, PolicySettings, GateSettings, StoreJob
):
    data: Location = Field(description="Where predictions with their true values pile up.")
    time: str = Field(description="The column that holds each row's time.")

    @field_validator("window")
    @classmethod
    def _is_a_time(cls, value: str) -> str:
        if not WINDOW.findall(value)[0][1]:
            raise ValueError("a scheduled job needs a length of time, such as 6h or 1d, not a number of rows")
        return value


class RecalibrateJob(WatchJob):
    keep: int | None = Field(None, ge=0, description="Then prune all but this many of the newest versions.")


class ArrivalsJob(LateLabels, PolicySettings, StoreJob):
    inbox: Location = Field(description="The folder or glob where files of predictions arrive.")
    outbox: Location = Field(description="The folder that gets one folder of scores for each file.")
