"""A version's attributes, and the parts that every kind of predictor has."""

from otcp_dist.store.schema import Field, Record

PREDICTOR_FIELDS: dict[str, str | Field] = {
    "names": "[text]",
    "confidence": "float",
    "groups": "groups",
    "ladder": Field("ladder", attribute="order_statistics"),
}

RECORDS = (
    Record(
        "version",
        "otcp_dist.store.calibration:Calibration",
        {
            "region": Field("predictor", attribute="predictor"),
            "layout": "layout",
            "facts": "facts",
            "details": "details",
        },
        tagged=False,
    ),
    Record(
        "layout",
        "otcp_dist.tasks.layout:Layout",
        {
            "task": "task",
            "names": "[text]",
            "truths": "[text]",
            "predictions": "[text?]",
            "features": "[text]",
            "id": "text?",
            "group": "text?",
            "group_by_label": "bool",
            "time": "text?",
            "block": "text?",
            "model_version": "text?",
            "model_fingerprint": "text?",
            "model_features": "[text]",
        },
        tagged=False,
    ),
    Record(
        "facts",
        "otcp_dist.store.facts:Facts",
        {
            "method": "text",
            "confidence": "float",
            "rows": "int",
            "rows_fit": "int",
            "rows_threshold": "int",
            "threshold": "float",
            "pending": "int",
            "skipped": "int",
            "blocks_threshold": "int?",
            "block_width": "int?",
            "time_range": "[int]?",
            "fingerprint": "text?",
            "notes": "[text]",
            "solver": "text?",
            "grid_size": "int?",
            "chunks": "int?",
            "rows_solved": "int?",
            "transport_cost": "float?",
            "marginal_error": "float?",
            "smoothing": "float?",
            "envelope_share": "float?",
            "model_version": "text?",
            "recipe": "text?",
            "attempt": "text?",
            "map_until": "int?",
            "made_at": Field("int?", since=2),
        },
        tagged=False,
    ),
    Record("details", "otcp_dist.store.facts:Details", {"settings": "json", "profile": "json"}, tagged=False),
    Record("groups", "otcp_dist.conformal.thresholds.groups:Groups", {"names": "[text]", "grouped": "bool"}),
    Record(
        "ladder",
        "otcp_dist.conformal.thresholds.order_statistics:OrderStatistics",
        {"values": "array", "counts": "array", "starts": "array"},
    ),
)
