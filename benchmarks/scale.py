"""Whole `otcp` processes on up to a billion rows, d=2, with `--adapt off`. It needs 15 GB of scratch disk."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pyarrow.parquet as pq

import otcp_dist
from benchmarks import copy_parquet
from benchmarks.figures import Figure, main
from benchmarks.measure import OTCP, Run, process, seconds
from otcp_dist.demo.synthetic import mixture_residuals, prediction_table
from otcp_dist.runtime.pool import Pool
from otcp_dist.tables.writing import writer_options

_FILES = 100
_ROWS = 1_000_000


def run(data: Path | None) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        bench = _Bench(Path(folder))
        yield from bench.small()
        yield from bench.against_pyarrow()
        yield from bench.growth()
        yield from bench.workers()


class _Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store, self.out = folder, folder / "store", folder / "out"
        rng = np.random.default_rng()
        for part in range(_FILES):
            table = prediction_table(mixture_residuals(_ROWS, rng), rng, part * _ROWS)
            pq.write_table(table, folder / f"{part}.parquet", use_dictionary=False)
        pq.write_table(table[:1000], folder / "small.parquet")
        self.job("calibrate", self.table(1))

    def table(self, millions: int) -> Path:
        """Past 100 million rows, the same files are linked again."""
        if not (table := self.folder / f"table-{millions}").exists():
            table.mkdir()
            for part in range(millions):
                os.link(self.folder / f"{part % _FILES}.parquet", table / f"{part:04}.parquet")
        return table

    def job(self, name: str, table: Path, *flags, repeats: int = 1) -> Run:
        runs = []
        for _ in range(repeats):
            self.clear()
            own = {"score": ("--out", self.out), "calibrate": ("--adapt", "off")}.get(name, ())
            runs.append(process(OTCP, name, table, "--store", self.store, *own, *flags))
        return min(runs, key=lambda run: run.seconds)

    def clear(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        os.sync()

    def small(self) -> Iterator[Figure]:
        score = partial(self.job, "score", self.folder / "small.parquet")
        score()
        compiled = _compiled()
        ours = score(repeats=7).seconds
        imports = process(sys.executable, "-c", "import numpy, pyarrow, numba, zarr", repeats=7).seconds
        note = f"{ours:.2f} s against {imports:.2f} s"
        yield Figure(
            "`score`, 1,000 rows, over importing NumPy, pyarrow, numba and Zarr", ours / imports, 2, note=note
        )
        yield Figure("Kernels compiled again after the first run", len(_compiled() - compiled), at_most=0)

    def against_pyarrow(self) -> Iterator[Figure]:
        ours = self.job("score", self.table(30), repeats=5).seconds
        example = shutil.copy(min(self.out.glob("*.parquet")), self.folder / "example")
        tuned = writer_options(copy_parquet.first_batch(example))
        for what, options in (("its default options", {}), ("the options that we tuned", tuned)):
            times = []
            for _ in range(5 if options else 1):
                self.clear()
                copy = (copy_parquet.__file__, self.table(30), example, self.out, json.dumps(options))
                times.append(process(sys.executable, *copy).seconds)
            note = f"{ours:.2f} s against {min(times):.2f} s"
            yield Figure(
                f"`score`, 30 million rows, over pyarrow's I/O with {what}", ours / min(times), 1.5, note=note
            )

    def growth(self) -> Iterator[Figure]:
        ten, hundred = (
            {name: self.job(name, self.table(m), repeats=2) for name in ("calibrate", "score")}
            for m in (10, 100)
        )
        took = [sum(run.seconds for run in runs.values()) for runs in (ten, hundred)]
        note = ", ".join(f"{name} {run.seconds:.1f} s" for name, run in hundred.items())
        yield Figure(
            "`calibrate` then `score`, 100 million rows, over 10 million", took[1] / took[0], 12, note=note
        )
        yield Figure("The same: peak GB", max(run.gigabytes for run in hundred.values()), at_most=2)
        billion = self.job("calibrate", self.table(1000))
        ratio, note = billion.seconds / hundred["calibrate"].seconds, f"{billion.seconds:.0f} s"
        yield Figure("`calibrate`, a billion rows, over 100 million", ratio, at_most=11, note=note)
        yield Figure("The same: peak GB", billion.gigabytes, at_most=2)
        self.job("calibrate", self.table(1))
        found = self.job("evaluate", self.table(100))
        ratio, note = found.seconds / hundred["score"].seconds, f"{found.seconds:.1f} s"
        yield Figure("`evaluate` over `score`, 100 million rows", ratio, 1, note=note)
        yield Figure("The same: peak GB", found.gigabytes, at_most=2)

    def workers(self) -> Iterator[Figure]:
        for name in ("calibrate", "score"):
            one, two = (self._on_running_cluster(name, count) for count in (1, 2))
            what = f"Two workers over one, `{name}`, 100 million rows, on a running cluster"
            yield Figure(what, one / two, at_least=1.7, note=f"{two:.1f} s against {one:.1f} s")
        for name, millions in (("calibrate", 500), ("score", 100)):
            one, two = (self.job(name, self.table(millions), "--workers", count).seconds for count in (1, 2))
            what = f"Two workers over one, `{name}`, {millions} million rows, the cluster's start included"
            yield Figure(what, one / two, at_least=1.7, note=f"{two:.1f} s against {one:.1f} s")

    def _on_running_cluster(self, name: str, workers: int) -> float:
        with closing(Pool(workers)) as pool:
            own = {"out": self.out} if name == "score" else {"adapt": "off"}
            job = partial(getattr(otcp_dist, name), store=self.store, scheduler=pool.address, **own)
            job(self.table(10))  # The workers' imports.
            self.clear()
            return seconds(partial(job, self.table(100)), 2 if name == "calibrate" else 1)


def _compiled() -> set[tuple[Path, float]]:
    folder = Path(numba.config.CACHE_DIR or Path(otcp_dist.__file__).parent)
    return {(path, path.stat().st_mtime) for path in folder.rglob("*.nbc")}


if __name__ == "__main__":
    main(run)
