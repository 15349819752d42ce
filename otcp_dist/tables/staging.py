"""Where the parts of an output wait, unseen by readers, until all of them are written.

Each part has a *ticket*: plain JSON that says where it waits. The three functions `is_whole`, `publish` and
`discard` need nothing else, so they may run in another process than the one that wrote the part.
"""

import json
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from otcp_dist.files import FileSystem, delete_folder, for_each, is_local, read_files

Ticket: TypeAlias = dict[str, Any]

_UPLOAD_BYTES = 8 << 20
"""Of each request in an upload. S3 wants 5 MB or more, and at most 10,000 requests."""


@dataclass(frozen=True)
class StagedFiles:
    """Parts wait as files in a folder that readers skip, and are renamed into place."""

    fs: FileSystem
    folder: str

    @contextmanager
    def part(self, index: int, target: str) -> Iterator[tuple[Any, Ticket]]:
        """Yield a file to write to, and its ticket, which is filled in when the block ends."""
        # Two tries at one task may overlap, so each has its own file.
        ticket: Ticket = {"file": f"{index}-{uuid.uuid4().hex}.part"}
        path = f"{self.folder}/{ticket['file']}"
        with pa.OSFile(path, "wb") if is_local(self.fs) else self.fs.open(path, "wb") as sink:
            yield sink, ticket
        ticket["bytes"] = self.fs.size(path)

    def is_whole(self, ticket: Ticket) -> bool:
        try:
            return bool(self.fs.size(f"{self.folder}/{ticket['file']}") == ticket["bytes"])
        except FileNotFoundError:
            return False

    def publish(self, ticket: Ticket, target: str) -> None:
        move = os.replace if is_local(self.fs) else self.fs.cp_file
        move(f"{self.folder}/{ticket['file']}", target)

    def discard(self) -> None:
        """Remove the folder, with every part that still waits in it."""
        delete_folder(self.fs, self.folder)


class StagedUploads(StagedFiles):
    """S3 cannot rename, and a copy costs as much as the upload. So each part is uploaded under its final
    name, and the upload is left open: S3 shows nothing of it until it is completed.

    Hadoop's "magic" committer works in the same way.
    """

    @contextmanager
    def part(self, index: int, target: str) -> Iterator[tuple[Any, Ticket]]:
        bucket, key, _ = self.fs.split_path(target)
        started = self.fs.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
        upload = {"Bucket": bucket, "Key": key, "UploadId": started["UploadId"]}
        try:
            # An open upload is in no listing, yet is paid for. This note lets `discard` find it after a kill.
            self.fs.pipe_file(f"{self.folder}/{uuid.uuid4().hex}.upload", json.dumps(upload).encode())
            with ThreadPoolExecutor(1) as thread:
                sink = _UploadSink(self.fs, upload, thread)
                ticket: Ticket = {"upload": upload}
                yield sink, ticket
                ticket["parts"] = sink.finish()
        except BaseException:
            self._abort(upload)
            raise

    def is_whole(self, ticket: Ticket) -> bool:
        try:
            self.fs.call_s3("list_parts", MaxParts=1, **ticket["upload"])
        except FileNotFoundError:  # It was completed, or a rule of the bucket has ended it.
            return False
        except PermissionError:  # Listing takes a right of its own. Completing will check the parts anyway.
            return True
        return True

    def publish(self, ticket: Ticket, target: str) -> None:
        parts = {"Parts": ticket["parts"]}
        self.fs.call_s3("complete_multipart_upload", MultipartUpload=parts, **ticket["upload"])

    def discard(self) -> None:
        notes = read_files(self.fs, [path for path in self.fs.find(self.folder) if path.endswith(".upload")])
        for_each(self.fs, self._abort, [json.loads(note) for note in notes if note])
        super().discard()

    def _abort(self, upload: dict[str, str]) -> None:
        with suppress(FileNotFoundError, PermissionError):
            self.fs.call_s3("abort_multipart_upload", **upload)


class _UploadSink:
    """A file for Arrow to write to. One request is under way while the next one's bytes are computed."""

    closed = False

    def __init__(self, fs: FileSystem, upload: dict[str, str], thread: ThreadPoolExecutor) -> None:
        self._fs, self._upload, self._thread = fs, upload, thread
        self._held: list[memoryview] = []
        self._room = _UPLOAD_BYTES
        self._requests: list[Future[dict[str, Any]]] = []

    def write(self, data: bytes) -> None:
        # Some stores want all requests but the last to be of one size.
        rest = memoryview(bytes(data))  # Arrow may hand over a buffer that it will fill again.
        while len(rest) > self._room:
            self._held.append(rest[: self._room])
            rest = rest[self._room :]
            self._send()
        self._held.append(rest)
        self._room -= len(rest)

    def finish(self) -> list[dict[str, Any]]:
        """Send the rest, and return what S3 needs to complete the upload."""
        self._send()
        return [request.result() for request in self._requests]

    def _send(self) -> None:
        body, self._held, self._room = b"".join(self._held), [], _UPLOAD_BYTES
        if self._requests:
            self._requests[-1].result()
        self._requests.append(self._thread.submit(self._request, len(self._requests) + 1, body))

    def _request(self, number: int, body: bytes) -> dict[str, Any]:
        answer = self._fs.call_s3("upload_part", PartNumber=number, Body=body, **self._upload)
        return {"PartNumber": number, "ETag": answer["ETag"]}


def staging_in(fs: FileSystem, folder: str) -> StagedFiles:
    """Return the kind of staging that suits the storage."""
    return StagedUploads(fs, folder) if hasattr(fs, "call_s3") else StagedFiles(fs, folder)
