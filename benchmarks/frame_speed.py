"""What a frame costs in time: `python -m benchmarks.frame_speed`. `BENCH_ROWS` scales it down."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import otcp_dist
from benchmarks.figures import Figure, main
from benchmarks.measure import seconds
from benchmarks.tables import HALF_ROWS

_ROWS = int(os.environ.get("BENCH_ROWS", 4_000_000))
_OUTPUTS = 5


def run(data: Path | None) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        yield from _calibration(store, rng)
        yield from _scoring(store, rng)


def draw(rows: int, rng: np.random.Generator, dependent: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Errors whose centre, scale and correlation depend on the predictions, so that a network is kept."""
    prediction, errors = rng.normal(size=(2, rows, _OUTPUTS))
    if dependent:
        errors[:, 1:] += np.tanh(2 * prediction[:, :1]) * errors[:, :1]
        errors = errors * np.exp(0.4 * prediction) + np.sin(2 * prediction)
    return errors, prediction


def _table(errors: np.ndarray, prediction: np.ndarray) -> pa.Table:
    truths = {f"y_{k}": column for k, column in enumerate((prediction + errors).T)}
    return pa.table(truths | {f"pred_{k}": column for k, column in enumerate(prediction.T)})


def _calibration(store: Path, rng: np.random.Generator) -> Iterator[Figure]:
    def calibrating(table: pa.Table, adapt: str, name: str) -> float:
        return seconds(partial(otcp_dist.calibrate, table, store, adapt=adapt, name=name))

    table, independent = _table(*draw(HALF_ROWS, rng)), _table(*draw(HALF_ROWS, rng, dependent=False))
    note = f"{calibrating(table, 'off', 'off'):.2f} s with `--adapt off`"
    yield Figure(
        "`calibrate`, 24,000 rows, d=5, with a frame: s", calibrating(table, "auto", "auto"), 3, note=note
    )
    yield Figure(
        "The same with named inputs, and so three networks: s", calibrating(table, "pred_*", "named"), 3
    )
    ratio = calibrating(independent, "auto", "spare") / calibrating(independent, "off", "spare")
    yield Figure("The same where no frame helps, over `--adapt off`", ratio, at_most=1.5)


def _scoring(store: Path, rng: np.random.Generator) -> Iterator[Figure]:
    errors, prediction = draw(_ROWS, rng)
    source, out = store.with_name("rows.parquet"), store.with_name("scored")
    pq.write_table(_table(errors, prediction), source)
    plain = seconds(partial(otcp_dist.load(store, "off").contains, errors))
    plain_score = seconds(partial(otcp_dist.score, source, store, out, name="off"))
    for name, what, targets in (("auto", "a frame", (4, 1.5)), ("named", "named inputs", (None, None))):
        framed = seconds(partial(otcp_dist.load(store, name).contains, errors, prediction=prediction))
        note = f"{_ROWS / framed / 1e6:.1f}M rows/s"
        yield Figure(f"`contains` with {what} over without, d=5", framed / plain, targets[0], note=note)
        framed = seconds(partial(otcp_dist.score, source, store, out, name=name))
        note = f"{_ROWS / framed / 1e6:.1f}M rows/s"
        yield Figure(f"`score` with {what} over without, d=5", framed / plain_score, targets[1], note=note)


if __name__ == "__main__":
    main(run)
