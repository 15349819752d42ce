"""A scheduler and workers of their own, over TLS, with data, store and output on S3."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from otcp_dist.files import open_location
from otcp_dist.store.versions import Store
from tests.helpers import otcp, otcp_json, regression_table, write

DIE_IN_THE_SECOND_PART = """
import itertools, os, signal
from otcp_dist.tables.output import Output

def dask_setup(worker):
    write_part, parts = Output.write_part, itertools.count(1)

    def write_or_die(output, index, batches, summarize):
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        write_part(output, index, batches, die if next(parts) == 2 else summarize)

    Output.write_part = write_or_die
"""


@pytest.fixture
def data(tmp_path, rng):
    table = regression_table(rng.standard_t(4, size=(200_000, 2)), rng)
    return write(table, tmp_path / "data.parquet", row_group_size=25_000)


def read_output(url):
    fs, path = open_location(url)
    return pq.read_table(path, filesystem=fs)


@pytest.mark.slow
@pytest.mark.parametrize("kill", [False, True], ids=["whole", "a worker is killed"])
def test_a_cluster_gives_the_output_of_a_local_run(stack, minio, data, tmp_path, kill):
    otcp_json("calibrate", data, "--store", tmp_path / "store")
    otcp_json("score", data, "--store", tmp_path / "store", "--out", tmp_path / "out")
    open_location(minio.url)[0].put_file(data, remote := f"{minio.url}/data.parquet")
    data.unlink()
    # With no nanny, nothing restarts the worker, and its partner must redo its tasks.
    plain = ("--nthreads", "1", "--no-nanny")
    doomed, _ = stack.start_dask((*plain, "--preload", DIE_IN_THE_SECOND_PART) if kill else plain, plain)
    where = ("--store", f"{minio.url}/store", "--scheduler", stack.local("tls://dask-scheduler:8786"))
    env = os.environ | stack.environment("serve")

    otcp_json("calibrate", remote, *where, env=env)
    otcp_json("score", remote, *where, "--out", f"{minio.url}/out", env=env)

    assert doomed.poll() == (-signal.SIGKILL if kill else None)
    assert read_output(f"{minio.url}/out").equals(read_output(tmp_path / "out"))
    np.testing.assert_equal(
        Store(f"{minio.url}/store").read().arrays, Store(tmp_path / "store").read().arrays
    )


@pytest.mark.slow
def test_the_scheduler_turns_away_a_client_with_another_certificate(stack, deploy, data, tmp_path):
    stack.start_dask(())
    ours = (deploy / "tls").rename(deploy / "ours")
    subprocess.run([deploy / "make-secrets.sh"], check=True, capture_output=True)
    env = os.environ | stack.environment("serve") | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(ours / "dask.crt")
    address = stack.local("tls://dask-scheduler:8786")
    refused = otcp("calibrate", data, "--store", tmp_path / "store", "--scheduler", address, env=env)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert "CERTIFICATE_VERIFY_FAILED" in stack.log("dask-scheduler").read_text()


def test_a_score_that_is_killed_resumes_without_redoing_finished_parts(data, tmp_path):
    otcp_json("calibrate", data, "--store", tmp_path / "store", "--method", "ellipsoid")
    command = ["score", data, "--store", tmp_path / "store", "--out"]
    script = DIE_IN_THE_SECOND_PART.replace("== 2", "== 6")
    script += "dask_setup(None); from otcp_dist.cli.main import main; main()"
    # Two threads have finished at least four parts when the sixth starts.
    script = "import otcp_dist.runtime.pool as pool; pool.cores = lambda: 2" + script
    killed = subprocess.run([sys.executable, "-c", script, *command, tmp_path / "out"])
    assert killed.returncode == -signal.SIGKILL
    finished = len(list((tmp_path / "out").rglob("[0-9]*.json")))
    staged = {(file.stat().st_ino, file.stat().st_mtime_ns) for file in (tmp_path / "out").rglob("*.part")}

    assert otcp_json(*command, tmp_path / "out")["resumed"] == finished >= 4

    parts = {(file.stat().st_ino, file.stat().st_mtime_ns) for file in (tmp_path / "out").glob("*.parquet")}
    assert len(parts & staged) == finished
    otcp_json(*command, tmp_path / "whole")
    assert read_output(tmp_path / "out").equals(read_output(tmp_path / "whole"))
