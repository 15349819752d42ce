"""Storage that differs from a local disk or from MinIO, and names that look like patterns."""

import errno
import http.client
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import s3fs
from fsspec.implementations.memory import MemoryFileSystem

from otcp_dist.errors import InputError
from otcp_dist.files import open_location
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import list_files
from otcp_dist.tables.output import finished_folders
from tests.store.samples import mark_of, publish, statuses
from tests.tables.reading import read, regression
from tests.tables.test_output import run


def test_pruning_one_store_leaves_those_whose_names_it_would_match(anywhere):
    stores = [Store(f"{anywhere}/{name}") for name in ("run[1]", "run1")]
    for store in stores:
        for mark in range(4):
            publish(store, mark)
    assert stores[0].prune(keep=1) == ["v1", "v2"]
    assert [mark_of(stores[1], version) for version in statuses(stores[1])] == [0, 1, 2, 3]
    fs, path = open_location(stores[0].location("versions"))
    assert {name.removeprefix(path)[1:3] for name in fs.find(path)} == {"v3", "v4"}


@contextmanager
def in_front_of(minio, monkeypatch, on_conditional_put):
    """Reach MinIO through a proxy on loopback, which may answer a conditional put itself."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server = http.client.HTTPConnection(minio.env["AWS_ENDPOINT_URL"].removeprefix("http://"))
            answer = on_conditional_put(self.path, body) if "If-None-Match" in self.headers else None
            if answer is None:
                server.request(self.command, self.path, body, dict(self.headers))
                response = server.getresponse()
                status, headers, content = response.status, dict(response.getheaders()), response.read()
            else:
                status, content = answer
                headers = {}
            server.close()
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_HEAD = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield
        finally:
            proxy.shutdown()


def test_storage_that_ignores_conditional_writes_is_refused_before_anything_is_written(minio, monkeypatch):
    direct = s3fs.S3FileSystem(endpoint_url=minio.env["AWS_ENDPOINT_URL"], use_listings_cache=False)

    def overwrite(path, body):
        direct.pipe_file(path.lstrip("/"), body)
        return 200, b""

    with in_front_of(minio, monkeypatch, overwrite), pytest.raises(InputError, match="If-None-Match"):
        publish(Store(minio.url))
    assert direct.find(minio.url) == []


def test_a_conflict_is_tried_again_and_the_storage_is_probed_once(minio, monkeypatch):
    puts = []

    def conflict_at_first(path, body):
        puts.append(path)
        conflict = b"<Error><Code>ConditionalRequestConflict</Code><Message>Try again</Message></Error>"
        return (409, conflict) if puts.count(path) == 1 else None

    with in_front_of(minio, monkeypatch, conflict_at_first):
        store = Store(minio.url)
        assert publish(store, 1) == "v1"
        puts.clear()
        assert (publish(store, 2), mark_of(store)) == ("v2", 2)
    assert not [path for path in puts if "probe" in path]


class OtherCloud(MemoryFileSystem):
    """Describes files as adlfs does, and differently in listings."""

    protocol = "othercloud"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("othercloud://"))

    def _described(self, details, quote):
        kept = {key: details[key] for key in ("name", "size", "type")}
        if details["type"] == "file":
            modified = self.modified(details["name"])
            kept |= {"etag": f"{quote}{modified.timestamp()}{quote}", "last_modified": modified}
        return kept

    def info(self, path, **options):
        return self._described(super().info(path, **options), '"')

    def ls(self, path, detail=True, **options):
        found = super().ls(path, detail, **options)
        return [self._described(each, "") for each in found] if detail else found

    def find(self, path, *arguments, **options):
        return fsspec.AbstractFileSystem.find(self, path, *arguments, **options)


class LooksThenWrites(OtherCloud):
    """Creates files as fsspec's SFTP and SMB do."""

    pipe_file = fsspec.AbstractFileSystem.pipe_file


def test_another_backend_s_file_details_do_no_harm(tmp_path):
    fsspec.register_implementation("othercloud", OtherCloud, clobber=True)
    root = f"othercloud://{tmp_path.name}"
    regression().to_parquet(f"{root}/data/a.parquet")
    [before] = list_files(f"{root}/data")
    assert len(read(f"{root}/data")[1]) == 40
    assert abs(before.modified - datetime.now(UTC).timestamp()) < 600
    regression().to_parquet(f"{root}/data/a.parquet")
    assert list_files(f"{root}/data")[0].stamp != before.stamp
    run(f"{root}/out", "key", 2)
    assert list(finished_folders(root)) == ["out"]
    assert [publish(Store(f"{root}/store")) for _ in range(2)] == ["v1", "v2"]


def test_a_backend_with_no_exclusive_create_is_refused(tmp_path):
    fsspec.register_implementation("othercloud", LooksThenWrites, clobber=True)
    with pytest.raises(InputError, match="has no conditional writes"):
        publish(Store(f"othercloud://{tmp_path.name}"))


def test_a_disk_with_no_hard_links_is_named(tmp_path, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(InputError, match="has no hard links"):
        publish(Store(tmp_path))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
