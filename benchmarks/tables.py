"""The real prediction tables, shuffled and halved."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

REGRESSIONS = ("house", "protein", "flights", "households", "beijing_air", "beijing_no2_by_station")
SEEDS = range(int(os.environ.get("BENCH_SEEDS", 5)))
HALF_ROWS = 24_000
"""The most rows that regions are calibrated on, and measured on, where sizes are compared."""


def halves(data: Path, name: str, seed: int, most: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Shuffle a table and halve it, with at most so many rows in each half."""
    table = pd.read_parquet(data / f"{name}.parquet").sample(frac=1, random_state=seed)
    return table.iloc[: len(table) // 2].iloc[:most], table.iloc[len(table) // 2 :].iloc[:most]


def columns(table: pd.DataFrame, *prefixes: str) -> pd.DataFrame:
    return table[[name for name in table if name.startswith(prefixes)]]


def predictions(table: pd.DataFrame) -> np.ndarray:
    return table[["pred_" + name[2:] for name in columns(table, "y_")]].to_numpy(float)


def residuals(table: pd.DataFrame) -> np.ndarray:
    return columns(table, "y_").to_numpy(float) - predictions(table)


def by_table(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in values.items())


def geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
