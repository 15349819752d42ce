"""Several labels for each row: the list column `labels`, and `p_TAG` or `logit_TAG` for each tag."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otcp_dist.arrays import Array, Bools, Floats
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.labels.inputs import tag_mask
from otcp_dist.conformal.labels.tag_model import sigmoid
from otcp_dist.conformal.tag_sets import TagAssessment, TagCases, TagSets, model_if_smaller
from otcp_dist.errors import InputError
from otcp_dist.keys import Keys
from otcp_dist.settings.fit import FitSettings
from otcp_dist.tables.arrow import flags
from otcp_dist.tables.names import listing
from otcp_dist.tables.values import Values
from otcp_dist.tasks import matrices
from otcp_dist.tasks.base import SIZE, FitRows, Fitted, Stages
from otcp_dist.tasks.classifier import ClassifierTask, set_column
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows

_ROWS_TO_TELL = 100
TRUE_TAGS = "(true tags)"
"""What `evaluate` calls the number of a row's true tags, when it breaks coverage down by that."""


@dataclass(frozen=True)
class Tags(ClassifierTask[TagCases]):
    """A set of tags for each row, which holds all of its true tags, or a share of them."""

    name = "tags"
    flags = ("tags", "logit", "probability")
    methods = ("lac",)
    exclusive = False
    truth_column = "labels"

    @classmethod
    def distinct_labels(cls, values: Values, column: str) -> list[str]:
        labels: list[str] = pc.unique(values.lists(column).flatten()).to_pylist()
        return labels

    def read(self, values: Values, layout: Layout, group: Keys) -> tuple[TagCases, Bools]:
        outputs = self.read_outputs(values, layout)
        tags, known = zeros_view(outputs.shape, bool), np.zeros(len(outputs), bool)
        if matrices.has_truth(values, layout):
            tags, known = _read_tags(values, layout.truths[0], layout.names)
        return TagCases(group, outputs, tags, self.logits), known

    def read_truth(self, values: Values, layout: Layout, column: str) -> pa.Array:
        tags, known = _read_tags(values, column, layout.names)
        lists = set_column(tags, layout.names).cast(pa.list_(pa.string()))
        return lists.take(matrices.where_known(np.arange(len(known)), known))

    def contents(self, cases: TagCases) -> tuple[list[Array], list[Array]]:
        padded = np.pad(cases.tags, ((0, 0), (0, -cases.tags.shape[1] % 64)))
        words = np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.int64)
        return list(cases.outputs.T), list(words.T)

    def check(self, settings: FitSettings) -> None:
        # `otcp` is every task's default. Tags have no transport, and take it to mean `auto`.
        method = "auto" if settings.method == "otcp" else settings.method
        super().check(settings.model_copy(update={"method": method}))

    def fits_nothing(self, settings: FitSettings) -> bool:
        return settings.method == "lac"

    def fit(
        self, fit_rows: FitRows[TagCases], layout: Layout, settings: FitSettings, stages: Stages
    ) -> Fitted[TagCases]:
        model = None
        if settings.method != "lac":
            model = stages.stage("solve", model_if_smaller, fit_rows.rows.cases, settings)
        sets = TagSets(
            names=layout.names,
            confidence=settings.confidence,
            groups=fit_rows.groups,
            guarantee=settings.guarantee,
            model=model,
            logits=self.logits,
        )
        return Fitted(sets)

    def describe(self, predictor: TagSets) -> dict[str, Any]:
        return {"guarantee": predictor.guarantee}

    def output_columns(
        self, rows: Rows[TagCases], layout: Layout, assessment: TagAssessment
    ) -> dict[str, pa.Array]:
        columns = {"set": set_column(assessment.sets, layout.names)}
        if layout.has_truth:
            columns["covered"] = matrices.where_known(assessment.holds_all, rows.known)
            columns["recall"] = matrices.where_known(assessment.recall, rows.known)
            if assessment.predictor.guarantee == "all":
                columns["p_value"] = matrices.where_known(assessment.p_value, rows.known)
        return columns

    def signed_errors(self, cases: TagCases) -> Floats:
        return cases.tags - (sigmoid(cases.outputs) if cases.logits else cases.outputs)

    def breakdowns(self, layout: Layout, assessment: TagAssessment) -> dict[str, Keys | Array]:
        return {SIZE: assessment.size.astype(np.int64), TRUE_TAGS: assessment.cases.tags.sum(axis=1)}


def _read_tags(values: Values, column: str, names: tuple[str, ...]) -> tuple[Bools, Bools]:
    """Return a batch's (n, K) mask, and which rows have a list. An empty list is a row with no tags."""
    lists = values.lists(column, names)
    known = lists.is_valid().to_numpy(zero_copy_only=False)
    if _are_indicators(lists, len(names)):
        if names != tuple(map(str, range(len(names)))):
            raise InputError(
                f"{values.batch.where(0)} onwards: {column} holds a 0 or 1 for each tag, in no known order. "
                "List each row's tags instead."
            )
        tags = np.zeros((len(lists), len(names)), bool)
        tags[known] = flags(pc.is_in(lists.flatten(), pa.array(["1", "true"]))).reshape(-1, len(names))
        return tags, known
    tags, unknown = tag_mask(lists, names)
    rejected = np.zeros(len(lists), bool)
    rejected[list(unknown)] = True
    values.reject(
        rejected,
        lambda row: f"{column} has {unknown[row][:60]!r}, which is none of the tags ({listing(names)})",
        "Fix the row, add a probability column for the tag",
    )
    return tags, known


def _are_indicators(lists: pa.Array, tags: int) -> bool:
    """Whether every list has a 0 or a 1 for each tag, as the rows of a matrix do."""
    lengths = pc.unique(pc.list_value_length(lists).drop_null()).to_pylist()
    if lengths != [tags] or not set(pc.unique(lists.flatten()).to_pylist()) <= {"0", "1", "false", "true"}:
        return False
    # Of two numbered tags, [0, 1] also lists both, and a few rows may well all have both.
    if tags == 2:
        rows = {tuple(row) for row in lists.drop_null()[:_ROWS_TO_TELL].to_pylist()}
        return not rows <= {("0", "1"), ("1", "0")} or len(lists) - lists.null_count >= _ROWS_TO_TELL
    return tags > 2
