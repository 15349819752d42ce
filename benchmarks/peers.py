"""Speed against the published recipe, OTT-JAX and MAPIE. Imports and compilation are not counted."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import ot
from mapie.classification import SplitConformalClassifier
from ott.tools.conformal import OTCP
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.baselines import blocked_argmax, published
from benchmarks.figures import Figure, main
from benchmarks.frame_speed import draw
from benchmarks.measure import seconds, skewed_scores
from benchmarks.tables import columns, halves, residuals
from otcp_dist import fit_label_sets, fit_region
from otcp_dist.transport.grid import reference_grid


def run(data: Path | None) -> Iterator[Figure]:
    rng = np.random.default_rng()
    yield from _calibration(skewed_scores(16_000, 2, rng))
    for d in (2, 8):
        yield from _membership(skewed_scores(16_000, d, rng), skewed_scores(4_000_000, d, rng))
    yield _with_a_frame(rng)
    if data:
        yield from _label_sets(data)
        for name in ("house", "beijing_air"):
            yield from _adaptive(data, name)


def _calibration(scores: np.ndarray) -> Iterator[Figure]:
    ours = seconds(lambda: fit_region(scores), 5)
    dense = seconds(lambda: published(scores), 1)
    note = f"{ours:.3f} s against {dense:.1f} s, with 8,000 fit rows"
    yield Figure(
        "Calibrate 16,000 rows, d=2: times faster than the dense solve", dense / ours, at_least=50, note=note
    )
    theirs = seconds(lambda: _ott(scores), 2)
    yield Figure("The same: times faster than OTT", theirs / ours, at_least=10, note=f"OTT {theirs:.1f} s")


def _ott(scores: np.ndarray, **options) -> OTCP:
    fit, rest = np.split(scores.astype(np.float32), 2)
    calibrated = OTCP(lambda x: x).fit_transport(0 * fit, fit, **options).calibrate(0 * rest, rest)
    calibrated.calibration_scores.block_until_ready()
    return calibrated


def _membership(scores: np.ndarray, new: np.ndarray) -> Iterator[Figure]:
    region, few = fit_region(scores), new[:20_000].astype(np.float32)
    ours = len(new) / seconds(lambda: region.contains(new))
    equal = {"n_target": len(region.shape.ranks.transport.grid)}
    for what, options, target in (("at its defaults", {}, 1000), ("with our grid's size", equal, None)):
        score = partial(jax.jit(_ott(scores, **options).get_scores), 0 * few, few)
        theirs = len(few) / seconds(lambda score=score: score().block_until_ready())
        note = f"{ours / 1e6:.0f}M against {theirs:,.0f} rows/s, jitted"
        yield Figure(
            f"`contains`, d={new.shape[1]}, over OTT {what}", ours / theirs, at_least=target, note=note
        )


def _with_a_frame(rng: np.random.Generator) -> Figure:
    (errors, prediction), (new, new_prediction) = draw(16_000, rng), draw(4_000_000, rng)
    region, few = fit_region(errors, prediction=prediction), new[:20_000].astype(np.float32)
    ours = len(new) / seconds(lambda: region.contains(new, prediction=new_prediction))
    score = partial(jax.jit(_ott(errors).get_scores), 0 * few, few)
    theirs = len(few) / seconds(lambda: score().block_until_ready())
    note = f"{ours / 1e6:.0f}M against {theirs:,.0f} rows/s, jitted"
    return Figure("`contains` with a frame, d=5, over OTT at its defaults", ours / theirs, None, 400, note)


class _Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def _label_sets(data: Path) -> Iterator[Figure]:
    first, second = halves(data, "letter", 0)
    probabilities, labels = (
        columns(first, "p_").to_numpy(),
        first["label"].astype("category").cat.codes.to_numpy(),
    )
    new, one_hot = np.tile(columns(second, "p_").to_numpy(), (50, 1)), np.eye(26)
    dense = published(abs(one_hot[labels] - probabilities), reference="simplex").shape.ranks
    grid, potential = dense.transport.grid.astype(float), dense.transport.potential * dense.whitening.scale[0]
    ours = len(new) / seconds(partial(fit_label_sets(probabilities, labels, method="otcp").predict_set, new))
    recipes = {
        "plain NumPy": (lambda scores: np.argmax(scores @ grid.T - potential, axis=1), 1000),
        "cache-sized blocks": (lambda scores: blocked_argmax(scores, grid, potential), None),
    }
    for what, (cells, target) in recipes.items():
        theirs = 1000 / seconds(lambda cells=cells: [cells(abs(label - new[:1000])) for label in one_hot])
        note = f"{ours / 1e6:.1f}M against {theirs:,.0f} rows/s"
        yield Figure(
            f"letter: `otcp` sets over the published recipe by label, in {what}",
            ours / theirs,
            at_least=target,
            note=note,
        )
    mapie = SplitConformalClassifier(
        _Given().fit(probabilities, labels), 0.9, conformity_score="lac", prefit=True
    )
    theirs = seconds(partial(mapie.conformalize(probabilities, labels).predict_set, new))
    ours = seconds(partial(fit_label_sets(probabilities, labels, method="lac").predict_set, new))
    yield Figure(
        "letter: LAC sets over MAPIE's",
        theirs / ours,
        at_least=2,
        note=f"{len(new) / ours / 1e6:.0f}M rows/s",
    )


def _adaptive(data: Path, name: str) -> Iterator[Figure]:
    first, second = (half[:30_000] for half in halves(data, name, 0))
    scores, features = residuals(first), columns(first, "x_", "pred_").fillna(0).to_numpy()
    new, inputs = residuals(second), columns(second, "x_", "pred_").fillna(0).to_numpy()
    spread, grid = features.std(axis=0), reference_grid(100, scores.shape[1]).astype(float)
    tree, standard = KDTree(features[: len(scores) // 2] / spread), scores / scores.std(axis=0)

    def loop() -> None:
        for score, near in zip(new[:500], tree.query(inputs[:500] / spread, 100)[1], strict=True):
            potential = ot.solve(ot.dist(grid, standard[near]) / 2).potentials[0]
            np.argmin(((grid - score) ** 2).sum(axis=1) / 2 - potential)

    theirs = 500 / seconds(loop)
    for method, copies, rows, target in (("neighbors", 1, 6000, 3), ("scale", 20, None, 300)):
        region = fit_region(scores, features=features, adapt_method=method)
        more, more_inputs = (np.tile(array[:rows], (copies, 1)) for array in (new, inputs))
        ours = len(more) / seconds(partial(region.contains, more, features=more_inputs))
        note = f"{ours:,.0f} against {theirs:,.0f} rows/s"
        yield Figure(
            f"{name}: `{method}` over a loop of `ot.solve`, k=100", ours / theirs, at_least=target, note=note
        )


if __name__ == "__main__":
    main(run)
