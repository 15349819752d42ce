"""A calibration: what one version holds."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from otcp_dist.arrays import Array
from otcp_dist.conformal.base import Assessment, Predictor
from otcp_dist.store import codec
from otcp_dist.store.facts import Details, Facts
from otcp_dist.store.upgrade import upgrade
from otcp_dist.store.versions import Store
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass(frozen=True, eq=False)
class Calibration:
    """A predictor, the layout of the table that it was calibrated on, and how that was done."""

    predictor: Predictor[Any]
    layout: Layout
    facts: Facts
    details: Details
    version: str | None = field(default=None, compare=False)
    """None until it is published."""

    @classmethod
    def load(cls, store: Store, version: str | int | None = None) -> Self:
        stored = store.read(version)
        url = store.location("versions", stored.version)
        attributes = upgrade(stored.attributes, stored.format)
        calibration: Self = codec.decode(attributes, "version", url, stored.arrays, stored.format)
        return replace(calibration, version=stored.version)

    def publish(self, store: Store, promote: bool = True) -> Self:
        measured = self.at(None)
        arrays: dict[str, Array] = {}
        attributes = codec.encode(measured, "version", arrays)
        return replace(measured, version=store.publish(arrays, attributes, promote))

    def at(self, confidence: float | None) -> Self:
        """Make another level the default and measure its sizes, once, before they are asked for by batch."""
        return replace(self, predictor=self.predictor.measured(confidence))

    def with_facts(self, **changes: Any) -> Self:
        return replace(self, facts=replace(self.facts, **changes))

    def assess(self, rows: Rows[Any], confidence: float | None = None) -> Assessment[Any]:
        return self.predictor.assess(rows.cases, confidence)
