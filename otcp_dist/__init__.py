"""Optimal-transport conformal prediction: joint regions and label sets with guaranteed coverage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from otcp_dist.errors import InputError, OtcpError, SolverError

if TYPE_CHECKING:
    from otcp_dist.api.forecasts import Bands, fit_bands
    from otcp_dist.api.jobs import (
        arrivals,
        backtest,
        calibrate,
        compare,
        evaluate,
        history,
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
    from otcp_dist.api.labels import fit_label_sets, fit_tag_sets
    from otcp_dist.api.regions import fit_region
    from otcp_dist.conformal.label_sets import LabelSets
    from otcp_dist.conformal.region import Region
    from otcp_dist.conformal.tag_sets import TagSets
    from otcp_dist.estimators import OTConformalClassifier, OTConformalRegressor

__all__ = [
    "Bands",
    "InputError",
    "LabelSets",
    "OTConformalClassifier",
    "OTConformalRegressor",
    "OtcpError",
    "Region",
    "SolverError",
    "TagSets",
    "arrivals",
    "backtest",
    "calibrate",
    "compare",
    "evaluate",
    "fit_bands",
    "fit_label_sets",
    "fit_region",
    "fit_tag_sets",
    "history",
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

_HOMES = {
    "Bands": "api.forecasts",
    "LabelSets": "conformal.label_sets",
    "OTConformalClassifier": "estimators",
    "OTConformalRegressor": "estimators",
    "Region": "conformal.region",
    "TagSets": "conformal.tag_sets",
    "fit_bands": "api.forecasts",
    "fit_label_sets": "api.labels",
    "fit_region": "api.regions",
    "fit_tag_sets": "api.labels",
}
"""Where each name lives that is not a job."""


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that `otcp --help` loads nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module 'otcp_dist' has no attribute {name!r}")
    return getattr(import_module(f"otcp_dist.{_HOMES.get(name, 'api.jobs')}"), name)


def __dir__() -> list[str]:
    return __all__
