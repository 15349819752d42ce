"""A month in the life of a model that is left to `otcp serve`.

The test only delivers files, and starts the runs that the schedules would, so as not to wait for the clock.
"""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

from tests.flows.served import Served
from tests.helpers import write
from tests.jobs.serve.stream import Stream, days_table, write_job
from tests.services import wait_until

SCORE, WATCH, RECALIBRATE = (
    f"otcp-scheduled-{flow}/job-demand" for flow in ("score-arrivals", "watch", "recalibrate")
)
ROWS, DRIFTED = 400, 2.5
"""The rows of a day, and how many times as large the errors become."""


@pytest.fixture
def cluster():
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    ) as made:
        yield made


def period(days, scale):
    table = days_table(days, scale, rows=ROWS)
    return table.set_column(0, "id", pa.array(days[0] * ROWS + np.arange(len(table))))


@pytest.mark.slow
def test_serve_gets_through_a_drift_a_crash_and_a_bad_file_unaided(tmp_path, webhook, cluster):
    stream = Stream(tmp_path, {"name": "demand", "method": "otcp"})
    write(period(range(16), 1), tmp_path / "data/history.parquet")
    shared = stream.settings | {"webhook": webhook.url, "scheduler": cluster.scheduler_address}
    shared |= dict.fromkeys(["score_cron", "monitor_cron", "recalibrate_cron"], "off")
    demand = {"inbox": "inbox", "outbox": "scored", "labels": "labels"}
    unlucky = {"data": "nowhere", "monitor_cron": "* * * * *"}
    served = Served(write_job(tmp_path / "job.toml", shared, demand=demand, unlucky=unlucky))
    periods = {
        "calm": period(range(16, 20), 1),
        "drift": period(range(20, 24), DRIFTED),
        "later": period(range(24, 28), DRIFTED),
    }
    (tmp_path / "labels").mkdir()

    def run(deployment):
        assert served.prefect.run(deployment) == "COMPLETED", served.log.read_text()

    def await_recalibration():
        wait_until(lambda: served.prefect.is_idle(RECALIBRATE), "the recalibration")

    def predict(name):
        write(periods[name].drop_columns(["y_a", "y_b"]), tmp_path / f"inbox/{name}.parquet")

    def label(name, columns=("y_a", "y_b")):
        labels = periods[name].select(["id", *columns]).rename_columns(["id", "y_a", "y_b"])
        write(labels, tmp_path / f"labels/{name}.parquet")

    def events(model):
        return [body["event"] for body in webhook.received if body["model"] == model]

    with served:
        served.start()
        run(WATCH)
        await_recalibration()
        assert stream.store.current() == "v1"

        # The errors grow, which shows only when the true values come.
        predict("calm")
        predict("drift")
        run(SCORE)
        label("calm")
        label("drift")
        run(WATCH)
        assert events("demand") == ["alarm"]

        # Everything dies in the recalibration that the alarm has started.
        wait_until(lambda: "RUNNING" in served.prefect.states(RECALIBRATE), "the recalibration to start")
        served.kill_server()
        served.kill()
        served.start()
        await_recalibration()
        assert sorted(served.prefect.states(RECALIBRATE)) == ["COMPLETED", "COMPLETED", "CRASHED"]
        assert stream.coverage(DRIFTED) == pytest.approx(0.9, abs=0.04)

        # An export copies the predictions into the true values. Learning from it would collapse the region.
        predict("later")
        run(SCORE)
        label("later", ("pred_a", "pred_b"))
        run(RECALIBRATE)
        assert events("demand").count("broken") == 4
        assert stream.coverage(DRIFTED) == pytest.approx(0.9, abs=0.04)
        before_the_correction = stream.store.current()

        label("later")
        run(RECALIBRATE)

        wait_until(lambda: "failure" in events("unlucky"), "the other model's schedule to start it")
        # Our own errors have no traceback. Prefect prints some when it loses its server.
        assert "Traceback" not in served.log.read_text().rpartition("Serving on")[2]
        assert "s3cr3t" not in served.prefect.everything() + served.log.read_text()
        served.stop()

    assert events("demand") == ["alarm", "failure", *["broken"] * 4]
    assert stream.store.current() != before_the_correction
    assert stream.coverage(DRIFTED) == pytest.approx(0.9, abs=0.04)
    windows = stream.run("history")["windows"]
    assert [(window["rows"], window["pending"]) for window in windows] == [(ROWS, 0)] * 12
    assert [window["coverage"] for window in windows] == pytest.approx(delivered(stream, periods))


def delivered(stream, periods):
    """Return each day's coverage of the right true values, by the version and the level that scored it."""
    shares = []
    for name, table in periods.items():
        [scored] = pq.read_table(stream.folder / f"scored/{name}.parquet.scores").slice(0, 1).to_pylist()
        as_served = {"version": scored["version"], "confidence": scored["confidence"]}
        for start in range(0, len(table), ROWS):
            shares.append(stream.run("evaluate", data=table.slice(start, ROWS), **as_served)["coverage"])
    return shares
