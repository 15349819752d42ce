"""Bands around forecasts, and their task."""

from otcp_dist.store.schema import Record
from otcp_dist.store.schema.versions import PREDICTOR_FIELDS

_BANDS = "otcp_dist.conformal.bands"
_TASK = "otcp_dist.tasks.forecasts"
_LIMITS = {"lowest": "float?", "highest": "float?"}

RECORDS = (
    Record("forecast", f"{_TASK}.task:Forecasts", {"form": "long_form"}, family="task", since=2),
    Record(
        "long_form",
        f"{_TASK}.form:LongForm",
        {"series": "[text]", "cutoff": "text?", **_LIMITS, "horizon": "int", "spacing": "spacing"},
        since=2,
    ),
    Record(
        "spacing",
        f"{_TASK}.spacing:Spacing",
        {
            "step": "int",
            "months": "int",
            "open_days": "text",
            "time_of_day": "int",
            "lead": "float",
            "numbered": "bool",
        },
        since=2,
    ),
    Record(
        "bands",
        f"{_BANDS}.predictor:BandPredictor",
        {
            **PREDICTOR_FIELDS,
            "shape": "band_shape",
            "axes": "array",
            "ranks": "rank_map",
            "step_statistics": "ladder",
            "total_statistics": "ladder",
            "examples": "example_paths?",
        },
        family="predictor",
        since=2,
    ),
    Record(
        "example_paths",
        f"{_BANDS}.examples:Examples",
        {"names": "[text]", "features": "array?"}
        | dict.fromkeys(["series", "time", "prediction", "truth"], "array"),
        since=2,
    ),
    Record(
        "band_shape",
        f"{_BANDS}.shape:BandShape",
        {
            "history": "series_history",
            "series_scale": "series_scale",
            "step_scale": "step_scale",
            **_LIMITS,
            "network": "band_network?",
            "usual_weight": "float",
            "unseen_widening": "array?",
        },
        since=2,
    ),
    Record(
        "series_history",
        f"{_BANDS}.history:History",
        dict.fromkeys(["series", "error", "absolute_error", "peaks", "paths", "sizes", "counts"], "array"),
        since=2,
    ),
    Record(
        "series_scale",
        f"{_BANDS}.series_scale:SeriesScale",
        {
            "intercept": "float",
            "slopes": "array",
            "floors": "array",
            "typical_sizes": "array",
            "typical_peaks": "array",
            "patience": "float",
        },
        since=2,
    ),
    Record(
        "step_scale",
        f"{_BANDS}.step_scale:StepScale",
        {"profile": "array", "powers": "array", "total_profile": "array"},
        since=2,
    ),
    Record(
        "band_network",
        f"{_BANDS}.network:Network",
        dict.fromkeys(["lowest", "highest", "hidden", "output", "direct"], "array"),
        since=2,
    ),
)
