"""Regions, the adapters that let them follow the input, and their tasks."""

from otcp_dist.store.schema import Record
from otcp_dist.store.schema.versions import PREDICTOR_FIELDS

RECORDS = (
    Record("regression", "otcp_dist.tasks.regression:Regression", {}, family="task"),
    Record("scores", "otcp_dist.tasks.scores:Scores", {}, family="task"),
    Record(
        "region",
        "otcp_dist.conformal.region:Region",
        {
            **PREDICTOR_FIELDS,
            "shape": "shape",
            "adapter": "adapter?",
            "feature_names": "[text]",
            "volumes": "volumes?",
        },
        family="predictor",
    ),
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
