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
    **{
        method: ("regression", {"method": method, "adapt": "off"})
        for method in ("otcp", "density", "ellipsoid", "box")
    },
    "published": ("regression", {"method": "published", "grid_size": None}),
    "hard": ("regression", {"smoothing": 0, "solver": "sinkhorn"}),
    "groups": ("regression", {"group": "site"}),
    "blocks": ("regression", {"block": "visit"}),
    "limits": ("regression", {"min": -60, "max": "a=200"}),
    "frame": ("regression", {}),
    "frame-box": ("regression", {"method": "box"}),
    "features": ("regression", {"adapt": "x,site,pred_*"}),
    "scale": ("regression", {"adapt": "x", "adapt_method": "scale"}),
    "neighbors": ("regression", {"adapt": "x", "adapt_method": "neighbors", "neighbors": 20}),
    "spliced": ("mostly exact", {"adapt": "off"}),
    "simplex": ("scores", {}),
    **{f"labels-{method}": ("labels", {"method": method}) for method in ("otcp", "lac", "aps", "margin")},
    "labels-by-class": ("labels", {"group": "label"}),
    "logits": ("logits", {}),
    "tags": ("tags", {}),
    "tags-recall": ("tags", {"guarantee": "recall"}),
    "forecasts": ("forecasts", {"series": "unique_id", "min": 0}),
}


def tables(rows, rng):
    x, probabilities, predictions = (
        rng.random(rows),
        rng.dirichlet([0.5] * 3, rows),
        rng.normal(size=(rows, 2)),
    )
    errors = (rng.gamma(2, size=(rows, 2)) - 2) * (0.5 + x[:, None]) * np.exp(np.sin(2 * predictions))
    outputs = {"y": predictions + errors, "pred": predictions}
    regression = {
        f"{kind}_{name}": each[:, k] for kind, each in outputs.items() for k, name in enumerate("ab")
    }
    others = {"x": x, "site": rng.choice(["n", "s", "e"], rows), "visit": np.arange(rows) // 5}
    classes = np.array(["cat", "dog", "emu"])
    label = {"label": [rng.choice(classes, p=row) for row in probabilities]}
    predicted = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    # These logits are too sure of themselves, and two of them are swapped in part.
    logits = 3 * np.log(probabilities + 1e-9) @ [[1, 0.6, 0], [0, 1, 0], [0, 0, 1]]
    tags = [list(classes[row]) for row in rng.random((rows, 3)) < probabilities * [1, 0.5, 0.1]]
    return {
        "regression": pa.table({"id": np.arange(rows)} | regression | others),
        "mostly exact": regression_table(errors * np.column_stack([np.ones(rows), x < 0.04])),
        "scores": pa.table({"s_a": abs(errors[:, 0]), "s_b": errors[:, 1] ** 2}),
        "labels": pa.table(predicted | label),
        "logits": pa.table(
            {f"logit_{name}": each for name, each in zip(classes, logits.T, strict=True)} | label
        ),
        "tags": pa.table(predicted | {"labels": tags}),
        "forecasts": forecasts(rows, rng),
    }


def forecasts(paths, rng):
    """Paths of four steps from ten series, with skewed errors and the model's own interval."""
    cutoff, series, step = np.indices((paths // 10, 10, 4)).reshape(3, -1)
    level, spread = 10.0 * (1 + series), rng.uniform(0.1, 1, len(step))
    interval = {"model-lo-90": level * (1 - spread), "model-hi-90": level * (1 + spread)}
    truth = level * rng.gamma(spread**-2, spread**2)
    keys = {"unique_id": series, "ds": 4 * cutoff + step + 1, "cutoff": 4 * cutoff}
    return pa.table(keys | {"y": truth, "model": level} | interval)


def fill_folder():
    rng = np.random.default_rng(1)
    history, new = tables(3000, rng), tables(60, rng)
    for name, (task, options) in KINDS.items():
        otcp_dist.calibrate(history[task], "store", name=name, **{"grid_size": 32} | options)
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
