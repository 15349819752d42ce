"""The jobs that manage a model's versions."""

from pydantic import Field

from otcp_dist.settings.base import Data, Settings, StoreJob
from otcp_dist.settings.columns import ColumnSettings
from otcp_dist.settings.policy import WindowSettings


class GateSettings(WindowSettings):
    """What counts as a gross failure of a candidate."""

    gate_shortfall: float = Field(
        0.02, ge=0, le=1, description="Refuse a candidate that clearly covers this much less than its level."
    )
    gate_size: float = Field(
        3, ge=1, description="Refuse one this many times the current version's size at equal coverage."
    )
    gate_width: float = Field(
        10,
        ge=1,
        description="Refuse a region this many times as wide, or as narrow, as the last sound versions'.",
    )


class PromoteJob(ColumnSettings, GateSettings, StoreJob):
    version: str | int = Field(description="The version to make current, such as v3.")
    gate: Data = Field(None, description="First try it on this table of rows that it has not seen.")
    reason: str = Field("", max_length=1000, description="Why, for the log.")


class RollbackJob(StoreJob):
    reason: str = Field("", max_length=1000, description="Why, for the log.")


class Retention(Settings):
    label_days: float = Field(
        30,
        ge=0,
        le=36_500,
        description="True values may come this many days late. Pruning spares the versions that await them.",
    )
    history_days: float | None = Field(
        None,
        ge=0,
        le=365_000,
        description="When pruning, keep only the totals of windows older than this many days.",
    )


class PruneJob(Retention, StoreJob):
    keep: int = Field(10, ge=0, description="Spare this many of the newest versions.")
    dry_run: bool = Field(False, description="Only say what would be deleted.")
