"""Programs that follow the first release's documentation keep working.

`docs/` beside this file holds that release's examples, word for word. They are never edited.
"""

import re
import shlex
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import otcp_dist
from otcp_dist.cli.main import main
from tests.helpers import write
from tests.streams import stream
from tests.test_docs import run_python_blocks
from tests.test_tutorial import follow

PAGES = Path(__file__).parent / "docs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def run_commands(monkeypatch):
    def run(page, containing=""):
        """Run the page's `otcp` commands that contain this text, and return how many there were."""
        lines = re.findall(r"^otcp .*", (PAGES / page).read_text(), re.MULTILINE)
        chosen = [line for line in lines if containing in line]
        for line in chosen:
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as ended:
                main()
            assert ended.value.code == 0, line
        return len(chosen)

    return run


def job_file(page):
    Path("job.toml").write_text(re.findall(r"```toml\n(.*?)```", (PAGES / page).read_text(), re.DOTALL)[0])


@pytest.mark.parametrize("page", ["readme.md", "scikit-learn.md"])
def test_the_python_examples_print_their_coverage(capsys, page):
    run_python_blocks(PAGES / page)
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(0.9, abs=0.05)


def test_the_api_page():
    names = run_python_blocks(PAGES / "api.md")
    region, errors = names["region"], names["errors"]
    assert (region.names, names["sets"].names) == (("a", "b"), ("a", "b", "c"))
    assert region.contains(errors[:, :2]).mean() == pytest.approx(0.9, abs=0.03)
    assert [bound.shape for bound in region.bounds()] == [(2,), (2,)]
    assert region.volume().value > 0


def test_the_readme_commands_and_the_store_page(rng, run_commands):
    write(stream(rng, 10), Path("history.parquet"))
    write(stream(rng, 1, 10).drop_columns(["y_a", "y_b"]), Path("new.parquet"))
    write(stream(rng, 3, 11), Path("recent.parquet"))
    assert run_commands("readme.md") == 3
    assert len(pd.read_parquet("scored")) == 200
    for _ in range(2):
        otcp_dist.calibrate("history.parquet", "store")
    assert run_python_blocks(PAGES / "store.md")["version"].attrs["facts"]["rows"] == 2000


def test_the_monitoring_page(rng, run_commands):
    otcp_dist.calibrate(stream(rng, 10), "store")
    write(stream(rng, 2, 10, station=np.resize(["a", "b"], 400)), Path("test.parquet"))
    write(today := stream(rng, 1, 12), Path("today.parquet"))
    write(today.select(["id", "y_a", "y_b"]), Path("outcomes.parquet"))
    assert run_commands("monitoring.md") == 5
    assert Path("report.html").exists()


def test_the_backtest_page_and_the_operations_job_file(rng, run_commands):
    write(history := stream(rng, 66, rows=60), Path("history.parquet"))
    assert run_commands("backtest.md") == 2
    write(history, Path("demand/labelled/history.parquet"))
    job_file("operations.md")
    assert run_commands("operations.md", "backtest") + run_commands("operations.md", "--check") == 2


def test_the_command_line_pages_job_file(rng, monkeypatch):
    write(stream(rng, 10, x_size=rng.random(2000)), Path("history/demand/1.parquet"))
    job_file("cli.md")
    monkeypatch.setattr(sys, "argv", ["otcp", "calibrate", "--config", "job.toml", "--name", "demand"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert otcp_dist.load("store", "demand").confidence == 0.95


def test_the_tables_page(rng, run_commands):
    actual, forecast = rng.normal(size=(2, 2, 500))
    sales = {"units_actual": actual[0], "revenue_actual": actual[1], "units": actual[0], "revenue": actual[1]}
    sales |= {"units_forecast": forecast[0], "revenue_forecast": forecast[1]}
    pd.DataFrame(sales | {"first": forecast[0], "second": forecast[1]}).to_csv("sales.csv", index=False)
    assert run_commands("tables.md", "sales.csv") == 2
    table = pd.DataFrame({"size": forecast[0], "y_price": forecast[0] + actual[0]})
    joblib.dump(LinearRegression().fit(table[["size"]], table["y_price"]), "model.joblib")
    table.to_parquet("held_out.parquet")
    table[["size"]].to_parquet("new.parquet")
    assert run_commands("tables.md", "--model") == 2
    assert {"lower_price", "upper_price"} <= set(pd.read_parquet("scored"))


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    assert "[ True False]" in follow(PAGES / "tutorial.md", tmp_path)
