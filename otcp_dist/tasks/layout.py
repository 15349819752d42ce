"""A layout says which column plays which part. A stored version remembers it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from otcp_dist.tables.model import Model

if TYPE_CHECKING:
    from otcp_dist.tasks.base import Task


@dataclass(frozen=True)
class Layout:
    """The columns of one task. `truths` and `predictions` are in the order of `names`."""

    task: Task[Any]
    names: tuple[str, ...]
    """The outputs, the classes or the scores."""
    truths: tuple[str, ...] = ()
    """The true values, the label column or the ready scores. Empty if the table has predictions only."""
    predictions: tuple[str | None, ...] = ()
    """Predictions or probabilities. Of two classes one may have None: it gets what the other leaves."""
    features: tuple[str, ...] = ()
    """The columns that the regions follow."""
    id: str | None = None
    group: str | None = None
    group_by_label: bool = False
    """Each class is a group. `group` is then None."""
    time: str | None = None
    block: str | None = None
    model_version: str | None = None
    model_fingerprint: str | None = None
    model_features: tuple[str, ...] = ()

    # The rest belongs to one run, and is not stored: a model is never loaded on a store's word.
    model: Model | None = field(default=None, compare=False)
    extra: tuple[str, ...] = field(default=(), compare=False)
    skip_invalid: bool = field(default=False, compare=False)
    time_is_unnamed: bool = field(default=False, compare=False)
    """`time` was found by its name, and not asked for."""

    @property
    def has_truth(self) -> bool:
        return bool(self.truths)

    @property
    def grouped(self) -> bool:
        return self.group is not None or self.group_by_label

    def carrying(self, columns: Iterable[str]) -> Layout:
        """Also read these columns, into `Rows.extra` under the names given here."""
        return replace(self, extra=tuple(dict.fromkeys([*self.extra, *columns])))
