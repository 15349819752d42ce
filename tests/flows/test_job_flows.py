"""The jobs as flows, on a real Prefect server."""

import os

import httpx
import pytest

from tests.helpers import otcp, otcp_json, regression_table, write


def test_each_stage_is_a_task_and_the_summary_an_artifact(rng, tmp_path, prefect_server):
    env = os.environ | {"PREFECT_API_URL": prefect_server, "PREFECT_HOME": str(tmp_path / "home")}
    table = regression_table(rng.normal(size=(2000, 2)))
    data = write(table.rename_columns({"y_b": "y_<b>", "pred_b": "pred_<b>"}), tmp_path / "data.parquet")
    common = ("--store", tmp_path / "store", "--name", "Flow_test", "--prefect")
    assert otcp_json("calibrate", data, *common, env=env)["version"] == "v1"
    assert otcp_json("score", data, *common, "--out", tmp_path / "out", env=env)["rows"] == 2000

    def ask(what, **query):
        return httpx.post(f"{prefect_server}/{what}/filter", json=query, trust_env=False, timeout=60).json()

    [artifact] = ask("artifacts", artifacts={"key": {"any_": ["otcp-calibrate-flow-test"]}})
    assert "| rows threshold | 1,000 |" in artifact["data"]
    tasks = ask(
        "task_runs", flow_runs={"id": {"any_": [artifact["flow_run_id"]]}}, sort="EXPECTED_START_TIME_ASC"
    )
    stages = [task["name"].rpartition("-")[0] for task in tasks]
    assert stages == ["plan", "sample", "solve", "merge", "threshold", "publish"]

    otcp_json("monitor", data, *common[:-1], "--window", 500)
    assert otcp_json("history", *common, env=env)["confidence"] == 0.9
    assert len(ask("artifacts", artifacts={"key": {"any_": ["otcp-history-flow-test-chart"]}})) == 1

    failed = otcp("evaluate", tmp_path / "absent.parquet", *common, env=env)
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1), failed.stderr


@pytest.mark.slow
def test_with_no_server_configured_one_is_embedded(rng, tmp_path):
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    data = write(regression_table(rng.normal(size=(500, 2))), tmp_path / "data.parquet")
    result = otcp_json(
        "calibrate",
        data,
        "--store",
        tmp_path / "store",
        "--prefect",
        env=env | {"PREFECT_HOME": str(tmp_path)},
    )
    assert result["rows_threshold"] == 250
    assert (tmp_path / "prefect.db").exists()
