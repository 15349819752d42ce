"""Windows cut a clock into equal steps. The clock is the time, or a count of rows."""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from otcp_dist.arrays import Ints
from otcp_dist.errors import InputError
from otcp_dist.settings.policy import SECONDS, WINDOW

Clock = TypeVar("Clock", int, Ints)

MAX_WINDOWS = 100_000
"""In one run."""
_FIRST_MONDAY = 4 * 86_400 * 10**6


def too_many_windows(count: int) -> InputError:
    return InputError(f"The table spans {count:,} windows or more, which is too many. Lengthen --window.")


def time_label(microseconds: int) -> str:
    return f"{np.datetime64(microseconds // 10**6, 's')}Z"


@dataclass(frozen=True)
class Windows:
    """Windows of `length` microseconds, aligned to midnight UTC (weeks to Monday), or of `length` rows.

    >>> days = Windows.parse("1d")
    >>> days.label(days.index(1_700_000_000 * 10**6))
    '2023-11-14T00:00:00Z'
    >>> Windows.parse("100").label(3)
    300
    """

    length: int
    by_time: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a `--window` that the settings have accepted."""
        count, unit = WINDOW.findall(text)[0]
        return cls(int(count) * SECONDS[unit] * 10**6, True) if unit else cls(int(count), False)

    @property
    def name(self) -> str:
        """The one spelling of this length."""
        return f"{self.length // 10**6}s" if self.by_time else str(self.length)

    @property
    def _origin(self) -> int:
        return _FIRST_MONDAY if self.by_time else 0

    def index(self, clock: Clock) -> Clock:
        return (clock - self._origin) // self.length

    def start(self, index: int) -> int:
        """Return the first clock value of a window."""
        return int(index) * self.length + self._origin

    def label(self, index: int) -> str | int:
        """Return a window's start as results show it."""
        return time_label(self.start(index)) if self.by_time else self.start(index)

    def in_words(self, index: int) -> str:
        """Return a window's start as a sentence shows it."""
        label = self.label(index)
        return label.removesuffix("T00:00:00Z") if isinstance(label, str) else f"row {label:,}"
