"""Timing, peak memory, and made-up tables."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

OTCP = str(Path(sys.executable).with_name("otcp"))

# A process starts with its parent's peak memory, so a small one stands between this and the command.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9
print(json.dumps([time.perf_counter() - started, peak, done.stdout]))
sys.exit(done.returncode not in (0, 3))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: str


def process(*command, repeats: int = 1) -> Run:
    """Run a command, and return its fastest run."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return min(
        (Run(*json.loads(subprocess.check_output(launch))) for _ in range(repeats)), key=lambda r: r.seconds
    )


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the shortest of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def skewed_scores(rows: int, outputs: int, rng: np.random.Generator) -> np.ndarray:
    """Correlated errors with a long tail on one side."""
    normal = rng.standard_normal((outputs, rows))
    return (
        np.tril(0.6 ** abs(np.subtract.outer(*[np.arange(outputs)] * 2))) @ (normal + 0.3 * np.exp(normal))
    ).T


def made_up_table(
    rows: int, outputs: int, rng: np.random.Generator, labels: bool = False, day: int = 0
) -> pa.Table:
    """A regression or a classifier's table over 100 days, with a group and two features."""
    columns = {
        "id": np.arange(rows) + day * rows,
        "time": np.datetime64("2030-01-01", "s") + day * 86_400 + np.arange(rows) * 8_640_000 // rows,
        "site": rng.integers(min(100, rows // 200), size=rows),
        "x_a": rng.random(rows),
        "x_b": rng.random(rows),
    }
    if labels:
        probabilities = rng.dirichlet(np.full(outputs, 1 / outputs), rows)
        columns["label"] = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
        return pa.table(columns | {f"p_{k}": column for k, column in enumerate(probabilities.T)})
    for k, errors in enumerate(skewed_scores(rows, outputs, rng).T):
        columns[f"pred_{k}"] = rng.standard_normal(rows, np.float32)
        columns[f"y_{k}"] = (columns[f"pred_{k}"] + errors * (0.5 + columns["x_a"])).astype(np.float32)
    return pa.table(columns)
