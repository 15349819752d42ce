import numpy as np
import pytest

import otcp_dist
from otcp_dist.demo.synthetic import mixture_residuals
from tests.helpers import regression_table


def test_compare_lists_every_method_on_the_same_rows(rng):
    found = otcp_dist.compare(regression_table(mixture_residuals(6000, rng)))["methods"]
    size = {row["method"]: row["mean_size"] for row in found}
    assert size.keys() == {"otcp", "density", "ellipsoid", "box", "auto"}
    assert size["otcp"] < size["ellipsoid"]
    assert len({row["rows"] for row in found}) == 1
    assert all(0.86 < row["coverage"] < 0.94 for row in found)


def test_the_box_has_the_narrowest_bounds_and_a_plain_region_a_weak_slab(rng):
    x = rng.random(8000)
    table = regression_table(rng.normal(size=(8000, 2)) * np.exp(2 * x[:, None]), x_hard=x)
    found = {row["method"]: row for row in otcp_dist.compare(table, grid_size=32)["methods"]}
    assert found["box"]["bounds_width"] == pytest.approx(found["box"]["mean_width"], rel=1e-3)
    assert found["box"]["bounds_width"] < found["ellipsoid"]["bounds_width"]
    assert all(row["worst_slab"] < 0.8 for row in found.values())


def test_label_sets_are_compared_by_single_labels_and_worst_classes(rng):
    probabilities = rng.dirichlet([3, 1, 0.1], 4000)
    labels = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((4000, 1))).sum(axis=1)
    table = {"label": labels} | {f"p_{k}": column for k, column in enumerate(probabilities.T)}
    found = {row["method"]: row for row in otcp_dist.compare(table, grid_size=32)["methods"]}
    assert found.keys() == {"lac", "aps", "margin", "otcp", "auto"}
    lac = found["lac"]
    assert lac["single_label_share"] == pytest.approx(2 - lac["mean_size"], abs=0.02)
    assert lac["worst_classes"] < 0.6 < lac["coverage"]
