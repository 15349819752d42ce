"""Read a whole table as the jobs do."""

import pickle

import numpy as np
import pandas as pd
import pytest

from otcp_dist.errors import InputError
from otcp_dist.settings.columns import CalibrationColumns
from otcp_dist.store import codec
from otcp_dist.tables.table import open_table
from otcp_dist.tasks.binding import bind_layout, resolve_layout
from otcp_dist.tasks.reading import read_rows
from otcp_dist.tasks.rows import Rows


def read(data, stored=None, **flags):
    """Return the layout and all rows. Partitions and layouts travel as they would to a worker or a store."""
    settings = CalibrationColumns.parse(flags)
    table = open_table(data, settings)
    if stored is None:
        layout = resolve_layout(table, settings)
    else:
        layout = bind_layout(codec.decode(codec.encode(stored, "layout"), "layout", "store"), table, settings)
    partitions, layout = pickle.loads(pickle.dumps((table.partitions, layout)))
    return layout, Rows.concat([rows for partition in partitions for rows in read_rows(partition, layout)])


def refusal(data, stored=None, **flags):
    """Return the one line with which reading is refused."""
    with pytest.raises(InputError) as caught:
        read(data, stored, **flags)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def regression(rows=40, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, 4)).round(4)
    frame = pd.DataFrame(values, columns=["y_a", "y_b", "pred_a", "pred_b"])
    return frame.assign(id=np.arange(rows) + 100)


def residuals(frame):
    return frame[["y_a", "y_b"]].to_numpy() - frame[["pred_a", "pred_b"]].to_numpy()
