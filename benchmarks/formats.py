"""What CSV input and S3 output cost, over pyarrow's own reader and over a local disk.

`--scale 0.1` runs on a tenth of the rows. The figures for S3 need `minio` on PATH.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import otcp_dist
from benchmarks.figures import Figure, main
from benchmarks.measure import seconds, skewed_scores
from tests.services import MinioServer

_CSV_ROWS = 8_000_000
_SCORED_ROWS = 1_000_000
_WRITTEN_ROWS = 1 << 17


def run(data: Path | None) -> Iterator[Figure]:
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=1)
    scale = parser.parse_known_args()[0].scale
    with tempfile.TemporaryDirectory() as folder:
        yield from from_csv(Path(folder), int(scale * _CSV_ROWS))
        if shutil.which("minio"):
            yield from to_s3(Path(folder), int(scale * _SCORED_ROWS))


def from_csv(folder: Path, rows: int) -> Iterator[Figure]:
    path, store = folder / "table.csv", folder / "csv-store"
    with pyarrow.csv.CSVWriter(path, next(_tables(1, 5)).schema) as writer:
        for table in _tables(rows, 5):
            writer.write(table)
    theirs = seconds(partial(pyarrow.csv.read_csv, path))
    for adapt in ("off", "auto"):
        jobs = {"calibrate": (2.5, {"adapt": adapt}), "evaluate": (1.6, {})}
        for name, (target, options) in jobs.items():
            ours = seconds(partial(getattr(otcp_dist, name), path, store, **options), 2)
            what = f"`{name}` on CSV over pyarrow's `read_csv`, {rows:,} rows, d=5, `--adapt {adapt}`"
            yield Figure(what, ours / theirs, target, note=f"{ours:.2f} s against {theirs:.2f} s")
    path.unlink()


def to_s3(folder: Path, rows: int) -> Iterator[Figure]:
    path, store = folder / "table.parquet", folder / "wide-store"
    with pq.ParquetWriter(path, next(_tables(1, 32)).schema, use_dictionary=False) as writer:
        for table in _tables(rows, 32):
            writer.write(table)
    server = MinioServer(folder)
    with server.up(), pytest.MonkeyPatch.context() as patch:
        bucket = server.connect(patch).url
        for adapt in ("off", "auto"):
            otcp_dist.calibrate(next(_tables(20_000, 32)), store, adapt=adapt)
            local, remote = (
                seconds(partial(otcp_dist.score, path, store, out), 2)
                for out in (folder / "out", f"{bucket}/out")
            )
            what = f"`score` to S3 over a local disk, {rows:,} rows, d=32, `--adapt {adapt}`"
            note = f"{remote:.2f} s against {local:.2f} s; MinIO shares the cores"
            yield Figure(what, remote / local, 2.5, note=note)


def _tables(rows: int, outputs: int) -> Iterator[pa.Table]:
    """Yield a table in parts. Its errors grow with its predictions."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, _WRITTEN_ROWS):
        ids = np.arange(start, min(start + _WRITTEN_ROWS, rows))
        predictions = rng.standard_normal((outputs, len(ids)))
        truths = predictions + skewed_scores(len(ids), outputs, rng).T * np.exp(predictions / 2)
        columns = {f"y_{k}": column for k, column in enumerate(truths)}
        yield pa.table({"id": ids} | columns | {f"pred_{k}": column for k, column in enumerate(predictions)})


if __name__ == "__main__":
    main(run)
