"""The rows that a region works on."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from otcp_dist.arrays import Array, Floats
from otcp_dist.columnar import zeros_view
from otcp_dist.conformal.adapt import Frame
from otcp_dist.conformal.adapt.framing import Framing
from otcp_dist.conformal.base import Cases
from otcp_dist.keys import Keys


@dataclass(frozen=True, eq=False)
class RegionCases(Cases):
    """The rows of a regression, or of ready scores. Matrices are float64."""

    scores: Floats
    """(n, d) `y - prediction`, or the ready scores. Zero in rows whose true values have not arrived."""
    prediction: Floats
    """(n, d). Ready scores are their own errors, so their prediction is zero."""
    features: Floats
    """(n, f) numbers that a frame may follow, with NaN for gaps: the named ones, and then the predictions."""
    texts: dict[str, Keys] = field(default_factory=dict)
    """The named features that are text, in their order."""

    @classmethod
    def of_scores(cls, scores: Floats, group: Keys | None = None, features: Floats | None = None) -> Self:
        rows = len(scores)
        return cls(
            Keys.single(rows) if group is None else group,
            scores,
            zeros_view(scores.shape),
            np.empty((rows, 0)) if features is None else features,
        )

    @property
    def text_features(self) -> list[Keys]:
        return list(self.texts.values())

    def for_calibration(self) -> Self:
        if self.features.shape[1]:
            return self
        return replace(self, prediction=zeros_view(self.scores.shape))

    def take(self, which: Array) -> Self:
        if self.features is not self.prediction:
            return super().take(which)
        # By default the features are the predictions themselves, and need no copy of their own.
        taken = replace(self, features=self.features[:, :0]).take(which)
        return replace(taken, features=taken.prediction)

    def sliced(self, rows: slice) -> Self:
        """Return a run of the rows, with no copy."""
        texts = {name: Keys(keys.names, keys.codes[rows]) for name, keys in self.texts.items()}
        group = Keys(self.group.names, self.group.codes[rows])
        return type(self)(group, self.scores[rows], self.prediction[rows], self.features[rows], texts)

    def frame(self, framing: Framing) -> Frame | None:
        return framing.frame(self.features, self.text_features, self.group)

    def in_frame(self, framing: Framing) -> Floats:
        """Return the scores as the shared shape sees them."""
        frame = self.frame(framing)
        return self.scores if frame is None else frame.to_shape(self.scores)
