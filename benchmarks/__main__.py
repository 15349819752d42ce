"""`make bench`: every benchmark, as Markdown tables."""

import shutil
import sys

from benchmarks import backtest, conditional, drift, features, kernels, peers, scale, size
from benchmarks.figures import main

if __name__ == "__main__":
    if not shutil.which("minio"):
        sys.exit("The benchmarks need MinIO on PATH. Install conda-forge's minio-server, as .ci/run does.")
    main(size.run, conditional.run, drift.run, backtest.run, kernels.run, peers.run, scale.run)
    features.main()
