"""Freeze a store of the current format, with inputs and outputs: `python -m tests.stores.make`.

Run it once for a new format. An archive that has been released is never made again.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import otcp_dist
from otcp_dist.store.schema import FORMAT
from tests.helpers import regression_table

KINDS = {
    **{method: ("regression", {"method": method}) for method in ("otcp", "density", "ellipsoid", "box")},
    "hard": ("regression", {"smoothing": 0, "solver": "sinkhorn"}),
    "groups": ("regression", {"group": "site"}),
    "scale": ("regression", {"adapt": "x"}),
    "neighbors": ("regression", {"adapt": "x", "adapt_method": "neighbors", "neighbors": 20}),
    "simplex": ("scores", {}),
    **{f"labels-{method}": ("labels", {"method": method}) for method in ("otcp", "lac", "aps")},
    "labels-by-class": ("labels", {"group": "label"}),
}


def tables(rows, rng):
    x, probabilities = rng.random(rows), rng.dirichlet([0.5] * 3, rows)
    errors = (rng.gamma(2, size=(rows, 2)) - 2) * (0.5 + x[:, None])
    classes = ["cat", "dog", "emu"]
    labels = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return {
        "regression": regression_table(errors, rng, x=x, site=rng.choice(["n", "s", "e"], rows)),
        "scores": pa.table({"s_a": abs(errors[:, 0]), "s_b": errors[:, 1] ** 2}),
        "labels": pa.table(labels | {"label": [rng.choice(classes, p=row) for row in probabilities]}),
    }


def fill_folder():
    rng = np.random.default_rng(1)
    history, new = tables(600, rng), tables(60, rng)
    for name, (task, options) in KINDS.items():
        otcp_dist.calibrate(history[task], "store", name=name, grid_size=32, **options)
        otcp_dist.score(new[task], "store", "out", name=name)
        pq.write_table(new[task], f"{name}.input.parquet")
        pq.write_table(pq.read_table("out"), f"{name}.output.parquet")
    shutil.rmtree("out")
    monitored = otcp_dist.monitor(new["regression"], "store", name="otcp", window=20)
    Path("windows.json").write_text(json.dumps(monitored["windows"]))


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        fill_folder()
        shutil.make_archive(str(target), "zip")
