"""What `otcp serve` does between runs, on a real server. No runner is started, so no run moves by itself."""

import os
import socket
import subprocess
import sys
import threading
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import otcp_flows  # noqa: F401, isort: skip (before Prefect, so that its telemetry is off)
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Completed, Crashed, Pending, Running

from otcp_flows import names, runs
from otcp_flows.serving import deployments_of
from otcp_flows.upkeep import Operator, Upkeep, stalled_at
from tests.jobs.serve.stream import write_job
from tests.services import Orchestrator, free_port

LONG_AGO = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture
def new_job(tmp_path, webhook):
    """Makes job files that differ only in their folder, and so in their store."""
    stem = uuid.uuid4().hex

    def make(folder="a", **changes):
        (tmp_path / folder).mkdir(exist_ok=True)
        settings = {"store": "store", "data": str(tmp_path), "time": "time", "webhook": webhook.url}
        settings |= {"monitor_cron": "off", "recalibrate_cron": "off"}
        return write_job(tmp_path / folder / f"{stem}.toml", settings | changes)

    return make


def watch_of(config):
    deployment = deployments_of(config)[0]
    return deployment.apply(), Upkeep(deployment, Operator(config))


def begin_run(client, deployment, pid=None):
    """Take a run as far as a runner would, and return its id and the state that it reaches."""
    run = client.create_flow_run_from_deployment(deployment).id
    state = client.set_flow_run_state(run, Pending()).state
    if state.is_pending():
        state = client.set_flow_run_state(run, Running()).state
    if pid:
        client.update_flow_run(run, infrastructure_pid=f"{socket.gethostname()}:{pid}")
    return run, state.name


def dead_pid():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


@pytest.mark.parametrize("crash", ["of serve", "of the run alone"])
def test_a_lost_run_frees_its_slot_and_is_started_again(
    prefect_client, prefect_server, new_job, webhook, crash
):
    deployment, upkeep = watch_of(new_job())
    # After a restart the number of a dead process may be a live one's.
    begin_run(prefect_client, deployment, os.getpid() if crash == "of serve" else dead_pid())
    assert begin_run(prefect_client, deployment)[1] == "Cancelled"

    upkeep.check(serving_since=datetime.now(UTC) if crash == "of serve" else LONG_AGO)

    states = Orchestrator(prefect_server).states(upkeep.deployment.full_name)
    assert sorted(states) == ["CANCELLED", "CRASHED", "SCHEDULED"]
    assert begin_run(prefect_client, deployment)[1] == "Running"
    assert ["lost in a crash" in body["text"] for body in webhook.received] == [True]


@pytest.mark.parametrize("pid", [os.getpid(), None], ids=["running", "starting"])
def test_a_live_run_is_left_alone_and_explains_a_silence(prefect_client, new_job, webhook, pid):
    deployment, upkeep = watch_of(new_job(monitor_cron="0 0 * * *"))
    run, _ = begin_run(prefect_client, deployment, pid)
    upkeep.last_sign = LONG_AGO
    upkeep.check(serving_since=LONG_AGO)
    assert (prefect_client.read_flow_run(run).state_name, webhook.received) == ("Running", [])


def test_a_slot_that_no_run_holds_is_freed(prefect_client, new_job):
    from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate

    deployment, upkeep = watch_of(new_job())
    limit = prefect_client.read_deployment(deployment).global_concurrency_limit
    prefect_client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=1))
    upkeep.check(serving_since=LONG_AGO)
    assert begin_run(prefect_client, deployment)[1] == "Running"


def test_a_stalled_schedule_is_told_once_with_or_without_a_server(prefect_client, new_job, webhook):
    _, upkeep = watch_of(new_job(monitor_cron="0 0 * * *"))
    upkeep.check(serving_since=LONG_AGO)
    assert webhook.received == []

    upkeep.last_sign = LONG_AGO
    upkeep.check(serving_since=LONG_AGO)
    upkeep.check(serving_since=LONG_AGO)
    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        upkeep.check(serving_since=LONG_AGO)

    assert [body["event"] for body in webhook.received] == ["silence", "silence"]
    assert (
        "has not run since 2024-01-01 00:00 UTC. Check that it is not paused" in webhook.received[0]["text"]
    )
    assert "The Prefect server does not answer" in webhook.received[1]["text"]


def test_a_weekend_is_explained_by_a_schedule_for_weekdays():
    friday = datetime(2024, 1, 5, 8, 1, tzinfo=UTC)
    assert stalled_at("0 9 * * 1-5", "Europe/Paris", friday) == datetime(2024, 1, 9, 8, 2, tzinfo=UTC)


def test_a_job_file_that_is_spoilt_while_serving_is_told_to_its_last_webhook(new_job, webhook):
    operator = Operator(config := new_job())
    operator.check_job_file()
    Path(config).write_text("store = ")
    operator.check_job_file()
    assert ["can no longer be used" in body["text"] for body in webhook.received] == [True]


def test_a_recalibration_is_asked_for_once_by_each_job_and_again_after_a_crash(
    prefect_client, prefect_server, new_job
):
    first, second = deployments_of(new_job("a"))[1], deployments_of(new_job("b"))[1]
    second.name += "-b"
    deployment, _ = first.apply(), second.apply()

    def ask(of):
        runs.request_once(of.full_name, "the same rows")
        return sorted(Orchestrator(prefect_server).states(of.full_name))

    def end(state):
        [run] = runs.newest(prefect_client, deployment, ["SCHEDULED"])
        prefect_client.set_flow_run_state(run.id, state, force=True)

    assert [ask(first), ask(first), ask(second)] == [["SCHEDULED"]] * 3
    end(Crashed())
    assert ask(first) == ["CRASHED", "SCHEDULED"]
    end(Completed())
    assert ask(first) == ["COMPLETED", "CRASHED"]


def test_job_files_of_one_name_get_deployments_of_their_own(prefect_client, new_job, monkeypatch):
    monkeypatch.setattr(names, "_SETTLE_SECONDS", 0)
    first = names.claim(deployments_of(new_job("a")))
    ids, stop = [each.apply() for each in first], threading.Event()

    def poll_as_a_runner():
        while not stop.wait(0.2):
            prefect_client.get_scheduled_flow_runs_for_deployments(ids)

    poller = threading.Thread(target=poll_as_a_runner)
    poller.start()
    try:
        second = names.claim(deployments_of(new_job("b")))
    finally:
        stop.set()
        poller.join()

    [short], [long] = {each.name for each in first}, {each.name for each in second}
    assert long.startswith(f"{short}-")
    for each in first + second:
        assert prefect_client.read_deployment_by_name(each.full_name).parameters == each.parameters

    # With the first no longer served, the second keeps its name, and a third may have the first's.
    monkeypatch.setattr(names, "_LONGEST_POLL_GAP", timedelta(0))
    assert [names.claim(deployments_of(new_job(folder)))[0].name for folder in "bc"] == [long, short]
