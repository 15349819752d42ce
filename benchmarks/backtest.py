"""Coverage and size under each recalibration policy, on real tables that drift."""

from pathlib import Path

import otcp_dist
from benchmarks.figures import Figure, main


def run(data: Path | None) -> list[Figure]:
    if data is None:
        return []
    figures = []
    for table in ("beijing_air", "flights"):
        for policy in ("controlled", "rolling", "alarm", "never"):
            result = otcp_dist.backtest(data / f"{table}.parquet", time="time", window="1d", policy=policy)
            default = policy == "controlled"
            sizes = f"mean size {result['mean_size']:.3g}, median {result['median_size']:.3g}"
            counts = f"{result['recalibrations']:,} thresholds, {result['refits']} maps"
            figures += [
                Figure(
                    f"{table}, {policy}: coverage",
                    result["coverage"],
                    at_least=0.895 if default else None,
                    at_most=0.905 if default else None,
                    note=sizes,
                ),
                Figure(
                    f"{table}, {policy}: worst 30 days",
                    result["worst_coverage"],
                    at_least=0.87 if default else None,
                    note=counts,
                ),
            ]
    return figures


if __name__ == "__main__":
    main(run)
