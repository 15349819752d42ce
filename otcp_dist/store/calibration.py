"""A calibration: a region, the layout of its table, and facts about how it was made."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from otcp_dist.arrays import Array
from otcp_dist.conformal import state
from otcp_dist.conformal.base import Assessment, Cases, Predictor, Wanted
from otcp_dist.conformal.thresholds.groups import Groups
from otcp_dist.store.versions import Store
from otcp_dist.tables.arrow import from_codes, from_numpy, to_numpy
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True)
class Calibration:
    region: Predictor
    layout: Layout
    facts: dict[str, Any]
    version: str | None = None

    @classmethod
    def load(cls, store: Store, version: str | int | None = None) -> Self:
        stored = store.read(version)
        region = state.rebuild(stored.attributes["region"], stored.arrays)
        facts = stored.attributes["facts"] | stored.attributes["details"]
        return cls(region, Layout.from_json(stored.attributes["layout"]), facts, stored.version)

    def publish(self, store: Store, promote: bool = True) -> Self:
        region = self.region.measured()
        arrays: dict[str, Array] = {}
        # The log repeats `facts` for listings, so the bulky ones stay in the version alone.
        details = {name: value for name, value in self.facts.items() if name in ("profile", "settings")}
        attributes = {
            "region": state.flatten(region, arrays),
            "layout": self.layout.to_json(),
            "facts": {name: value for name, value in self.facts.items() if name not in details},
            "details": details,
        }
        return replace(self, region=region, version=store.publish(arrays, attributes, promote))

    def at(self, confidence: float | None) -> Self:
        """Make another level the default and measure its sizes, once, before they are asked for by batch."""
        return replace(self, region=self.region.measured(confidence))

    def assess(
        self,
        rows: Rows,
        confidence: float | None = None,
        *,
        rank: bool = False,
        size: bool = False,
        bounds: bool = False,
        p_value: bool = False,
        value: bool = False,
    ) -> Assessment:
        return self.region.assess(
            cases_of(rows, self.region.groups), confidence, Wanted(p_value, rank, size, bounds, value)
        )


def cases_of(rows: Rows, groups: Groups) -> Cases:
    codes: Array = np.zeros(len(rows), np.int32)
    if groups.grouped and rows.group is not None:
        encoded = pc.dictionary_encode(rows.group, null_encoding="encode")
        codes = groups.codes(encoded.dictionary.to_pylist())[to_numpy(encoded.indices)]
    return Cases(codes, rows.scores, rows.prediction, rows.label, rows.features)


def group_sizes(layout: Layout, rows: Rows) -> Counter[str | None]:
    """Count each group's rows that have true values."""
    if layout.group_by_label and rows.label is not None:
        names = from_codes(rows.label[rows.known], layout.names)
    else:
        names = rows.group.filter(from_numpy(rows.known))
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(names).to_pylist()})
