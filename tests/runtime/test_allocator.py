import numpy as np

import otcp_dist
from otcp_dist.runtime.allocator import reuse_freed_memory
from tests.helpers import regression_table


def test_a_library_call_leaves_the_allocator_alone(rng, tmp_path):
    reuse_freed_memory.cache_clear()
    table = regression_table(rng.normal(size=(40_000, 1)))
    otcp_dist.calibrate(table, tmp_path / "store")
    otcp_dist.score(table, tmp_path / "store", tmp_path / "out")
    assert otcp_dist.load(tmp_path / "store").contains(np.zeros(1)).all()
    assert reuse_freed_memory.cache_info().misses == 0
