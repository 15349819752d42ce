"""Regions, the adapters that let them follow the input, and their tasks."""

from otcp_dist.store.schema import Field, Record
from otcp_dist.store.schema.versions import PREDICTOR_FIELDS

_REGION_TASK_FIELDS = {"text_features": Field("[int]", since=2, before=[])}


def _added(name: str, holder: str, fields: dict[str, str], family: str | None = None) -> Record:
    """Return a record that came with format 2, of a class under `conformal`."""
    return Record(name, f"otcp_dist.conformal.{holder}", fields, family, since=2)


def _arrays(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "array")


RECORDS = (
    Record(
        "regression",
        "otcp_dist.tasks.regression:Regression",
        {
            **_REGION_TASK_FIELDS,
            "follows_predictions": Field("bool", since=2, before=False),
            "limits": Field("limits?", since=2),
        },
        family="task",
    ),
    Record("scores", "otcp_dist.tasks.scores:Scores", _REGION_TASK_FIELDS, family="task"),
    _added("limits", "limits:Limits", {"lowest": "[float?]", "highest": "[float?]"}),
    Record(
        "region",
        "otcp_dist.conformal.region:Region",
        {
            **PREDICTOR_FIELDS,
            "shape": "shape",
            "adapter": "adapter?",
            "feature_names": "[text]",
            "volumes": "volumes?",
            "limits": Field("limits?", since=2),
            "interior": Field("interior?", since=2),
            "group_scales": Field("group_scales?", since=2),
            "coding": Field("coding?", since=2),
            "boxes": Field("fence?", since=2),
            "mean_log_volume": Field("float", since=2, before=0.0),
            "plain": Field("region?", since=2),
            "follows_prediction": Field("bool", since=2, before=False),
            "text_features": Field("[text]", since=2, before=[]),
            "predicted_features": Field("{int}", since=2, before={}),
        },
        family="predictor",
    ),
    _added("interior", "interior:Interior", _arrays("centre", "sides", "points")),
    _added("key_table", "adapt.group_scales:KeyTable", {"names": "[text]", "rows": "array"}),
    _added("group_scales", "adapt.group_scales:GroupScales", {"table": "key_table"}),
    _added(
        "coding",
        "adapt.coding:Coding",
        {"texts": "[key_table]", "group": "key_table?", "in_group_units": "[int]"},
    ),
    _added(
        "affine",
        "adapt.affine:Affine",
        {
            "kind": "text",
            "encoding": "encoding",
            "trend": "trend",
            "network": "network",
            "discount": "discount",
        },
        family="adapter",
    ),
    _added("encoding", "adapt.encoding:Encoding", _arrays("origin", "unit", "knots", "slopes", "gapped")),
    _added(
        "trend",
        "adapt.trend:Trend",
        {**_arrays("origin", "unit", "slopes", "log_slopes"), "laws": "power_laws"},
    ),
    _added("power_laws", "adapt.trend:PowerLaws", _arrays("input", "offset", "typical", "power")),
    _added("network", "adapt.network:Network", _arrays("first", "second", "last", "root", "inverse_root")),
    _added("discount", "adapt.affine:Discount", {"share": "float", "low": "float", "high": "float"}),
    Record(
        "scale",
        "otcp_dist.conformal.adapt.scale:Scale",
        {"shift": "array", "unit": "array", "width": "int", "models": "[array]", "tilt": "float"},
        family="adapter",
    ),
    Record(
        "neighbors",
        "otcp_dist.conformal.adapt.neighbors:Neighbors",
        {
            "centre": "array",
            "unit": "array",
            "features": "array",
            "scores": "array",
            "count": "int",
            "floor": "array",
            "simplex": "bool",
            "local": "[whitening|solver]?",
        },
        family="adapter",
    ),
)
