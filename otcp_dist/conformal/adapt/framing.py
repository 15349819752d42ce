"""All that stands between a row's errors and the shared shape: its group's scales, and then an adapter."""

from collections.abc import Sequence
from dataclasses import dataclass

from otcp_dist.arrays import Floats
from otcp_dist.conformal.adapt import Adapter, Frame
from otcp_dist.conformal.adapt.coding import Coding
from otcp_dist.conformal.adapt.group_scales import GroupScales
from otcp_dist.keys import Keys


@dataclass(frozen=True)
class Framing:
    group_scales: GroupScales | None = None
    coding: Coding | None = None
    adapter: Adapter | None = None

    def frame(self, numbers: Floats, texts: Sequence[Keys], group: Keys) -> Frame | None:
        """Return the rows' frames, or None if the shape sees their errors as they are."""
        outer = None if self.group_scales is None else self.group_scales.frame(group)
        if self.adapter is None:
            return outer
        inner = self.adapter.frame(self.inputs(numbers, texts, group))
        return inner if outer is None else inner.inside(outer)

    def inputs(self, numbers: Floats, texts: Sequence[Keys], group: Keys) -> Floats:
        """Return what the adapter looks at."""
        if self.coding is None:
            return numbers
        return self.coding(numbers, texts, group, self.levels(group))

    def levels(self, group: Keys) -> Floats | None:
        return None if self.group_scales is None else self.group_scales.levels(group)
