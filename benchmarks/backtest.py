"""Coverage and width under the default recalibration policy, on real tables that drift."""

from dataclasses import replace
from pathlib import Path

import otcp_dist
from benchmarks.figures import Figure, main

TABLES = ("beijing_air", "flights", "beijing_no2_by_station")


def run(data: Path | None) -> list[Figure]:
    if data is None:
        return []
    figures = []
    for table in TABLES:
        path = data / f"{table}.parquet"
        # One region for all rows, calibrated on the first 60 days and never renewed.
        fixed = otcp_dist.backtest(path, time="time", policy="never", adapt="off")
        figures.append(Figure(f"{table}, one fixed region: worst 30 days", fixed["worst_coverage"]))
        limits = (0.75, 3) if table == "beijing_air" else (None, None)
        figures += _figures(table, otcp_dist.backtest(path, time="time"), fixed["mean_width"], limits)
        # The targets are for the defaults. This shows how much of the gain is the frame's.
        plain = otcp_dist.backtest(path, time="time", adapt="off")
        for figure in _figures(f"{table}, --adapt off", plain, fixed["mean_width"], limits):
            figures.append(replace(figure, at_most=None, at_least=None))
    return figures


def _figures(name: str, result: dict, fixed_width: float, limits: tuple[float | None, ...]) -> list[Figure]:
    counts = f"{result['recalibrations']:,} versions, {result['refits']} maps, {result['refusals']} refused"
    widest = max(window["mean_width"] for window in result["windows"])
    return [
        Figure(f"{name}: coverage", result["coverage"], at_least=0.895, at_most=0.905, note=counts),
        Figure(f"{name}: worst 30 days", result["worst_coverage"], at_least=0.86),
        Figure(f"{name}: mean width over the fixed", result["mean_width"] / fixed_width, at_most=limits[0]),
        Figure(f"{name}: widest day over the fixed", widest / fixed_width, at_most=limits[1]),
    ]


if __name__ == "__main__":
    main(run)
