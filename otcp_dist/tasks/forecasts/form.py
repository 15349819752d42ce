"""What a version remembers of a long table, beyond its layout."""

from dataclasses import dataclass, field, replace

from otcp_dist.tasks.forecasts.spacing import Spacing

MAX_STEPS = 1_000


@dataclass(frozen=True)
class LongForm:
    series: tuple[str, ...]
    """The columns that together name a series."""
    cutoff: str | None
    """Without this column, each series has one path."""
    lowest: float | None = None
    highest: float | None = None
    """The limits on true values."""
    horizon: int = 0
    """How many steps a path may have. It is 0, and `spacing` a guess, until the table has been read."""
    spacing: Spacing = field(default_factory=Spacing)

    # The rest holds only for the table that a calibration reads, and is not stored.
    longer_paths: int = field(default=0, compare=False)
    """How many of its paths go past the horizon. They are cut, where another table's would be refused."""
    features_are_optional: bool = field(default=False, compare=False)
    """They were found and not named, so they are dropped unless they help."""

    def as_stored(self) -> "LongForm":
        return replace(self, longer_paths=0, features_are_optional=False)
