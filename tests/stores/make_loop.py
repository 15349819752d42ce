"""Freeze a store that the scheduled jobs made, with what they said of it: `python -m tests.stores.make_loop`.

Run it once for a new format. An archive that has been released is never made again.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import otcp_dist
from otcp_dist.store.schema import FORMAT
from tests.helpers import write
from tests.streams import DAY, START, label_table, stream

POLICY = {"time": "time", "warmup": 16, "recent": 4, "group": "site", "grid_size": 32}
ROWS_A_DAY = 240


def days(rng, count, first, scale=1.0):
    sites = np.resize(["north", "south"], count * ROWS_A_DAY)
    return stream(rng, count, first, ROWS_A_DAY, scale=scale, site=sites)


def serve_a_regression(rng):
    """Calm days, a drift, a refused candidate, and two scored days of which one and a half have labels."""
    for first, count, scale in [(0, 16, 1.0), (16, 5, 1.0), (21, 5, 1.8)]:
        write(days(rng, count, first, scale), Path(f"data/{first}.parquet"))
        otcp_dist.recalibrate("data", "store", name="demand", **POLICY)
    otcp_dist.calibrate(days(rng, 4, 100, 50.0), "store", name="demand", promote=False, grid_size=32)
    otcp_dist.promote("v4", "store", name="demand", gate=days(rng, 4, 104, 1.8))
    served = days(rng, 2, 26, 1.8)
    write(served.drop_columns(["y_a", "y_b"]), Path("inbox/new.parquet"))
    truths = served.select(["id", "y_a", "y_b"])
    write(truths.slice(0, 360), Path("labels/early.parquet"))
    write(truths.slice(360), Path("late.parquet"))
    otcp_dist.arrivals("store", name="demand", inbox="inbox", outbox="outbox", time="time")
    return otcp_dist.monitor("outbox/new.parquet.scores", "store", name="demand", labels="labels")


def monitor_a_classifier(rng):
    """Two lengths of window, each with a history of its own."""
    otcp_dist.calibrate(label_table(rng, 1000), "store", name="animals", grid_size=32)
    table = label_table(rng, 1400, time=START + np.arange(1400) * DAY // 100)
    otcp_dist.monitor(table, "store", name="animals", time="time", window="1w")
    return otcp_dist.monitor(table, "store", name="animals", time="time", window="1d")


def fill_folder():
    rng = np.random.default_rng(1)
    monitored = {"demand": serve_a_regression(rng), "animals": monitor_a_classifier(rng)}
    expected = {
        name: {"monitor": result, "versions": otcp_dist.versions("store", name=name)}
        for name, result in monitored.items()
    }
    Path("expected.json").write_text(json.dumps(expected))
    for version in ("v1", "v2", "v3", "v4"):
        otcp_dist.score("inbox", "store", "out", name="demand", version=version)
        pq.write_table(pq.read_table("out"), f"{version}.output.parquet")
    shutil.rmtree("out")


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}-loop")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        fill_folder()
        shutil.make_archive(str(target), "zip")
