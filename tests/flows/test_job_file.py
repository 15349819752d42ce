import pytest

from otcp_dist.errors import InputError
from otcp_dist.settings.config import JobFile
from otcp_dist.settings.jobs import ScoreJob
from otcp_dist.settings.versions import PromoteJob
from tests.flows import models
from tests.helpers import otcp_json, write
from tests.jobs.serve.stream import Stream, days_table, write_job


@pytest.mark.parametrize(
    ("shared", "model", "message"),
    [
        ({}, {"monitor_cron": "hourly"}, "model m: 'hourly' is not a schedule"),
        ({}, {"monitor_cron": "0 0 31 2 *"}, "is not a schedule"),
        ({}, {"inbox": "in"}, "--outbox is required"),
        ({}, {"labels": "outcomes"}, "--outbox is required"),
        ({}, {"webhok": "x"}, "no setting called 'webhok'"),
        ({"data": "s3://id:hunter2@bucket"}, {}, "holds credentials"),
        ({"data": None}, {}, "nothing to serve"),
        ({"time": None}, {}, "--time is required"),
    ],
)
def test_a_bad_job_file_is_refused_before_anything_starts(tmp_path, shared, model, message):
    from otcp_flows.serving import deployments_of

    settings = {
        key: value for key, value in (Stream(tmp_path).settings | shared).items() if value is not None
    }
    with pytest.raises(InputError, match=message) as caught:
        deployments_of(write_job(tmp_path / "job.toml", settings, m=model))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("models/forest.skops", "{folder}/models/forest.skops"),
        ("/srv/forest.skops", "/srv/forest.skops"),
        ("s3://bucket/forest.skops", "s3://bucket/forest.skops"),
        ("installed.module:predict", "installed.module:predict"),
    ],
)
def test_a_relative_model_starts_at_the_job_files_folder(tmp_path, given, meant):
    file = JobFile.read(write_job(tmp_path / "job.toml", {"model": given}))
    assert file.values(ScoreJob)["model"] == meant.format(folder=tmp_path)


def test_a_relative_gate_starts_at_the_job_files_folder(tmp_path):
    file = JobFile.read(write_job(tmp_path / "job.toml", {}, demand={"gate": "unseen.parquet"}))
    assert file.values(PromoteJob)["gate"] == str(tmp_path / "unseen.parquet")


def test_a_module_beside_the_job_file_is_found_from_any_working_folder(tmp_path):
    (tmp_path / "beside.py").write_text("def predict(features):\n    return features.to_numpy()\n")
    write(models.with_features(days_table([0])), tmp_path / "data.parquet")
    settings = {"data": "data.parquet", "store": "store", "method": "box", "model": "beside:predict"}
    config = write_job(tmp_path / "job.toml", models.SETTINGS | settings)
    assert otcp_json("calibrate", "--config", config)["version"] == "v1"
