"""A model whose labelled rows arrive a day at a time."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from otcp_dist.runtime.session import run_job
from otcp_dist.settings.catalog import CATALOG
from otcp_dist.store.versions import Store
from tests.helpers import regression_table, write

START = np.datetime64("2024-01-01", "us")
DAY = np.timedelta64(86_400 * 10**6, "us")


def days_table(days, scale=1.0, rows=400, start=START, **columns) -> pa.Table:
    """The same days always have the same errors, but for `scale`."""
    days = np.array(days)
    rng = np.random.default_rng(days)
    times = start + DAY * np.repeat(days, rows) + DAY // rows * np.tile(np.arange(rows), len(days))
    constants = {name: np.resize(value, len(times)) for name, value in columns.items()}
    return regression_table(rng.normal(size=(len(times), 2)) * scale, time=times, **constants)


@dataclass
class Stream:
    folder: Path
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        places = {name: str(self.folder / name) for name in ("data", "store")}
        self.settings = (
            places | {"time": "time", "warmup": 16, "recent": 4, "method": "ellipsoid"} | self.settings
        )
        self.store = Store(self.settings["store"], self.settings.get("name", "default"))

    def arrive(self, days, scale=1.0, **options) -> Path:
        """Write the days as one file, which appears all at once."""
        draft = write(days_table(days, scale, **options), self.folder / "draft")
        Path(self.settings["data"]).mkdir(exist_ok=True)
        return draft.rename(Path(self.settings["data"], f"day-{days[0]}.parquet"))

    def run(self, command: str, **changes) -> dict:
        entry = CATALOG[command]
        known = {key: value for key, value in self.settings.items() if key in entry.settings.model_fields}
        return run_job(entry, entry.settings.parse(known | changes))

    def coverage(self, scale: float) -> float:
        """Of the current version, on fresh rows."""
        return self.run("evaluate", data=days_table([999], scale, rows=4000), model_version=None)["coverage"]


def write_job(path: Path, shared: dict, **models: dict) -> str:
    def lines(values):
        return [f"{key} = {json.dumps(value, default=str)}" for key, value in values.items()]

    tables = [line for name, values in models.items() for line in (f"[models.{name}]", *lines(values))]
    path.write_text("\n".join([*lines(shared), *tables]))
    return str(path)
