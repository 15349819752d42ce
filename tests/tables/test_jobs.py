"""Whole jobs whose input, model, disk or terminal lets them down."""

import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otcp_dist
from otcp_dist import InputError
from tests.helpers import otcp

ROWS = 40_000
FRAME = pd.DataFrame({"x": np.arange(ROWS, dtype=float), "site": ["Zürich", "Köln"] * (ROWS // 2)})
FRAME["y"] = FRAME.x + np.random.default_rng(0).normal(size=ROWS)
ON_LAST_ROW = []
MODEL = {"model": f"{__name__}:predict", "features": "x"}


def predict(frame):
    if frame.x.max() == ROWS - 1:
        for action in ON_LAST_ROW:
            action()
    return frame.x


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    otcp_dist.calibrate(FRAME[:400], store, group="site", method="box", adapt="off", **MODEL)
    return store


@pytest.fixture
def data(tmp_path):
    FRAME.to_parquet(tmp_path / "data.parquet", row_group_size=5_000)
    yield tmp_path / "data.parquet"
    ON_LAST_ROW.clear()


def test_an_input_that_is_replaced_during_score_fails_it(store, data, tmp_path):
    ON_LAST_ROW.append(lambda: os.replace(shutil.copy(data, tmp_path / "new"), data))
    with pytest.raises(InputError, match=r"data\.parquet changed, or was replaced, while it was being read"):
        otcp_dist.score(data, store, tmp_path / "out", **MODEL)
    assert os.listdir(tmp_path) == ["data.parquet"]


def test_a_model_that_fails_late_leaves_the_earlier_output_as_it_was(store, data, tmp_path):
    otcp_dist.score(FRAME[:10], store, tmp_path / "out", **MODEL)
    before = sorted((tmp_path / "out").rglob("*"))
    ON_LAST_ROW.append(lambda: 1 / 0)
    with pytest.raises(InputError, match=r"onwards: the model failed \(ZeroDivisionError"):
        otcp_dist.score(data, store, tmp_path / "out", **MODEL)
    assert sorted((tmp_path / "out").rglob("*")) == before
    assert len(pd.read_parquet(tmp_path / "out")) == 10


def test_a_disk_that_fills_gives_one_line_and_leaves_nothing(store, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    FRAME.assign(pred_y=FRAME.x).to_parquet(data := tmp_path / "data.parquet")
    done = otcp("score", data, "--store", store, "--out", tmp_path / "out", preexec_fn=limit_files)
    assert (done.returncode, done.stderr.count("\n"), "File too large" in done.stderr) == (1, 1, True)
    assert os.listdir(tmp_path) == ["data.parquet"]


def test_an_accented_group_under_an_ascii_locale(store, tmp_path):
    FRAME[400:800].assign(pred_y=FRAME.x).to_csv(data := Path(tmp_path, "data.csv"), index=False)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = otcp("evaluate", data, "--store", store, env=os.environ | ascii_only)
    assert (done.returncode, done.stderr) == (0, "")
    assert r"Z\xfcrich" in done.stdout
