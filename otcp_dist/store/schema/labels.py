"""Label sets and tag sets, their orderings, and their tasks."""

from otcp_dist.store.schema import Field, Record
from otcp_dist.store.schema.versions import PREDICTOR_FIELDS

_LABELS = "otcp_dist.conformal.labels"
_LOGITS = Field("bool", since=2, before=False)
_TRANSPORT = {"ranks": "rank_map", "envelope": "envelope"}

RECORDS = (
    Record(
        "classification", "otcp_dist.tasks.classification:Classification", {"logits": _LOGITS}, family="task"
    ),
    Record(
        "label_sets",
        "otcp_dist.conformal.label_sets:LabelSets",
        {
            **PREDICTOR_FIELDS,
            "ordering": "label_ordering",
            "by_label": "bool",
            "pools": Field("[text]", since=2, before=[]),
            "allow_empty": "bool",
            "logits": _LOGITS,
            "lone_class": Field("int?", since=2),
        },
        family="predictor",
    ),
    Record("lac", f"{_LABELS}.format_1:LinearLac", {}, family="label_ordering"),
    Record("aps", f"{_LABELS}.format_1:LinearAps", {}, family="label_ordering"),
    Record("label_transport", f"{_LABELS}.format_1:LinearTransported", _TRANSPORT, family="label_ordering"),
    Record("log_lac", f"{_LABELS}.orderings:Lac", {}, family="label_ordering", since=2),
    Record("log_aps", f"{_LABELS}.orderings:Aps", {}, family="label_ordering", since=2),
    Record("margin", f"{_LABELS}.orderings:Margin", {}, family="label_ordering", since=2),
    Record(
        "log_label_transport",
        f"{_LABELS}.transported:Transported",
        {**_TRANSPORT, "recalibration": "recalibration?"},
        family="label_ordering",
        since=2,
    ),
    Record(
        "recalibration",
        f"{_LABELS}.recalibration:Recalibration",
        {"temperature": "temperature", "scaling": "matrix_scaling?"},
        since=2,
    ),
    Record(
        "temperature",
        f"{_LABELS}.recalibration:Temperature",
        {"temperature": "float", "floored": "float", "doubly_logged": "float"},
        since=2,
    ),
    Record(
        "matrix_scaling",
        f"{_LABELS}.recalibration:MatrixScaling",
        {"gain": "float", "matrix": "array", "bias": "array"},
        since=2,
    ),
    Record("tags", "otcp_dist.tasks.tags:Tags", {"logits": "bool"}, family="task", since=2),
    Record(
        "tag_sets",
        "otcp_dist.conformal.tag_sets:TagSets",
        {**PREDICTOR_FIELDS, "guarantee": "text", "model": "tag_model?", "logits": "bool"},
        family="predictor",
        since=2,
    ),
    Record(
        "tag_model",
        f"{_LABELS}.tag_model:TagModel",
        {"statistics": "tag_statistics", "weights": "array"},
        since=2,
    ),
    Record(
        "tag_statistics",
        f"{_LABELS}.tag_model:TagStatistics",
        {"company": "array", "usual": "array", "shortfall": "array"},
        since=2,
    ),
)
