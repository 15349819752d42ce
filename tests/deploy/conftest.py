import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.deploy.stack import Stack
from tests.services import program

ROOT = Path(__file__).parents[2]


def render_compose(folder: Path) -> subprocess.CompletedProcess:
    # With an empty environment, since variables set there would override .env.
    command = [program("docker-compose"), "config", "--format", "json"]
    env = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/no-engine"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture
def deploy(tmp_path) -> Path:
    """A copy of deploy/, with secrets of its own."""
    program("openssl")
    folder = shutil.copytree(
        ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns(".env", "tls")
    )
    subprocess.run([folder / "make-secrets.sh"], check=True, capture_output=True)
    return folder


@pytest.fixture
def services(deploy) -> dict[str, dict]:
    """The compose file's services, with every variable filled in."""
    rendered = render_compose(deploy)
    assert (rendered.returncode, rendered.stderr) == (0, "")
    return json.loads(rendered.stdout)["services"]


@pytest.fixture
def stack(deploy, services, minio):
    with Stack(deploy, services, minio.env) as stack:
        yield stack
