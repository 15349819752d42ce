"""Draw the README's picture: `python -m benchmarks.picture`."""

import numpy as np
import pandas as pd

from otcp_dist import fit_region
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.report.pictures import methods_figure

if __name__ == "__main__":
    scores = mixture_residuals(20_000, np.random.default_rng(0))
    named = pd.DataFrame(scores, columns=["error in output 1", "error in output 2"])
    regions = {method: fit_region(named, method=method) for method in ("otcp", "ellipsoid", "box")}
    methods_figure(regions, scores).savefig("docs/regions.png", dpi=90)
