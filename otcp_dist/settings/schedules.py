"""When `otcp serve` runs each job, how long it waits, and whom it tells."""

import os
import re

from pydantic import Field, SecretStr, field_validator

from otcp_dist.settings.base import Settings


def _default_webhook() -> SecretStr:
    return SecretStr(os.environ.get("OTCP_WEBHOOK", ""))


class ServeSettings(Settings):
    """The keys of a job file that only `otcp serve` reads. They are never a flow's parameters."""

    score_cron: str = Field("*/10 * * * *", description="When to score new files: a cron schedule, or off.")
    monitor_cron: str = Field("15 * * * *", description="When to count new true values.")
    recalibrate_cron: str = Field("30 2 * * *", description="When to recalibrate.")
    timezone: str = Field("UTC", description="The zone of the schedules.")
    retries: int = Field(3, ge=0, le=20, description="How often to try again after a fault that may pass.")
    retry_seconds: float = Field(30, ge=0, description="The first pause before a retry. Later ones double.")
    timeout_hours: float = Field(6, gt=0, le=10_000, description="Stop a job that has run for this long.")
    silence_hours: float | None = Field(
        None,
        gt=0,
        le=1_000_000,
        description="Tell the webhook when nothing is scored or counted for this long. Default: two windows.",
    )
    webhook: SecretStr = Field(
        default_factory=_default_webhook,
        validate_default=True,
        description="The URL that notices are posted to, or a $VARIABLE that holds it.",
    )

    @field_validator("webhook")
    @classmethod
    def _from_the_environment(cls, value: SecretStr) -> SecretStr:
        url = os.path.expandvars(value.get_secret_value())
        if url and not re.fullmatch(r"https?://[^\s$]+", url):
            raise ValueError("give an http or https URL, or a $VARIABLE that is set to one")
        return SecretStr(url)
