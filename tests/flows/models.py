"""A model for `--model` that misbehaves as the files in the folder $MODEL_FOLDER tell it to."""

import os
import signal
import time
from pathlib import Path


def predict(features):
    folder = Path(os.environ["MODEL_FOLDER"])
    print("A model may print.")
    with (folder / "callers").open("a") as callers:
        print(os.getpid(), file=callers)
    while (folder / "hang").exists():
        time.sleep(0.1)
    for fault in sorted(folder.glob("die-*"))[:1]:
        fault.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return features.to_numpy()


def callers(folder: Path) -> set[int]:
    """Return the ids of the processes that have called the model."""
    (folder / "callers").touch()
    return set(map(int, (folder / "callers").read_text().split()))


def with_features(table):
    """Return the table with its predictions as the model's inputs, which it gives back."""
    return table.rename_columns({"pred_a": "x_a", "pred_b": "x_b"})


SETTINGS = {"model": "tests.flows.models:predict", "features": "x_a,x_b"}
