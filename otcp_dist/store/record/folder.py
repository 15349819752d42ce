"""The record's files. Each is written once, under a name that no other run uses."""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.files import delete_files, open_location, reaching, read_files, write_atomically, write_files
from otcp_dist.store import codec
from otcp_dist.store.journal import damaged, to_json


class MissingFile(InputError):
    """A file that a head names is not there. That is damage, unless a later head has replaced it."""


@dataclass(frozen=True)
class Folder:
    url: str
    run: str = ""
    """The run that is writing. Its files' names begin with this."""
    written: set[str] = field(default_factory=set, compare=False)

    @property
    def scratch(self) -> str:
        return f"{self.url}/scratch/{self.run}"

    def location(self, name: str) -> str:
        return f"{self.url}/{name}"

    def find(self, names: Sequence[str]) -> list[bytes | None]:
        fs, path = open_location(self.url)
        with reaching(self.url):
            return read_files(fs, [f"{path}/{name}" for name in names])

    def read(self, names: Sequence[str]) -> list[bytes]:
        files = []
        for name, data in zip(names, self.find(names), strict=True):
            if data is None:
                raise MissingFile(str(damaged(self.location(name), "is missing")))
            files.append(data)
        return files

    def read_json(self, name: str, type_name: str) -> Any:
        return self.decode(name, self.read([name])[0], type_name)

    def decode(self, name: str, data: bytes, type_name: str) -> Any:
        try:
            stored = json.loads(data)
        except ValueError:
            raise damaged(self.location(name), "is not JSON") from None
        return codec.decode(stored, type_name, self.location(name))

    def new_name(self, kind: str) -> str:
        name = f"data/{self.run}-{uuid.uuid4().hex[:12]}.{kind}"
        self.written.add(name)
        return name

    def write(self, kind: str, data: bytes) -> str:
        """Write a new file, which means nothing until a head names it, and return its name."""
        name = self.new_name(kind)
        fs, path = open_location(self.url)
        with reaching(self.url):
            write_files(fs, {f"{path}/{name}": data})
        return name

    def write_json(self, kind: str, value: Any, type_name: str) -> str:
        return self.write(f"{kind}.json", to_json(codec.encode(value, type_name)))

    def replace(self, name: str, data: bytes) -> None:
        fs, path = open_location(self.url)
        with reaching(self.url):
            write_atomically(fs, f"{path}/{name}", data)

    def delete(self, names: Iterable[str]) -> None:
        fs, path = open_location(self.url)
        with reaching(self.url):
            delete_files(fs, [f"{path}/{name}" for name in names])


@dataclass(frozen=True)
class MemoryFolder(Folder):
    """Holds a history of format 1 in today's form for a job that only reads, and so may not write."""

    files: dict[str, bytes] = field(default_factory=dict)

    def find(self, names: Sequence[str]) -> list[bytes | None]:
        return [self.files.get(name) for name in names]

    def write(self, kind: str, data: bytes) -> str:
        name = self.new_name(kind)
        self.replace(name, data)
        return name

    def replace(self, name: str, data: bytes) -> None:
        self.files[name] = data
