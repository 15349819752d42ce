"""Stores as earlier code wrote them give the answers that they gave then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import otcp_dist
from otcp_dist.store.archive import FORMAT
from tests.stores.make import KINDS


@pytest.fixture(scope="module", params=range(1, FORMAT + 1))
def frozen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), folder)
    return folder


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_region_scores_as_it_did(frozen, tmp_path, name):
    otcp_dist.score(frozen / f"{name}.input.parquet", frozen / "store", tmp_path, name=name)
    expected = pd.read_parquet(frozen / f"{name}.output.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path)[expected.columns], expected, rtol=1e-5, atol=1e-6)


def test_the_monitor_history_is_whole_and_knows_its_rows(frozen):
    result = otcp_dist.monitor(frozen / "otcp.input.parquet", frozen / "store", name="otcp", window=20)
    assert result["rows_new"] == 0
    for found, expected in zip(
        result["windows"], json.loads((frozen / "windows.json").read_text()), strict=True
    ):
        assert (found["rows"], found["coverage"]) == (expected["rows"], expected["coverage"])
