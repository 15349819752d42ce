"""Every common reader gets the same values from a folder that `score` wrote."""

import json
import os
import sys
from subprocess import run

import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import otcp_dist

ROWS = 20_000
READERS = {
    "pandas": lambda out: pd.read_parquet(out),
    "polars": lambda out: pl.read_parquet(out).to_pandas(),
    "duckdb": lambda out: duckdb.read_parquet(f"{out}/*.parquet").to_arrow_table().to_pandas(),
    "fastparquet": lambda out: fastparquet.ParquetFile(str(out)).to_pandas(),
}


def regression(rng):
    errors = rng.normal(size=(2, ROWS))
    return {"y_a": np.where(errors[0] > 2, np.nan, errors[0]), "y_b": errors[1], "pred_a": 0.0, "pred_b": 1.0}


def classification(rng):
    # Flat rows get every label, and certain ones one or none.
    chances = rng.dirichlet([0.3] * 3, ROWS)
    labels = np.array(["cat", "dog", "é"], object)[(chances + 0.2 * rng.random((ROWS, 3))).argmax(axis=1)]
    labels[::9] = None
    return {"label": labels, **dict(zip(["p_cat", "p_dog", "p_é"], chances.T, strict=True))}


@pytest.fixture(scope="module", params=[regression, classification])
def scored(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("scored"), np.random.default_rng(0)
    table = pd.DataFrame(request.param(rng)).assign(
        id=[f"row {row}" for row in range(ROWS)] if request.param is regression else np.arange(ROWS),
        time=pd.date_range("2024-01-01", periods=ROWS, freq="1001ms", unit="ns"),
        site=rng.choice(np.array(["north", "south", None]), ROWS),
    )
    otcp_dist.calibrate(table[:1_000].drop(columns="time"), folder / "store", group="site", fit_rows=200)
    assert otcp_dist.score(table, folder / "store", folder / "out")["parts"] > 1
    return folder / "out"


def plain(frame):
    """Each column as a list of Python values, with None for a gap and microseconds for a time."""
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.as_unit("us").astype("int64")
        columns[name] = pa.array(column.astype(object), from_pandas=True).to_pylist()
    return columns


@pytest.mark.parametrize("reader", READERS)
def test_readers_agree(scored, reader):
    assert plain(READERS[reader](scored)) == plain(pq.read_table(scored).to_pandas())


def test_there_are_no_nanoseconds_for_spark_to_refuse(scored):
    assert pq.read_table(scored).schema.field("time").type == pa.timestamp("us")


IN_SPARK = """
import json, sys
from pyspark.sql import SparkSession, functions
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
for option in ("spark.driver.host", "spark.driver.bindAddress"):
    builder = builder.config(option, "127.0.0.1")
rows = builder.config("spark.sql.session.timeZone", "UTC").getOrCreate().read.parquet(sys.argv[1])
rows = rows.withColumn("time", functions.unix_micros(rows.time.cast("timestamp"))).orderBy("time")
print(json.dumps(dict(zip(rows.columns, zip(*rows.collect())))))
"""

if "OTCP_SPARK_PYTHON" in os.environ:  # A Python that has pyspark, which is too large to require.

    def test_spark_agrees(scored):
        python = os.environ["OTCP_SPARK_PYTHON"] or sys.executable
        environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        done = run([python, "-c", IN_SPARK, scored], capture_output=True, env=environment, cwd=scored.parent)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout.splitlines()[-1]) == plain(pq.read_table(scored).to_pandas())
