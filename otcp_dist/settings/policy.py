"""Windows, and the settings of a recalibration policy."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from otcp_dist.settings.base import Settings

SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
WINDOW = re.compile(rf"([1-9]\d{{0,11}})({'|'.join(SECONDS)})?")


def _as_window(value: Any) -> str:
    text = str(value).replace(" ", "").replace("_", "")
    # A capital M means months elsewhere, so it must not pass for minutes.
    match = None if text.endswith("M") else WINDOW.fullmatch(text.lower())
    if not match or int(match[1]) * SECONDS.get(match[2], 1) > 10**12:
        raise ValueError("give a length of time such as 15min, 6h, 1d or 2w, or a number of rows such as 500")
    return match[0]


class WindowSettings(Settings):
    window: Annotated[str, BeforeValidator(_as_window)] = Field(
        "1d", description="A window's length: a time such as 15min, 6h, 1d or 2w, or a number of rows."
    )


class PolicySettings(WindowSettings):
    """When to recalibrate, and on which windows."""

    policy: Literal["never", "rolling", "alarm", "controlled"] = Field(
        "controlled",
        description="Recalibrate never, every window (rolling), on an alarm, "
        "or every window with the level controller (controlled).",
    )
    warmup: int = Field(
        60,
        ge=2,
        description="How many trailing windows a calibration reads; thin streams and frames read more.",
    )
    refit_every: int = Field(30, ge=1, description="Refit the map after this many windows.")
    recent: int | None = Field(
        None,
        ge=1,
        description="How many newest windows set the threshold. Default: an eighth, or more if rows are few.",
    )
    label_delay: int = Field(0, ge=0, description="True values arrive this many windows late.")

    @model_validator(mode="after")
    def _leaves_windows_for_the_map(self) -> Self:
        if self.recent is not None and self.recent >= self.warmup:
            raise ValueError("--recent must be less than --warmup, so that windows remain to fit the map on")
        return self
