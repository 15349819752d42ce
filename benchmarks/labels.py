"""Label sets, a threshold for each class, and tag sets, against the textbook methods and MAPIE.

`--only sizes` and `--only speed` run one part. `--seeds N` scales the first down.
"""

import argparse
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.figures import Figure, main
from benchmarks.measure import seconds
from benchmarks.tables import columns, halves
from otcp_dist import OTConformalRegressor, fit_label_sets, fit_tag_sets

LEVELS = (0.9, 0.95, 0.99)


def run(data: Path | None) -> Iterator[Figure]:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["sizes", "speed"])
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_known_args()[0]
    if options.only != "speed":
        seeds = range(options.seeds)
        if data:
            yield from _against_lac(data, seeds)
            yield from _real_classes(data, seeds[:5])
            yield from _tags(data, seeds)
        yield from _many_classes(seeds[:3])
    if options.only != "sizes":
        yield from _speed(data)


def _least_probability(true: np.ndarray, level: float) -> float:
    """The textbook threshold, in float64, on the probabilities of all calibration rows' true labels."""
    return np.sort(true)[-math.ceil((len(true) + 1) * level - 1e-9)]


def _classified(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the classifier's outputs, its probabilities, and each label's place."""
    outputs = columns(table, "p_", "logit_")
    matrix = outputs.to_numpy(float)
    places = pd.Index([name.split("_", 1)[1] for name in outputs]).get_indexer(table["label"])
    return outputs, softmax(matrix, axis=1) if outputs.columns[0].startswith("logit_") else matrix, places


def _against_lac(data: Path, seeds: range) -> Iterator[Figure]:
    ratios = []
    for name in ("letter_logits", "letter"):
        for level in LEVELS:
            ours, lac, coverage = np.mean([_sizes(data, name, level, seed) for seed in seeds], axis=0)
            ratios.append(ours / lac)
            note = f"{ours:.2f} against {lac:.2f} labels; coverage {coverage:.3f}"
            yield Figure(f"{name} at {level}: default set size over LAC's", ours / lac, 1.03, note=note)
    yield Figure("The mean of those six", np.mean(ratios), at_most=1.0)


def _sizes(data: Path, name: str, level: float, seed: int) -> tuple[float, float, float]:
    first, second = halves(data, name, seed)
    (outputs, chances, places), (new, new_chances, new_places) = _classified(first), _classified(second)
    sets = fit_label_sets(outputs, first["label"], level, seed=seed).predict_set(new)
    lac = new_chances >= _least_probability(chances[np.arange(len(places)), places], level)
    return sets.sum(axis=1).mean(), lac.sum(axis=1).mean(), sets[np.arange(len(sets)), new_places].mean()


def _real_classes(data: Path, seeds: range) -> Iterator[Figure]:
    for name, limits in (("letter", {"at_least": 0.89, "at_most": 0.91}), ("shuttle", {})):
        found = []
        for seed in seeds:
            first, second = halves(data, name, seed)
            sets = fit_label_sets(columns(first, "p_"), first["label"], groups="label", seed=seed)
            covered = pd.Series(sets.contains(columns(second, "p_"), second["label"]), second.index)
            by_class = covered.groupby(second["label"]).mean()
            found.append(
                [by_class.mean(), by_class.min(), sets.predict_set(columns(second, "p_")).sum(1).mean()]
            )
        mean, worst, size = np.mean(found, axis=0)
        note = f"worst {worst:.3f}, {size:.2f} labels"
        yield Figure(f"{name}, `--group label`: mean class coverage", mean, **limits, note=note)


def _network(rng: np.random.Generator, skill: np.ndarray, rows_a_class: int) -> tuple[np.ndarray, np.ndarray]:
    """An overconfident network, some of whose classes are much harder than others."""
    labels = rng.permutation(np.repeat(np.arange(len(skill)), rows_a_class))
    logits = rng.standard_normal((len(labels), len(skill)), np.float32)
    logits[np.arange(len(labels)), labels] += skill[labels]
    return 8 * logits, labels


def _many_classes(seeds: range) -> Iterator[Figure]:
    skill, found = np.linspace(2.5, 5.5, 1000), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        (logits, labels), (new, new_labels) = _network(rng, skill, 50), _network(rng, skill, 20)
        sets = fit_label_sets(logits=logits, labels=labels, groups="label", seed=seed).predict_set(new)
        true = softmax(logits.astype(float), axis=1)[np.arange(len(labels)), labels]
        least = np.array([_least_probability(true[labels == label], 0.9) for label in range(len(skill))])
        textbook = softmax(new.astype(float), axis=1) >= least
        hardest = sets[np.arange(len(new)), new_labels][new_labels < len(skill) // 10].mean()
        found.append([hardest, sets.sum(axis=1).mean(), textbook.sum(axis=1).mean()])
    hardest, ours, textbook = np.mean(found, axis=0)
    yield Figure(
        "1,000 classes of 50 rows, `--group label`: the hardest tenth's coverage", hardest, at_least=0.89
    )
    note = f"{ours:.1f} against {textbook:.1f} labels"
    yield Figure("The same: set size over classwise LAC's", ours / textbook, at_most=1.1, note=note)


def _tagged(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    chances = columns(table, "p_")
    names = np.array([name.removeprefix("p_") for name in chances])
    return chances.to_numpy(float), np.array([np.isin(names, list(row)) for row in table["labels"]])


def _mapie_sets(chances: np.ndarray, true: np.ndarray, new: np.ndarray, **options) -> np.ndarray:
    from mapie.risk_control import MultiLabelClassificationController

    controller = MultiLabelClassificationController(np.asarray, method="crc", target_level=0.9, **options)
    return controller.calibrate(chances, true.astype(int)).predict(new)[:, :, 0]


def _our_sets(chances: np.ndarray, true: np.ndarray, new: np.ndarray, **options) -> np.ndarray:
    return fit_tag_sets(chances, true, **options).predict_set(new)


def _tags(data: Path, seeds: range) -> Iterator[Figure]:
    whole, recall = [], []
    for seed in seeds:
        (chances, true), (new, new_true) = map(_tagged, halves(data, "bibtex_tags", seed))
        sets = _our_sets(chances, true, new, seed=seed)
        plain = new >= _least_probability(np.where(true, chances, 1).min(axis=1), 0.9)
        whole.append(
            [sets.sum(axis=1).mean(), plain.sum(axis=1).mean(), (sets >= new_true).all(axis=1).mean()]
        )
        if seed < 3:  # MAPIE takes seconds.
            sets = _our_sets(chances, true, new, seed=seed, guarantee="recall")
            # Its default grid of steps of 0.01 is far too coarse for these probabilities.
            fine = _mapie_sets(chances, true, new, predict_params=np.geomspace(1e-4, 1e-2, 100))
            held = (sets & new_true).sum(axis=1) / new_true.sum(axis=1)
            sizes = [each.sum(axis=1).mean() for each in (sets, _mapie_sets(chances, true, new), fine)]
            recall.append([*sizes, held.mean()])
    ours, plain, coverage = np.mean(whole, axis=0)
    note = f"{ours:.1f} against {plain:.1f} tags; coverage {coverage:.3f}"
    yield Figure("bibtex_tags, all tags held: set size over one threshold's", ours / plain, 0.85, note=note)
    ours, default, fine, held = np.mean(recall, axis=0)
    note = f"{ours:.1f} against {fine:.1f} tags ({default:.1f} on its default grid); recall {held:.3f}"
    yield Figure("bibtex_tags, recall: set size over MAPIE's on a fine grid", ours / fine, 1.0, note=note)


def _speed(data: Path | None) -> Iterator[Figure]:
    from mapie.regression import SplitConformalRegressor
    from sklearn.linear_model import LinearRegression

    rng = np.random.default_rng(0)
    X = rng.normal(size=(11_000, 5))
    y = X.sum(axis=1) + rng.normal(size=len(X))
    model, rows = LinearRegression().fit(X[:1000], y[:1000]), (X[1000:], y[1000:])
    ours = seconds(lambda: OTConformalRegressor(model, adapt=False).conformalize(*rows), 20)
    theirs = seconds(lambda: SplitConformalRegressor(model, prefit=True).conformalize(*rows), 20)
    what = "The wrapper's `conformalize` over MAPIE's: one output, 10,000 rows, `adapt=False`"
    yield Figure(what, ours / theirs, at_most=10, note=f"{1000 * ours:.1f} against {1000 * theirs:.1f} ms")
    for classes, count in ((10, 1_000_000), (1000, 20_000)):
        logits, labels = _network(rng, np.full(classes, 3.0), count // classes)
        calibrate = partial(fit_label_sets, logits=logits, labels=labels)
        speed = count / seconds(partial(calibrate().predict_set, logits))
        note = f"calibrating {count:,} rows takes {seconds(calibrate, 1):.2f} s"
        yield Figure(f"Label sets from {classes:,} logits: rows a second", speed, note=note)
    if data:
        (chances, true), (new, _) = map(_tagged, halves(data, "bibtex_tags", 0))
        ours = seconds(partial(_our_sets, chances, true, new, guarantee="recall"))
        theirs = seconds(partial(_mapie_sets, chances, true, new))
        note = f"{ours:.2f} against {theirs:.2f} s, to calibrate and predict"
        yield Figure("bibtex_tags, recall: speed over MAPIE's", theirs / ours, at_least=2, note=note)


if __name__ == "__main__":
    main(run)
