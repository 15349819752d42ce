"""Every feature through every interface, on fresh tables. It starts MinIO and a Prefect server on loopback.

Python runs each feature at every d. An interface adds a cost that does not depend on d, so the CLI and
the flows run each feature at one d, taken in turn. `--every-d` runs them at all three.
`--only NAME...` picks the features whose names start so.
"""

import argparse
import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from benchmarks import made_up
from benchmarks.measure import OTCP, process, seconds
from otcp_dist.files import open_location
from otcp_dist.runtime.session import run_job
from otcp_dist.settings.base import flag
from otcp_dist.settings.catalog import CATALOG
from tests.services import MinioServer, serving_prefect

LARGE = {2: 2_000_000, 8: 2_000_000, 32: 1_000_000}


@dataclass(frozen=True)
class Feature:
    name: str
    settings: dict = field(default_factory=dict)
    table: str = "regression.parquet"
    jobs: tuple[str, ...] = ("calibrate", "score")
    fewer_rows: int = 1


_ALL_JOBS = ("calibrate", "score", "evaluate", "monitor")

FEATURES = [
    Feature("default", jobs=(*_ALL_JOBS, "history", "report", "backtest")),
    Feature("adapt off", {"adapt": "off"}),
    Feature("features", {"adapt": "x_*,pred_*"}),
    Feature("groups", {"group": "site"}),
    Feature("sinkhorn", {"solver": "sinkhorn"}, jobs=("calibrate",)),
    Feature("hard map", {"smoothing": 0}),
    *(Feature(method, {"method": method}) for method in ("density", "ellipsoid", "box")),
    Feature("auto", {"method": "auto"}, jobs=("calibrate",)),
    Feature("scale", {"adapt": "x_*", "adapt_method": "scale"}),
    Feature("neighbors", {"adapt": "x_*", "adapt_method": "neighbors"}, fewer_rows=100),
    Feature("labels", table="labels.parquet"),
    Feature("labels, lac", {"method": "lac"}, "labels.parquet"),
    Feature("logits", table="logits.parquet"),
    Feature("tags", table="tags.parquet"),
    Feature("tags, recall", {"guarantee": "recall"}, "tags.parquet", jobs=("calibrate",)),
    Feature("forecasts", {"series": "unique_id"}, "forecasts.parquet", jobs=_ALL_JOBS),
    Feature("CSV", table="regression.csv"),
    Feature("S3"),
]


class _Bench:
    def __init__(self, folder: Path, bucket: str) -> None:
        self.folder, self.bucket, self.runs = folder, bucket, itertools.count()

    def table(self, feature: Feature, d: int, rows: int) -> str:
        if not (path := self.folder / "tables" / f"{d}-{rows}-{feature.table}").exists():
            path.parent.mkdir(exist_ok=True)
            table = getattr(made_up, Path(feature.table).stem)(rows, d, np.random.default_rng())
            if path.suffix == ".csv":
                pyarrow.csv.write_csv(table, path)
            else:
                pq.write_table(table, path, row_group_size=125_000)
        if feature.name != "S3":
            return str(path)
        fs, target = open_location(url := f"{self.bucket}/{path.name}")
        fs.put_file(str(path), target)
        return url

    def jobs(self, feature: Feature, d: int, rows: int) -> Iterator[tuple[str, dict]]:
        """Yield each job's settings, with a new store and output."""
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        place = f"{self.bucket if feature.name == 'S3' else self.folder / 'runs'}/{next(self.runs)}"
        data, store = self.table(feature, d, rows), {"store": f"{place}/store"}
        new = {"data": data, "time": "when"}
        if "series" in feature.settings:  # The monitor does not count the cutoffs of the calibration.
            new = {"data": self.table(replace(feature, table="later_forecasts.parquet"), d, rows)}
        more = {
            "calibrate": {"data": data} | store | feature.settings,
            "score": {"data": data, "out": f"{place}/out"} | store,
            "evaluate": {"data": data} | store,
            "monitor": new | store,
            "history": store,
            "report": {"out": f"{place}/report.html"} | store,
            "backtest": dict(new),
        }
        yield from ((job, more[job]) for job in feature.jobs)

    def in_python(self, feature: Feature, d: int, rows: int) -> list[str]:
        return [
            f"{seconds(lambda j=job, s=settings: run_job(CATALOG[j], CATALOG[j].settings.parse(s)), 1):.2f}"
            for job, settings in self.jobs(feature, d, rows)
        ]

    def as_flow(self, feature: Feature, d: int, rows: int) -> list[str]:
        from otcp_flows.jobs import flow_of

        return [f"{seconds(lambda j=j, s=s: flow_of(j)(s), 1):.2f}" for j, s in self.jobs(feature, d, rows)]

    def as_command(self, feature: Feature, d: int, rows: int) -> list[str]:
        found = []
        for job, settings in self.jobs(feature, d, rows):
            data = [settings.pop("data")] if "data" in settings else []
            run = process(
                OTCP, job, *data, *(word for key, value in settings.items() for word in (flag(key), value))
            )
            found.append(f"{run.seconds:.1f} ({run.gigabytes:.2f})")
        return found


def _sizes(feature: Feature, d: int) -> tuple[int, int, int]:
    large = LARGE[d] // feature.fewer_rows
    return 1000, large // 10, large


def _print(feature: Feature, columns: list[list[str]], *fixed: object) -> None:
    for job, cells in zip(feature.jobs, zip(*columns, strict=True), strict=True):
        print("|", " | ".join(map(str, [feature.name, job, *fixed, *cells])), "|", flush=True)


def _tables(bench: _Bench, features: list[Feature], every_d: bool) -> None:
    print(
        "\n| Python, seconds | Job | d=2: 1,000 | large | d=8: 1,000 | large | d=32: 1,000 | large |\n"
        + "|---" * 8
        + "|"
    )
    for feature in features:
        bench.in_python(feature, 2, 1000)  # Imports and compilation.
        _print(
            feature, [bench.in_python(feature, d, rows) for d in LARGE for rows in _sizes(feature, d)[::2]]
        )
    bench.as_flow(FEATURES[0], 2, 1000)
    print(
        "\n| Seconds (peak GB) | Job | d | CLI: 1,000 | large / 10 | large | Flow: 1,000 | large |\n"
        + "|---" * 8
        + "|"
    )
    for feature, turn in zip(features, itertools.cycle(LARGE)):
        for d in LARGE if every_d else [turn]:
            commands = [bench.as_command(feature, d, rows) for rows in _sizes(feature, d)]
            _print(
                feature, commands + [bench.as_flow(feature, d, rows) for rows in _sizes(feature, d)[::2]], d
            )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--every-d", action="store_true")
    parser.add_argument("--only", nargs="+", default=[""])
    options = parser.parse_known_args()[0]
    features = [feature for feature in FEATURES if feature.name.startswith(tuple(options.only))]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        minio = MinioServer(folder)
        with minio.up(), serving_prefect(folder) as url:
            os.environ.update(
                PREFECT_API_URL=url, PREFECT_HOME=name, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="ERROR"
            )
            _tables(_Bench(folder, minio.connect(patch).url), features, options.every_d)
            logging.shutdown()  # Prefect's last logs must leave before its server does.


if __name__ == "__main__":
    main()
