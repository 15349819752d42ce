"""The gate on its own, and the commands that manage versions."""

import numpy as np
import pytest

from otcp_dist.errors import InputError
from tests.helpers import otcp, otcp_json, regression_table, write
from tests.jobs.serve.stream import days_table
from tests.store.samples import publish, statuses


def gated(stream, calibration_scale, unseen, **options):
    stream.run("calibrate", **options)
    stream.run("calibrate", data=days_table(range(20, 36), calibration_scale), promote=False, **options)
    return stream.run("promote", version=2, gate=unseen)


@pytest.mark.parametrize(
    ("scale", "fault"), [(0.5, "clearly too few"), (10, "at equal coverage"), ([1, 50], "at equal coverage")]
)
def test_a_candidate_from_corrupted_data_is_refused_and_kept(stream, scale, fault):
    result = gated(stream, scale, days_table(range(40, 48)))
    assert (result["refused"], statuses(stream.store)) == (True, {"v1": "current", "v2": "refused"})
    assert fault in stream.run("versions")["versions"][1]["reason"]


@pytest.mark.parametrize("options", [{}, {"method": "otcp"}, {"adapt": "pred_*"}])
def test_a_region_that_grew_with_the_errors_passes(stream, options):
    result = gated(stream, 3, days_table(range(40, 48), 3), **options)
    assert (result["refused"], stream.store.current()) == (False, "v2")
    assert result["gate"]["size_ratio"] == pytest.approx(1, abs=0.2)


def test_a_shortfall_that_windows_explain_passes_though_rows_alone_would_not(stream):
    scales = np.repeat([0.7, 1.8, 0.9, 1.3, 0.8, 1.6, 1.0, 1.2], 2000)[:, None]
    result = gated(stream, 1, days_table(range(40, 48), scales, rows=2000))
    assert result["gate"]["coverage"] < 0.85
    assert not result["refused"]


def test_the_gate_refuses_the_rows_that_a_version_was_calibrated_on(stream):
    stream.run("calibrate")
    with pytest.raises(InputError, match="has not seen"):
        stream.run("promote", version=1, gate=stream.settings["data"])


def test_a_refusal_exits_with_3_and_can_be_overruled(stream, rng):
    unseen = write(regression_table(rng.normal(size=(2000, 2))), stream.folder / "unseen.parquet")
    for scale, promote in ((1, True), (0.3, False)):
        stream.run("calibrate", data=days_table(range(8), scale), promote=promote)
    store = ("--store", stream.store.url)
    assert otcp_json("promote", "v2", "--gate", unseen, *store, code=3)["current"] == "v1"
    assert otcp_json("promote", 2, "--reason", "I know best", *store)["current"] == "v2"
    assert "I know best" in otcp("versions", *store).stdout
    assert otcp_json("rollback", *store) == {"current": "v1"}
    failed = otcp("promote", 9, *store)
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)


def test_pruning_spares_versions_whose_true_values_may_yet_come(stream):
    stream.run("calibrate")
    late = days_table([16]).drop_columns("y_a").append_column("y_a", [np.full(400, np.nan)])
    stream.run("monitor", data=late)
    for mark in range(4):
        publish(stream.store, mark, promote=mark > 0)
    result = stream.run("prune", keep=0, dry_run=True)
    assert (result["pruned"], result["awaiting_labels"], len(statuses(stream.store))) == (
        ["v2"],
        ["v1", "v3"],
        5,
    )
    assert stream.run("prune", keep=0, label_days=0)["pruned"] == ["v2", "v3"]
    assert list(statuses(stream.store)) == ["v1", "v4", "v5"]
