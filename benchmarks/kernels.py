"""The rank map's speed against matrix products, and its accuracy against a closed form."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.baselines import blocked_argmax
from benchmarks.figures import Figure, main
from benchmarks.measure import seconds, skewed_scores
from otcp_dist import fit_region
from otcp_dist.transport.grid import reference_grid
from otcp_dist.transport.kernels import hard_cells


def run(data: Path | None) -> Iterator[Figure]:
    rng = np.random.default_rng()
    scores, new = np.split(rng.standard_normal((500_000, 2)), [400_000])
    radii = np.linalg.norm(new, axis=1, keepdims=True)
    errors = fit_region(scores, smoothing=0).rank(new) - new / radii * -np.expm1(-(radii**2) / 2)
    yield Figure(
        "Hard ranks of a Gaussian, d=2, 400,000 rows: RMSE", np.sqrt((errors**2).sum(axis=1).mean()), 0.03
    )
    with threadpool_limits(1):
        for d, kernel_target, contains_target in ((2, 4, 20), (8, 2, 4)):
            ours, theirs = _hard_rate(d, rng), _blas_rate(d, rng)
            note = f"{ours / 1e6:.1f}M against {theirs / 1e6:.1f}M rows/s"
            yield Figure(
                f"Hard kernel over `sgemm` + `argmax`, d={d}",
                ours / theirs,
                at_least=kernel_target,
                note=note,
            )
            region, new = (
                fit_region(skewed_scores(16_000, d, rng)),
                np.ascontiguousarray(skewed_scores(8_000_000, d, rng)),
            )
            ours = len(new) / seconds(partial(region.contains, new))
            note = f"{ours / 1e6:.0f}M rows/s on all cores"
            yield Figure(
                f"`contains` over the same, d={d}", ours / theirs, at_least=contains_target, note=note
            )
        square = rng.random((2048, 2048), np.float32)
        peak, ours = 2 * 2048**3 / seconds(lambda: square @ square, 5), 2 * 16 * 1024 * _hard_rate(16, rng)
        blas = next(
            library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"
        )
        note = f"{ours / 1e9:.0f} against {peak / 1e9:.0f} GFLOP/s (BLAS kernel: {blas})"
        yield Figure(
            "Hard kernel at d=16, % of a large `sgemm`'s rate", 100 * ours / peak, at_least=70, note=note
        )


def _hard_rate(d: int, rng: np.random.Generator, rows: int = 1_000_000) -> float:
    points, potentials = rng.standard_normal((d, rows), np.float32), rng.random((1, 1024), np.float32)
    return rows / seconds(partial(hard_cells, points, reference_grid(1024, d), potentials), 5)


def _blas_rate(d: int, rng: np.random.Generator, rows: int = 500_000) -> float:
    """At the best of several block sizes."""
    problem = (
        rng.standard_normal((rows, d), np.float32),
        reference_grid(1024, d),
        rng.random(1024, np.float32),
    )
    return rows / min(seconds(partial(blocked_argmax, *problem, block)) for block in (64, 128, 512, 2048))


if __name__ == "__main__":
    main(run)
