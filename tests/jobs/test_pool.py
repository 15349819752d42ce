"""Temporary files, and what a job leaves when its workers fail."""

import os
import time
from contextlib import closing
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pytest

from otcp_dist.errors import InputError, OtcpError
from otcp_dist.runtime.pool import Pool
from otcp_dist.tables import buckets as module
from otcp_dist.tables.buckets import Buckets


def test_buckets_regroup_every_row_once(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BUCKET_ROWS", 100)
    buckets = Buckets(str(tmp_path), 7)
    parts = np.split(rng.permutation(1000), 20)
    files = buckets.deal((pa.record_batch({"n": part}), part % 7) for part in parts)
    assert len(files) == 10
    for bucket in range(7):
        assert sorted(buckets.gather(files, bucket)["n"].to_pylist()) == list(range(bucket, 1000, 7))


def test_a_cluster_is_never_given_this_machines_temporary_folder():
    with pytest.raises(InputError, match="Pass --scratch"):
        Pool(scheduler="tcp://127.0.0.1:1").scratch()


def test_a_task_that_outlives_a_failed_one_leaves_no_file(tmp_path):
    with closing(Pool(scratch=str(tmp_path))) as pool:
        folder = Path(pool.scratch())

        def work(late):
            time.sleep(0.3 if late else 0.1)
            if not late:
                raise InputError("A bad row.")
            folder.mkdir(exist_ok=True)
            (folder / "late").touch()

        with pytest.raises(InputError):
            pool.map(work, [True, False])
        assert pool.map(abs, [-1, -2]) == [1, 2]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_worker_that_is_killed_for_good_gets_one_line_and_leaves_no_files(tmp_path):
    def die(folder):
        Buckets(folder, 1).deal([(pa.record_batch({"n": [1]}), np.zeros(1, int))])
        os._exit(1)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        closing(Pool(workers=1, scratch=str(tmp_path))) as pool,
    ):
        with pytest.raises(OtcpError, match=r"^A task's worker died[^\n]*more memory"):
            pool.map(die, [pool.scratch()])
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
