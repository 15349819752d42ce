"""The real prediction tables, shuffled and halved."""

from pathlib import Path

import numpy as np
import pandas as pd

REGRESSIONS = ("house", "protein", "flights", "households", "beijing_air", "beijing_no2_by_station")
SEEDS = range(5)


def halves(data: Path, name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_parquet(data / f"{name}.parquet").sample(frac=1, random_state=seed)
    return table.iloc[: len(table) // 2], table.iloc[len(table) // 2 :]


def columns(table: pd.DataFrame, *prefixes: str) -> pd.DataFrame:
    return table[[name for name in table if name.startswith(prefixes)]]


def residuals(table: pd.DataFrame) -> np.ndarray:
    truths = columns(table, "y_")
    return truths.to_numpy(float) - table[["pred_" + name[2:] for name in truths]].to_numpy(float)


def geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
