"""Publication by real processes that race, die, or lose their storage."""

import itertools
import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from otcp_dist.files import StorageError
from otcp_dist.store import archive
from otcp_dist.store.versions import Store
from tests.services import MinioServer
from tests.store.samples import mark_of, publish, statuses


def publisher(*arguments) -> subprocess.Popen:
    command = [sys.executable, "-m", "tests.store.publisher", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)


def endings(mode: str, store: Store):
    """Yield each step and how a publication with a fault there ended, until one gets through."""
    with publisher(mode, store.url) as process:
        for step in itertools.count():
            print(step, file=process.stdin)
            if (code := int(process.stdout.readline())) == 0:
                assert step >= 10
                assert mark_of(store) == step + 1
                return
            yield step, code


def test_sigkill_at_every_step_leaves_a_whole_version_current(anywhere):
    store, good = Store(anywhere), 0
    publish(store, good)
    for step, code in endings("kill", store):
        assert code == -signal.SIGKILL
        # Past the log entry, the new version is the good one.
        assert mark_of(store) in (good, step + 1)
        good = mark_of(store)
    assert [mark_of(store, info.version) for info in store.versions()] == [
        info.facts["mark"] for info in store.versions()
    ]


def test_a_disk_that_fills_at_any_step_leaves_the_last_version_current(tmp_path):
    store = Store(tmp_path)
    publish(store, 0)
    for _, code in endings("fill", store):
        assert code == 10 + StorageError.exit_code
        assert (mark_of(store), statuses(store)) == (0, {"v1": "current"})
    assert not list(tmp_path.rglob("*.draft"))


def test_pruning_clears_what_a_dead_publisher_left_but_not_a_live_one(tmp_path):
    store = Store(tmp_path)
    for mark in range(3):
        publish(store, mark)
    for index in (1, 2):
        Path(store.location(f"log/{index:08d}.json")).unlink()
    Path(store.location("claims/00000001.json")).write_text(
        json.dumps({"time": "2020-01-01T00:00Z", "writer": ""})
    )
    store.prune(keep=5)
    assert {path.name[:2] for path in Path(store.location("versions")).iterdir()} == {"v1", "v3"}


@pytest.mark.parametrize("step", ["write_files", "write_atomically"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_s3_going_away_leaves_the_last_version_current(tmp_path, monkeypatch, step, when):
    server = MinioServer(tmp_path)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with server.up() as process, monkeypatch.context() as patch:
        store = Store(server.connect(monkeypatch).url)
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        publish(store, 1)
        write = getattr(archive, step)

        def write_and_lose_s3(*args):
            if when == "after":
                write(*args)
            process.kill()
            process.wait()
            if when == "before":
                write(*args)

        patch.setattr(archive, step, write_and_lose_s3)
        with pytest.raises(StorageError, match=store.url) as caught:
            publish(store, 2)
    assert "\n" not in str(caught.value)
    with server.up():
        assert (mark_of(store), statuses(store)) == (1, {"v1": "current"})
        assert mark_of(store, publish(store, 3)) == 3


def test_eight_racing_publishers_lose_no_version(anywhere):
    with ExitStack() as stack:
        racers = [stack.enter_context(publisher("race", anywhere, racer, 3)) for racer in range(8)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 8
        for racer in racers:
            print(file=racer.stdin)
        told = dict(line.split() for racer in racers for line in racer.stdout)
    store = Store(anywhere)
    assert told.keys() == statuses(store).keys() == {f"v{number}" for number in range(1, 25)}
    assert {version: str(mark_of(store, version)) for version in told} == told
    assert list(statuses(store).values()).count("current") == 1
