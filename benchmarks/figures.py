"""A measured figure beside its target, and how a benchmark prints them."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""

    def __str__(self) -> str:
        limits = {"≥": self.at_least, "≤": self.at_most}
        target = ", ".join(f"{sign} {limit:,g}" for sign, limit in limits.items() if limit is not None)
        too_high = self.at_most is not None and not self.value <= self.at_most
        too_low = self.at_least is not None and not self.value >= self.at_least
        verdict = "" if not target else ": **missed**" if too_high or too_low else ": met"
        value = f"{self.value:,.0f}" if abs(self.value) >= 1000 else f"{self.value:.3g}"
        return f"| {self.what} | {value} | {target}{verdict} | {self.note} |"


def main(*runs: Callable[[Path | None], Iterable[Figure]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, help="a folder of real prediction tables")
    data = parser.parse_known_args()[0].data
    for run in runs:
        print("\n| What | Measured | Target | |\n|---|---|---|---|")
        for figure in run(data):
            print(figure, flush=True)
