"""A cached kernel is used again only while every part that went into it is unchanged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import otcp_dist

KERNEL = """
import numpy as np
from otcp_dist.kernels.compiled import kernel
from otcp_dist.kernels.simd import larger, splat, store, vectors
from part import shift

@kernel("f4")
def choose(value):
    result = vectors(1)
    store(result, 0, larger(splat(value), splat(1.0)))
    return shift(result[0])

print(choose(np.float32(5)))
"""
PART = "from otcp_dist.kernels.compiled import inlined\n@inlined\ndef shift(value): return value + {}\n"


def test_a_change_to_a_shared_part_recompiles_the_kernel(tmp_path):
    package = tmp_path / "otcp_dist"
    shutil.copytree(Path(otcp_dist.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "main.py").write_text(KERNEL)
    (tmp_path / "part.py").write_text(PART.format(0))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def run():
        printed = subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, env=environment)
        return float(printed), len(list(tmp_path.rglob("*.nbc")))

    assert [run(), run()] == [(5, 1), (5, 1)]
    simd = package / "kernels" / "simd.py"
    simd.write_text(simd.read_text().replace("if_greater(a, b, a, b)", "if_greater(a, b, b, a)"))
    assert run() == (1, 2)
    (tmp_path / "part.py").write_text(PART.format(10))
    assert run() == (11, 3)
