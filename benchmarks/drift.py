"""The alarm's false alarms and delay, and how often the diagnosis names a planted shift."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import chi2

import otcp_dist
from benchmarks.figures import Figure, main
from otcp_dist.monitoring.alarm import Alarm, Promise

ROWS, WINDOWS, RUNS = 500, 365, 500


def first_alarm(coverages: np.ndarray, threshold_rows: int, rng: np.random.Generator) -> float:
    alarm = Alarm()
    for window, covered in enumerate(rng.binomial(ROWS, coverages).tolist()):
        alarm.observe(ROWS, covered, Promise(0.9, threshold_rows))
        if alarm.ringing:
            return window
    return np.inf


def calm_year(outputs: int, sigma: float, threshold_windows: int, rng: np.random.Generator) -> np.ndarray:
    """Each window's true coverage, for Gaussian errors that share a log-normal scale within a window."""
    variances = np.exp(2 * sigma * rng.normal(size=threshold_windows + WINDOWS))
    distances = rng.chisquare(outputs, (threshold_windows, ROWS)) * variances[:threshold_windows, None]
    threshold = np.quantile(distances, 0.9, method="higher")
    return chi2.cdf(threshold / variances[threshold_windows:], outputs)


def false_alarms(rng: np.random.Generator) -> Iterator[Figure]:
    for outputs, sigma, windows in [
        (2, 0, 1),
        (2, 0, 30),
        (2, 0.1, 30),
        (2, 0.3, 30),
        (6, 0.3, 30),
        (6, 0.3, 5),
    ]:
        years = [calm_year(outputs, sigma, windows, rng) for _ in range(RUNS)]
        share = np.mean([first_alarm(year, windows * ROWS, rng) < np.inf for year in years])
        rows = f"a shared scale (log deviation {sigma}, d={outputs})" if sigma else "independent rows"
        note = f"{RUNS} runs; true coverage by window has deviation {np.mean(np.std(years, axis=1)):.2f}"
        what = f"Share of calm years with an alarm: {rows}, {windows * ROWS:,} threshold rows"
        yield Figure(what, float(share), at_most=0.05, note=note)


def delays(rng: np.random.Generator) -> Iterator[Figure]:
    for calm in (10, 30, 200):
        streams = [np.append(calm_year(2, 0, 10, rng)[:calm], np.full(50, 0.8)) for _ in range(RUNS)]
        waits = np.array([first_alarm(stream, 10 * ROWS, rng) for stream in streams]) - calm + 1
        what = f"Median windows to the alarm when coverage falls to 0.80 after {calm} calm ones"
        yield Figure(what, float(np.median(waits[waits > 0])), at_most=3)


def planted_shifts(rng: np.random.Generator, folder: Path, models: int = 10, runs: int = 10) -> Figure:
    """Correlated, heavy-tailed outputs in unlike units, through `calibrate` and `monitor`."""
    named = 0
    for model in range(models):
        mixing = (np.eye(6) + rng.normal(size=(6, 6))) * 10.0 ** rng.integers(-2, 4, 6)
        deviations = np.linalg.norm(mixing, axis=0) * np.sqrt(5 / 3)
        errors = rng.standard_t(5, (runs + 1, 20 * ROWS, 6)) @ mixing
        otcp_dist.calibrate({"s": errors[0]}, folder, name=f"m{model}", reference="ball")
        for run, scores in enumerate(errors[1:]):
            output, sign = rng.integers(6), rng.choice([-1, 1])
            scores[15 * ROWS :, output] += sign * 0.5 * deviations[output]
            # Each length of window has a history of its own, which keeps the runs apart.
            found = otcp_dist.monitor({"s": scores}, folder, name=f"m{model}", window=ROWS + run)[
                "diagnosis"
            ][0]
            named += (found["output"], found["direction"]) == (str(output), "up" if sign > 0 else "down")
    what = "Share of runs that name a shift of half a deviation in one of six outputs, with its sign"
    return Figure(what, named / (models * runs), at_least=0.95, note=f"{models * runs} runs")


def real_drift(path: Path, folder: Path) -> Figure:
    table = pd.read_parquet(path)
    early = table[table.time < table.time.min().floor("D") + pd.Timedelta(days=60)]
    otcp_dist.calibrate(early, folder, time="time")
    windows = pd.DataFrame(otcp_dist.monitor(table, folder, window="1d")["windows"])
    days = pd.to_datetime(windows.start).dt.tz_localize(None)
    months = days.dt.to_period("M")
    coverage = (windows.coverage * windows.rows).groupby(months).sum() / windows.rows.groupby(months).sum()
    first, worst = days[windows.alarm].min(), coverage.idxmin()
    note = f"first alarm {str(first)[:10]}; worst month {worst}, at {coverage.min():.2f}"
    what = f"{path.stem}, calibrated once: days from the first alarm to the end of the worst month"
    return Figure(what, (worst.end_time - first).days, at_least=0, note=note)


def run(data: Path | None) -> list[Figure]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        figures = [*false_alarms(rng), *delays(rng), planted_shifts(rng, Path(folder))]
        return figures + ([real_drift(data / "beijing_air.parquet", Path(folder))] if data else [])


if __name__ == "__main__":
    main(run)
