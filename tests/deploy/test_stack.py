"""The deployments, run for real as far as that is possible with no container engine."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml

from otcp_dist.files import open_location
from otcp_dist.store.versions import Store
from tests.deploy.conftest import ROOT
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table, write_job
from tests.services import QUIET, Orchestrator, answers, program, running, wait_until

pytestmark = pytest.mark.slow


def unpacked_wheel(folder: Path) -> str:
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    with ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return str(folder / "site")


def test_the_compose_services_serve_the_example_job_from_the_wheel(stack, deploy, tmp_path, webhook):
    stack.extra = {"PYTHONPATH": unpacked_wheel(tmp_path / "wheel"), "OTCP_WEBHOOK": webhook.url}
    stack.extra |= {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PREFECT_CLIENT_MAX_RETRIES": "1"}
    (deploy / "job.toml").write_text(stack.local((deploy / "job.toml").read_text()))
    stack.start_postgres()
    server = stack.start("prefect")
    assert stack.start("bucket").wait(120) == 0
    fs, _ = open_location("s3://otcp")
    for folder, days in (("labelled", range(60)), ("inbox", [60])):
        table = days_table(days, rows=100, model_version="2024.1")
        fs.put_file(write(table, tmp_path / "file"), f"otcp/demand/{folder}/rows.parquet")
    stack.start_dask((), ())
    env = stack.environment("serve")
    wait_until(lambda: answers(env["PREFECT_API_URL"] + "/health"), "Prefect")
    assert Orchestrator(env["PREFECT_API_URL"]).request("/flows/filter", {}).status_code == 401
    stack.start("serve")
    prefect = Orchestrator(env["PREFECT_API_URL"], env["PREFECT_API_AUTH_STRING"])

    # The server dies in a run, stays away until Prefect's runner gives up, and returns with an empty disk.
    recalibrate, log = "otcp-scheduled-recalibrate/job-demand", stack.log("serve")
    prefect.start(recalibrate)
    wait_until(lambda: "RUNNING" in prefect.states(recalibrate), "the run to start")
    server.kill()
    wait_until(lambda: "Waiting for the server" in log.read_text(), "the runner to give up")
    stack.start("prefect")
    wait_until(lambda: "COMPLETED" in prefect.states(recalibrate), "the run to be made again")
    assert Store("s3://otcp/store", "demand").current() == "v1"

    # Its own schedule may have started it a moment ago, which cancels this run.
    assert prefect.run("otcp-scheduled-score-arrivals/job-demand") in ("COMPLETED", "CANCELLED"), (
        log.read_text()
    )
    wait_until(lambda: fs.exists("otcp/demand/scored/rows.parquet.scores/_SUCCESS"), "the scores")
    kept = prefect.everything().encode() + b"".join(fs.cat(fs.find("otcp")).values())
    kept += b"".join(log.read_bytes() for log in tmp_path.glob("*.log"))
    secrets = [env["AWS_SECRET_ACCESS_KEY"], env["AWS_ACCESS_KEY_ID"], webhook.url]
    secrets += [line.replace("=", ":").rpartition(":")[2] for line in (deploy / ".env").read_text().split()]
    assert [secret for secret in secrets if secret.encode() in kept] == []


def test_a_work_pool_runs_the_deployments_of_prefect_yaml(deploy, tmp_path, prefect_server):
    stream = Stream(tmp_path, {"name": "demand"})
    stream.arrive(range(16))
    config = write_job(tmp_path / "job.toml", stream.settings, demand={"inbox": "inbox", "outbox": "scored"})
    text = (deploy / "prefect.yaml").read_text().replace("/etc/otcp/job.toml", config)
    (deploy / "prefect.yaml").write_text(text)
    env = QUIET | {"PREFECT_API_URL": prefect_server, "PREFECT_HOME": str(tmp_path / "prefect")}
    worker = [program("prefect"), "worker", "start", "--pool", "otcp", "--type", "process"]
    prefect = Orchestrator(prefect_server)
    with running(worker, log := tmp_path / "worker.log", env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}):
        wait_until(lambda: prefect.request("/work_pools/otcp").is_success, "the pool")
        command = [program("prefect"), "--no-prompt", "deploy", "--all"]
        subprocess.run(command, cwd=deploy, env=os.environ | env, check=True)
        for entry in yaml.safe_load(text)["deployments"]:
            flow = entry["entrypoint"].rpartition(".")[2].replace("_", "-")
            deployed = prefect.deployment(f"otcp-scheduled-{flow}/job-demand")
            assert deployed["schedules"][0]["schedule"]["cron"] == entry["schedules"][0]["cron"]
        assert prefect.run("otcp-scheduled-watch/job-demand") in ("COMPLETED", "CANCELLED"), log.read_text()
        assert wait_until(stream.store.current, "the recalibration that the watch asks for") == "v1"
