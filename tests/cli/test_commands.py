import json
import re
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import otcp_dist
from otcp_dist.cli.main import main
from otcp_dist.settings.catalog import CATALOG
from tests.helpers import regression_table, write


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["otcp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    scores = np.random.default_rng(0).normal(size=(400, 2))
    table = regression_table(scores)
    write(table, tmp_path / "good.parquet")
    write(table.drop(["pred_b"]), tmp_path / "lacking.parquet")
    write(table[:0], tmp_path / "empty.parquet")
    write(table[:16], tmp_path / "few.parquet")
    scores[203, 1] = np.inf
    write(regression_table(scores), tmp_path / "infinite.parquet")
    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("calibrate lacking.parquet", "pred_b"),
        ("calibrate infinite.parquet", "row 204"),
        ("calibrate empty.parquet", "no rows"),
        ("calibrate few.parquet", "9 threshold rows"),
        ("calibrate absent.parquet", "absent.parquet"),
        ("calibrate", "DATA is required"),
        ("calibrate good.parquet --confidence 90", "--confidence"),
        ("calibrate good.parquet --smoothing soft", "--smoothing"),
        ("calibrate good.parquet --fit-rows 395", "--fit-rows"),
        ("calibrate good.parquet --config absent.toml", "absent.toml"),
        ("score good.parquet --out out", "no store"),
    ],
)
def test_bad_input_gets_one_line_and_publishes_nothing(run, tmp_path, arguments, message):
    code, out, error = run(*arguments.split(), "--store", "store", "--json")
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not (tmp_path / "store").exists()
    assert not (tmp_path / "out").exists()


def test_flags_win_over_the_model_which_wins_over_the_file(run, tmp_path):
    (tmp_path / "jobs").mkdir()
    job = tmp_path / "jobs" / "job.toml"
    job.write_text(
        'data = "../good.parquet"\nstore = "s"\nout = "o"\nfit-rows = 50\n'
        'method = "box"\nconfidence = 0.5\n[models.a]\nconfidence = 0.8'
    )
    code, out, _ = run("calibrate", "--config", job, "--method", "ellipsoid", "--json")
    result = json.loads(out)
    assert (code, result["rows_fit"], result["confidence"], result["method"]) == (0, 50, 0.8, "ellipsoid")
    assert otcp_dist.load(tmp_path / "jobs" / "s", "a").confidence == 0.8
    job.write_text("confidense = 0.8")
    assert "confidense" in run("calibrate", "--config", job)[2]


def test_another_level_is_served_without_refitting_up_to_what_the_rows_allow(run):
    run("calibrate", "good.parquet", "--store", "store")
    score = ("score", "good.parquet", "--store", "store", "--out", "out", "--json")
    usual, lower = json.loads(run(*score)[1]), json.loads(run(*score, "--confidence", 0.5)[1])
    assert lower["mean_size"] < usual["mean_size"] / 2
    assert lower["coverage"] == pytest.approx(0.5, abs=0.08)
    code, _, error = run(*score, "--confidence", 0.999)
    assert code == 2
    assert "needs 999 threshold rows; there are 200" in error


@pytest.mark.parametrize("name", [*CATALOG, "demo", "serve"])
def test_help_has_examples(run, name):
    code, out, _ = run(name, "--help")
    assert code == 0
    assert f"otcp {name}" in out.partition("Examples:")[2]


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "otcp_dist", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_score_import_only_what_they_need(run):
    heavy = {"ot", "prefect", "distributed", "sklearn", "matplotlib", "duckdb", "scipy.stats"}
    assert not imported_by("--help") & (heavy | {"numpy", "pyarrow", "numba", "zarr", "dask"})
    run("calibrate", "good.parquet", "--store", "store")
    assert not imported_by("score", "good.parquet", "--store", "store", "--out", "out") & heavy


def test_the_version_is_printed(run):
    assert run("--version")[:2] == (0, f"otcp-dist {metadata.version('otcp-dist')}\n")


@pytest.mark.parametrize("command", [[], ["calibrate"], ["serve"], ["demo"]], ids=str)
def test_help_shows_no_value_beside_a_switch(run, command):
    code, printed, _ = run(*command, "--help")
    assert (code, "--help" in printed, "bool" in printed) == (0, True, False)


def test_a_level_just_under_one_is_not_printed_as_one(run, tmp_path):
    write(regression_table(np.random.default_rng(0).normal(size=(50_000, 1))), tmp_path / "many.parquet")
    assert re.search(r"max confidence +0\.99996\n", run("calibrate", "many.parquet", "--store", "store")[1])
