import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from otcp_dist.conformal.batches import in_batches


def blas_threads():
    return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def test_batches_share_no_blas_threads_and_give_them_back():
    with threadpool_limits(2):
        before = threadpool_info()
        seen = in_batches(lambda rows: np.full(len(range(10)[rows]), blas_threads()), 10, 3)
        assert threadpool_info() == before
    assert seen.tolist() == [1] * 10
