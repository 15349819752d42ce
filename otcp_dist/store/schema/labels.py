"""Label sets, their orderings, and their task."""

from otcp_dist.store.schema import Record
from otcp_dist.store.schema.versions import PREDICTOR_FIELDS

_METHODS = "otcp_dist.conformal.methods.labels"

RECORDS = (
    Record("classification", "otcp_dist.tasks.classification:Classification", {}, family="task"),
    Record(
        "label_sets",
        "otcp_dist.conformal.label_sets:LabelSets",
        {**PREDICTOR_FIELDS, "ordering": "label_ordering", "by_label": "bool", "allow_empty": "bool"},
        family="predictor",
    ),
    Record("lac", f"{_METHODS}:Lac", {}, family="label_ordering"),
    Record("aps", f"{_METHODS}:Aps", {}, family="label_ordering"),
    Record(
        "label_transport",
        f"{_METHODS}:Transported",
        {"ranks": "rank_map", "envelope": "envelope"},
        family="label_ordering",
    ),
)
