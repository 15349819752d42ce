"""Optimal-transport conformal prediction: joint regions and label sets with guaranteed coverage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from otcp_dist.errors import InputError, OtcpError, SolverError

if TYPE_CHECKING:
    from otcp_dist.api import (
        arrivals,
        backtest,
        calibrate,
        compare,
        evaluate,
        fit_label_sets,
        fit_region,
        load,
        monitor,
        promote,
        prune,
        recalibrate,
        rollback,
        score,
        versions,
        watch,
        write_report,
    )
    from otcp_dist.conformal.label_sets import LabelSets
    from otcp_dist.conformal.region import Region
    from otcp_dist.estimators import OTConformalClassifier, OTConformalRegressor

__all__ = [
    "InputError",
    "LabelSets",
    "OTConformalClassifier",
    "OTConformalRegressor",
    "OtcpError",
    "Region",
    "SolverError",
    "arrivals",
    "backtest",
    "calibrate",
    "compare",
    "evaluate",
    "fit_label_sets",
    "fit_region",
    "load",
    "monitor",
    "promote",
    "prune",
    "recalibrate",
    "rollback",
    "score",
    "versions",
    "watch",
    "write_report",
]


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that `otcp --help` loads nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module 'otcp_dist' has no attribute {name!r}")
    return getattr(
        import_module("otcp_dist.estimators" if name.startswith("OTConformal") else "otcp_dist.api"), name
    )


def __dir__() -> list[str]:
    return __all__
