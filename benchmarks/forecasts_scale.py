"""Whole `otcp` processes on a long table, against a wide one with as many values. It needs 25 GB of disk.

BENCH_LONG_ROWS sets the number of long rows.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.figures import Figure, main
from benchmarks.measure import OTCP, Run, process

_ROWS = int(os.environ.get("BENCH_LONG_ROWS", 100_000_000))
_HORIZON, _CUTOFFS, _SERIES_IN_A_FILE = 24, 20, 2084
_HOUR = 3600 * 10**6


def run(data: Path | None) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), write_tables(Path(name), _ROWS)
        for table in ("wide", "together"):  # Kernels are compiled first.
            _calibrate_and_score(folder, f"{table}/0000.parquet")
        wide = sum(run.seconds for run in _calibrate_and_score(folder, "wide"))
        for table, order in (("together", "each path's rows together"), ("scattered", "rows in no order")):
            calibrate, score = _calibrate_and_score(folder, table)
            what = f"`calibrate` then `score`, {rows:,} long rows with {order}, over a wide table"
            note = f"calibrate {calibrate.seconds:.1f} s, score {score.seconds:.1f} s; wide {wide:.1f} s"
            yield Figure(what, (calibrate.seconds + score.seconds) / wide, at_most=3, note=note)
            yield Figure("The same: peak GB", max(calibrate.gigabytes, score.gigabytes), at_most=2)


def write_tables(folder: Path, rows: int) -> int:
    """Write the same forecasts three times. Errors are skewed, and grow with the forecast and the step."""
    rng, shape = np.random.default_rng(0), (_SERIES_IN_A_FILE, _CUTOFFS, _HORIZON)
    series, cutoff, step = np.indices(shape).reshape(3, -1)
    cutoff = (480_000 + _HORIZON * cutoff) * _HOUR
    times = {"ds": (cutoff + (step + 1) * _HOUR).view("M8[us]"), "cutoff": cutoff.view("M8[us]")}
    files = max(round(rows / len(step)), 1)
    for table in ("wide", "together", "scattered"):
        (folder / table).mkdir()
    for file in range(files):
        pred = np.exp(rng.normal(3, 1, (shape[0], 1, 1)) + rng.normal(0, 0.3, shape))
        y = pred * np.exp(0.05 * rng.normal(size=shape).cumsum(axis=2) + 0.2 * rng.gumbel(size=shape))
        names = pa.array([f"series_{file * shape[0] + number}" for number in range(shape[0])])
        long = pa.table({"unique_id": names.take(series), **times, "y": y.ravel(), "pred": pred.ravel()})
        wide = {
            f"{kind}_{k}": values[..., k].ravel()
            for kind, values in (("y", y), ("pred", pred))
            for k in range(_HORIZON)
        }
        shuffled = long.take(rng.permutation(len(long)))
        for table, rows_of in (("wide", pa.table(wide)), ("together", long), ("scattered", shuffled)):
            pq.write_table(rows_of, folder / table / f"{file:04}.parquet")
    return files * len(step)


def _calibrate_and_score(folder: Path, table: str) -> tuple[Run, Run]:
    shutil.rmtree(folder / "out", ignore_errors=True)
    os.sync()
    common = (folder / table, "--store", folder / "store")
    series = () if table.startswith("wide") else ("--series", "unique_id")
    calibrate = process(OTCP, "calibrate", *common, *series, "--min", 0)
    return calibrate, process(OTCP, "score", *common, "--out", folder / "out")


if __name__ == "__main__":
    main(run)
