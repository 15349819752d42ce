"""Tables and command runs that many tests need."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.stats import betabinom

from otcp_dist.conformal.thresholds.order_statistics import threshold_position
from otcp_dist.conformal.thresholds.streaming import select, selection


def otcp(*arguments, **options):
    command = [sys.executable, "-m", "otcp_dist", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def otcp_json(*arguments, code=0, **options):
    done = otcp(*arguments, "--json", **options)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def regression_table(scores, rng=None, **columns):
    """A table whose errors are these scores; exactly so, unless `rng` is given to draw predictions."""
    predictions = np.zeros_like(scores) if rng is None else rng.normal(size=scores.shape)
    names = [chr(ord("a") + place) for place in range(scores.shape[1])]
    truths = {f"y_{name}": column for name, column in zip(names, (predictions + scores).T, strict=True)}
    predicted = {f"pred_{name}": column for name, column in zip(names, predictions.T, strict=True)}
    return pa.table({"id": np.arange(len(scores)), **truths, **predicted, **columns})


def write(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def assert_follows_the_coverage_law(covered, threshold_rows, confidence=0.9):
    position = threshold_position(int(threshold_rows), confidence)
    low, high = betabinom(len(covered), position, threshold_rows + 1 - position).interval(0.9999)
    assert low <= np.sum(covered) <= high


def select_one(scan, *arguments, **options):
    """Run one search for thresholds. `scan` turns a binning into the histogram of all rows."""
    return select(lambda binnings: {0: scan(binnings[0])}, [selection(*arguments, **options)])[0]


def with_threshold_values(region, values):
    """The region, which has no groups, with its threshold taken from these values."""
    groups = np.zeros(len(values), np.int32)
    found = select_one(
        lambda binning: binning(values, groups), len(values), 1, region.confidence, region.check_rows
    )
    return region.with_order_statistics(found)
