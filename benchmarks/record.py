"""What the exact record costs: `python -m benchmarks.record`. `--share 0.1` scales it down."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import otcp_dist
from benchmarks.figures import Figure, main
from benchmarks.measure import OTCP, process, seconds
from otcp_dist.demo.synthetic import mixture_residuals, prediction_table

_START = np.datetime64("2010-01-01", "s")
_HOUR, _DAY, _YEAR_HOURS = 3600, 86_400, 8760


def timed_table(rows: int, first_row: int, seconds_a_row: float, rng: np.random.Generator) -> pa.Table:
    times = _START + (np.arange(first_row, first_row + rows) * seconds_a_row).astype(int)
    return prediction_table(mixture_residuals(rows, rng), rng, first_row).append_column(
        "time", pa.array(times)
    )


def calibrated(store: Path, rng: np.random.Generator) -> Path:
    otcp_dist.calibrate(prediction_table(mixture_residuals(100_000, rng), rng, 0), store)
    return store


def many_rows(folder: Path, share: float, rng: np.random.Generator) -> Iterator[Figure]:
    files, rows = max(2, round(100 * share)), 1_000_000
    (data := folder / "table").mkdir()
    for part in range(files):
        table = timed_table(rows, part * rows, 3.65 * _DAY / rows, rng)
        pq.write_table(table, data / f"{part}.parquet", use_dictionary=False)
    store = calibrated(folder / "store", rng)

    def run(job: str, *flags: object):
        for old in (folder / "out", store / "default" / "record"):
            shutil.rmtree(old, ignore_errors=True)
        os.sync()
        return process(OTCP, job, data, "--store", store, *flags)

    otcp_dist.monitor(table[:1000], store, window=100)  # So that no kernel is compiled on the clock.
    score = min((run("score", "--out", folder / "out") for _ in range(2)), key=lambda each: each.seconds)
    for window, words in (("1d", "daily windows"), (rows, "windows of a million rows")):
        ours = min((run("monitor", "--window", window) for _ in range(2)), key=lambda each: each.seconds)
        stored = sum(path.stat().st_size for path in store.glob("default/record/**/*") if path.is_file())
        note = f"{ours.seconds:.1f} s against {score.seconds:.1f} s"
        yield Figure(
            f"`monitor` over `score`, {files} million rows, {words}",
            ours.seconds / score.seconds,
            1,
            note=note,
        )
        yield Figure("The same: peak GB", ours.gigabytes, at_most=2)
        yield Figure("The same: bytes stored a row", stored / (files * rows), at_most=24)


def long_history(folder: Path, share: float, rng: np.random.Generator) -> Iterator[Figure]:
    took, rows = {}, max(2, round(50 * share))
    for years in (1, 10):
        hours = years * _YEAR_HOURS
        store = calibrated(folder / f"years-{years}", rng)
        otcp_dist.monitor(timed_table(rows * hours, 0, _HOUR / rows, rng), store, window="1h")
        new = iter([timed_table(rows, rows * hour, _HOUR / rows, rng) for hour in range(hours, hours + 5)])
        took[years] = seconds(lambda store=store, new=new: otcp_dist.monitor(next(new), store), repeats=5)
    what = "Adding an hour to ten years of hourly history, over adding it to one year"
    yield Figure(what, took[10] / took[1], 1.5, note=f"{took[10]:.2f} s against {took[1]:.2f} s, in Python")


def many_classes(folder: Path, share: float, rng: np.random.Generator) -> Iterator[Figure]:
    rows, classes = max(2000, round(50_000 * share)), 1000

    def classified(count: int) -> pa.Table:
        chances = rng.dirichlet(np.full(classes, 1 / classes), count)
        labels = (chances.cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        columns = {
            "id": np.arange(count),
            "time": _START + np.arange(count) * 30 * _DAY // count,
            "label": labels,
        }
        return pa.table(columns | {f"p_{k}": np.ascontiguousarray(each) for k, each in enumerate(chances.T)})

    store, table = folder / "classes", classified(rows)
    otcp_dist.calibrate(classified(5000).drop_columns("time"), store)
    pq.write_table(table, folder / "whole.parquet", use_dictionary=False)
    pq.write_table(table.select(["id", "label"]).take(rng.permutation(rows)), folder / "labels.parquet")
    otcp_dist.score(table.drop_columns("label"), store, folder / "scored")

    def monitor(data: Path, **options: Path) -> None:
        shutil.rmtree(store / "default" / "record", ignore_errors=True)
        otcp_dist.monitor(data, store, **options)

    plain = seconds(partial(monitor, folder / "whole.parquet"))
    joined = seconds(partial(monitor, folder / "scored", labels=folder / "labels.parquet"))
    what = f"`monitor --labels`, 1,000 classes, {rows:,} rows, over the same without the join"
    yield Figure(what, joined / plain, 2, note=f"{joined:.2f} s against {plain:.2f} s, in Python")


def run(data: Path | None) -> Iterator[Figure]:
    parser = argparse.ArgumentParser()
    parser.add_argument("--share", type=float, default=1.0)
    share, rng = parser.parse_known_args()[0].share, np.random.default_rng(0)
    for benchmark in (many_rows, long_history, many_classes):
        with tempfile.TemporaryDirectory() as folder:
            yield from benchmark(Path(folder), share, rng)


if __name__ == "__main__":
    main(run)
