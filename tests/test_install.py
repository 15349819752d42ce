"""The package runs where users get it: in a new environment, away from the checkout."""

import ast
import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.services import QUIET, program
from tests.stores.test_frozen_stores import HERE, assert_same_scores, unpacked

ROOT = Path(__file__).parents[1]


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


@pytest.mark.slow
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

    # The first release stored the adapter `scale` as XGBoost's models.
    assert "xgboost" not in call(uv, "pip", "list", "--python", programs / "python", cwd=tmp_path)
    frozen = unpacked(HERE / "format-1.zip", tmp_path)
    where = ["--store", frozen / "store", "--name", "scale", "--out", "scored"]
    call(programs / "otcp", "score", frozen / "scale.input.parquet", *where, cwd=tmp_path)
    assert_same_scores(tmp_path / "scored", frozen / "scale.output.parquet")


@pytest.mark.slow
def test_it_installs_beside_the_libraries_that_its_users_have(tmp_path):
    def resolve(*files):
        options = ["--python", sys.executable, "--no-header", "--no-annotate"]
        pins = call(program("uv"), "pip", "compile", *options, *files, cwd=tmp_path)
        return dict(line.split("==") for line in pins.splitlines())

    (tmp_path / "theirs.txt").write_text("mlflow>=3\nstatsforecast\nxgboost\n")
    installed = resolve("theirs.txt")
    names = ("mlflow", "statsforecast", "xgboost", "pandas", "pyarrow", "scikit-learn", "scipy")
    (tmp_path / "kept.txt").write_text("\n".join(f"{name}=={installed[name]}" for name in names))
    with_us = resolve("kept.txt", ROOT / "pyproject.toml")
    assert [with_us[name] for name in names] == [installed[name] for name in names]
    assert "xgboost-cpu" not in with_us


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = sum(project["optional-dependencies"].values(), project["dependencies"])
    declared = {canonicalize_name(Requirement(line).name) for line in required}
    declared.add("distributed")  # It is Dask's extra of that name.
    declared |= {"catboost", "lightgbm", "xgboost"}  # Each is imported only for a user's model of that kind.
    files = [file for top in ("otcp_dist", "flows") for file in (ROOT / top).rglob("*.py")]
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    outside = imported - sys.stdlib_module_names - {"otcp_dist", "otcp_flows"}
    providers = packages_distributions()
    assert {"numpy", "prefect"} < outside
    assert [
        module
        for module in outside
        if not declared & {canonicalize_name(name) for name in [module, *providers.get(module, [])]}
    ] == []
