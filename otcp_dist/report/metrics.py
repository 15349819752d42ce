"""A model's standing in Prometheus's text format. It keeps its own history, so it gets the newest window."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

_OF_HISTORY = {
    "alarm": "1 if an alarm stands for the current version.",
    "confidence": "The current version's own level.",
    "controller_level": "The level that the controller asks for.",
    "rows": "Rows with true values, in all windows.",
    "pending": "Rows that await their true values, in all windows.",
    "coverage": "The coverage that was delivered, over all windows.",
}
_OF_COUNTED = {
    "coverage": "The coverage that was delivered in the newest window with true values.",
    "version_coverage": "The same at the version's own level, which the alarm tests.",
}
_OF_SERVED = {
    "confidence": "The level that was served in the newest window.",
    "mean_size": "The mean volume, or labels per set, in the newest window.",
    "mean_width": "The mean of the d-th root of the size in the newest window.",
}


def metrics_text(
    model: str, review: Mapping[str, Any], scored: datetime | None, counted: datetime | None
) -> str:
    """A figure that is not known yet is left out."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, value: float | None) -> None:
        if value is not None:
            Gauge(f"otcp_{name}", meaning, ["model"], registry=registry).labels(model).set(value)

    gauge("version", "The number of the current version.", int(review["version"][1:]))
    for key, meaning in _OF_HISTORY.items():
        gauge(key, meaning, review[key])
    served = _newest(review["windows"])
    labelled = _newest([window for window in review["windows"] if window["rows"]])
    for key, meaning in _OF_SERVED.items():
        gauge(f"window_{key}", meaning, _mean([(w[key], w["rows"] + w["pending"]) for w in served]))
    for key, meaning in _OF_COUNTED.items():
        gauge(f"window_{key}", meaning, _mean([(w[key], w["rows"]) for w in labelled]))
    if labelled:
        gauge("window_rows", "Rows with true values in that window.", sum(w["rows"] for w in labelled))
        gauge(
            "evidence", "The odds that coverage has fallen. The alarm fires at 10.", labelled[-1]["evidence"]
        )
    for name, when in {"scored": scored, "counted": counted}.items():
        gauge(
            f"last_{name}_timestamp_seconds",
            f"When rows were last {name}.",
            when.timestamp() if when else None,
        )
    return generate_latest(registry).decode()


def _newest(windows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the entries of the newest window: one for each version and level that served it."""
    return [window for window in windows if window["start"] == windows[-1]["start"]]


def _mean(weighted: Sequence[tuple[float | None, int]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None]
    return (
        sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
    )
