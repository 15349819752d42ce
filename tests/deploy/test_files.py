"""What can be checked of deploy/ without a container engine."""

import re
import subprocess

import pytest
import yaml

from tests.deploy.conftest import ROOT, render_compose
from tests.services import program


@pytest.fixture
def manifests(deploy) -> list[dict]:
    subprocess.run([program("kustomize"), "build", deploy, "--output", deploy / "all.yaml"], check=True)
    return list(yaml.safe_load_all((deploy / "all.yaml").read_text()))


def of_kind(manifests, *kinds) -> dict[str, dict]:
    return {item["metadata"]["name"]: item for item in manifests if item["kind"] in kinds}


def pods(manifests) -> dict[str, dict]:
    return {
        name: item["spec"]["template"]
        for name, item in of_kind(manifests, "Deployment", "StatefulSet").items()
    }


def test_the_image_copies_what_exists_and_is_not_root():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.*)", dockerfile, re.M) for name in line.split()[:-1]
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert [name for name in copied if not (ROOT / name).exists()] == []
    assert re.findall(r"^USER (.*)", dockerfile, re.M) == ["10001"]


def test_there_is_no_default_password(deploy):
    secrets = (deploy / ".env").read_text()
    assert (deploy / ".env").stat().st_mode & 0o077 == 0
    for line in secrets.splitlines():
        (deploy / ".env").write_text(secrets.replace(line, ""))
        refusal = render_compose(deploy)
        assert refusal.returncode != 0
        assert line.partition("=")[0] in refusal.stderr


def test_secrets_are_made_once(deploy):
    before = [(deploy / name).read_text() for name in (".env", "tls/dask.key")]
    subprocess.run([deploy / "make-secrets.sh"], check=True)
    assert [(deploy / name).read_text() for name in (".env", "tls/dask.key")] == before


def test_compose_publishes_no_dask_port_and_only_to_loopback(services):
    published = {
        name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"prefect": ["127.0.0.1"], "minio": ["127.0.0.1"]}


def test_the_manifests_fit_the_kubernetes_schemas(manifests, deploy):
    check = subprocess.run(
        [program("kubernetes-validate"), "--strict", deploy / "all.yaml"], capture_output=True
    )
    assert check.returncode == 0, check.stdout
    assert check.stdout.count(b" passed for ") == len(manifests)


def test_every_service_reaches_a_pod_and_stays_inside_the_cluster(manifests):
    for name, service in of_kind(manifests, "Service").items():
        pod = pods(manifests)[name]
        assert service["spec"].keys() == {"selector", "ports"}
        assert service["spec"]["selector"] == pod["metadata"]["labels"]
        assert service["spec"]["ports"] == [
            {"port": pod["spec"]["containers"][0]["ports"][0]["containerPort"]}
        ]
    for item in of_kind(manifests, "Deployment", "StatefulSet").values():
        assert item["spec"]["selector"]["matchLabels"] == item["spec"]["template"]["metadata"]["labels"]


def test_pods_run_what_compose_runs_with_settings_that_exist(manifests, services):
    data = {name: item["data"] for name, item in of_kind(manifests, "ConfigMap", "Secret").items()}
    for name, pod in pods(manifests).items():
        [container] = pod["spec"]["containers"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container.get("command") == services[name].get("command")
        variables = {
            key for source in container.get("envFrom", []) for key in data[source["configMapRef"]["name"]]
        }
        for variable in container.get("env", []):
            variables.add(variable["name"])
            if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
                assert secret["key"] in data[secret["name"]] or secret["optional"]
        only_for_minio = {"AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"}
        assert variables >= services[name]["environment"].keys() - only_for_minio


def test_pods_mount_the_files_that_compose_mounts(manifests, services):
    data = {name: item["data"] for name, item in of_kind(manifests, "ConfigMap", "Secret").items()}
    for name in ("dask-scheduler", "dask-worker", "serve"):
        pod = pods(manifests)[name]["spec"]
        volumes = {
            volume["name"]: volume["secret"]["secretName"]
            if "secret" in volume
            else volume["configMap"]["name"]
            for volume in pod["volumes"]
        }
        mounts = pod["containers"][0]["volumeMounts"]
        files = {f"{mount['mountPath']}/{file}" for mount in mounts for file in data[volumes[mount["name"]]]}
        assert files == {
            mount["target"] for key in ("secrets", "volumes") for mount in services[name].get(key, [])
        }
