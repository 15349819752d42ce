"""Label sets, groups and adaptive regions at 90%."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.baselines import ellipsoid_volume
from benchmarks.figures import Figure, main
from benchmarks.tables import SEEDS, columns, geometric_mean, halves, residuals
from otcp_dist import fit_label_sets, fit_region


def run(data: Path | None) -> Iterator[Figure]:
    if data is None:
        return
    for name in ("letter", "shuttle"):
        found = {
            m: np.mean([_label_sets(data, name, s, method=m) for s in SEEDS], axis=0) for m in ("otcp", "lac")
        }
        note = "; ".join(
            f"`{method}` {size:.3f} labels, class coverage mean {mean:.3f}, worst {worst:.3f}"
            for method, (size, mean, worst) in found.items()
        )
        yield Figure(
            f"{name}: `otcp` set size over LAC's", found["otcp"][0] / found["lac"][0], 1.2, note=note
        )
    size, mean, worst = np.mean([_label_sets(data, "letter", seed, groups="label") for seed in SEEDS], axis=0)
    note = f"worst {worst:.3f}, {size:.2f} labels"
    yield Figure("letter, `--group label`: mean class coverage", mean, at_least=0.89, at_most=0.91, note=note)
    for name, target in (("house", 0.60), ("protein", 0.45), ("beijing_air", 0.08)):
        worst, _, _ = np.mean([_adaptive(data, name, seed) for seed in SEEDS], axis=0)
        yield Figure(f"{name}, `scale`: coverage of the worst fifth of any feature", worst, at_least=0.86)
        _, typical, mean = np.mean([_adaptive(data, name, seed, method="auto") for seed in SEEDS], axis=0)
        yield Figure(
            f"{name}, `scale` with `auto`: geometric mean volume over the ellipsoid's", typical, target
        )
        yield Figure("The same, arithmetic mean", mean, at_most=1)
    worst, typical, _ = _adaptive(data, "house", 0, adapt_method="neighbors")
    yield Figure(
        "house, `neighbors`: the worst fifth", worst, note=f"geometric mean volume {typical:.2f}; one seed"
    )


def _label_sets(data: Path, name: str, seed: int, **options) -> tuple[float, float, float]:
    first, second = halves(data, name, seed)
    sets = fit_label_sets(columns(first, "p_"), first["label"], seed=seed, **options)
    probabilities = columns(second, "p_")
    by_class = (
        pd.Series(sets.contains(probabilities, second["label"])).groupby(second["label"].to_numpy()).mean()
    )
    return sets.predict_set(probabilities).sum(axis=1).mean(), by_class.mean(), by_class.min()


def _adaptive(data: Path, name: str, seed: int, **options) -> tuple[float, float, float]:
    first, second = halves(data, name, seed)
    features = columns(second, "x_", "pred_")
    region = fit_region(residuals(first), features=columns(first, "x_", "pred_"), seed=seed, **options)
    covered = pd.Series(region.contains(residuals(second), features=features), second.index)
    fifths = [pd.qcut(features[name].rank(method="first"), 5, labels=False) for name in features]
    ratios = region.sizes(features=features) / ellipsoid_volume(residuals(first), seed)
    return min(covered.groupby(fifth).mean().min() for fifth in fifths), geometric_mean(ratios), ratios.mean()


if __name__ == "__main__":
    main(run)
