"""The tutorial's commands and code run as they are written, and what it says of them is true."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import otcp_dist
from tests.services import program

DOCS = Path(__file__).parents[1] / "docs"


def follow(page, folder):
    """Run a page's blocks in order, and return all that they print."""
    printed = ""
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        for step in [block] if language == "python" else block.splitlines():
            name, *arguments = (
                (sys.executable, "-c", step) if language == "python" else shlex.split(step, True)
            )
            done = subprocess.run([program(name), *arguments], cwd=folder, capture_output=True, text=True)
            assert done.returncode == (3 if "# exits with 3" in step else 0), f"{step}\n{done.stderr}"
            printed += done.stdout
    return printed


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    assert "[ True False]" in follow("tutorial.md", tmp_path)
    lower, upper = otcp_dist.load(tmp_path / "store").bounds()
    assert (lower < [30, -30]).all()
    assert (upper > [30, -30]).all()
    may = otcp_dist.evaluate(tmp_path / "may.parquet", tmp_path / "store")
    assert may["coverage"] == pytest.approx(0.9, abs=0.02)
    assert "dep_delay" in (tmp_path / "report.html").read_text()
