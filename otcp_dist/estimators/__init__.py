"""scikit-learn estimators with MAPIE's verbs, around a model that is fitted already or that they train."""

from otcp_dist.estimators.classifier import OTConformalClassifier
from otcp_dist.estimators.regressor import OTConformalRegressor, PredictionRegions

__all__ = ["OTConformalClassifier", "OTConformalRegressor", "PredictionRegions"]
