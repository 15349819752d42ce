"""`make bench`: every benchmark, as Markdown tables."""

import shutil
import sys

from benchmarks import (
    backtest,
    conditional,
    drift,
    features,
    forecasts,
    forecasts_scale,
    formats,
    frame_speed,
    kernels,
    labels,
    peers,
    record,
    scale,
    size,
    small_calls,
)
from benchmarks.figures import main

if __name__ == "__main__":
    if not shutil.which("minio"):
        sys.exit("The benchmarks need MinIO on PATH. Install conda-forge's minio-server, as .ci/run does.")
    for section in (size, conditional, labels, forecasts, drift, backtest):
        main(section.run)
    main(forecasts.against_library)
    for section in (kernels, frame_speed, small_calls, peers, formats, record, forecasts_scale, scale):
        main(section.run)
    features.main()
