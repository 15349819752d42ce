"""The package runs where users get it: in a new environment, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.services import QUIET, program

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PREFECT"))}
    env |= QUIET | {"PREFECT_HOME": str(cwd / "prefect")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    call(program("uv"), "build", "--wheel", "--out-dir", folder / "dist", ROOT, cwd=folder)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git repository")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_a_new_installation(tmp_path, source):
    uv, programs = program("uv"), tmp_path / "venv" / "bin"
    call(uv, "venv", "--python", sys.executable, programs.parent, cwd=tmp_path)
    install = [uv, "pip", "install", "--compile-bytecode", "--python", programs / "python"]
    call(*install, "--constraint", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    where = call(programs / "python", "-c", "import otcp_dist; print(otcp_dist.__file__)", cwd=tmp_path)
    assert where.startswith(str(programs.parent))
    result = json.loads(call(programs / "otcp", "demo", "demo", "--json", cwd=tmp_path))
    assert result["coverage"] == pytest.approx(0.9, abs=0.01)
    assert list((tmp_path / "demo").rglob("*.html"))
