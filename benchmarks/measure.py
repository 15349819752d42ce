"""Timing, peak memory, and made-up scores."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

OTCP = str(Path(sys.executable).with_name("otcp"))

# A process starts with its parent's peak memory, so a small one stands between this and the command.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9
print(json.dumps([time.perf_counter() - started, peak, done.stdout]))
sys.exit(done.returncode not in (0, 3))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: str


def process(*command, repeats: int = 1) -> Run:
    """Run a command, and return its fastest run."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return min(
        (Run(*json.loads(subprocess.check_output(launch))) for _ in range(repeats)), key=lambda r: r.seconds
    )


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the shortest of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def skewed_scores(rows: int, outputs: int, rng: np.random.Generator) -> np.ndarray:
    """Correlated errors with a long tail on one side."""
    normal = rng.standard_normal((outputs, rows))
    return (
        np.tril(0.6 ** abs(np.subtract.outer(*[np.arange(outputs)] * 2))) @ (normal + 0.3 * np.exp(normal))
    ).T
