"""An append-only log of JSON entries that many processes can share without a lock."""

import json
import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from otcp_dist.errors import InputError
from otcp_dist.files import create_if_absent, delete_files, list_names, open_location, reaching, read_files

Entry: TypeAlias = dict[str, Any]

_FILE = re.compile(r"\d{8}\.json")


def to_json(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


def damaged(url: str, fault: str) -> InputError:
    return InputError(f"{url} {fault}, so the store is damaged. Restore the file from a backup.")


def parse_object(url: str, data: bytes | None, *keys: str) -> Entry:
    """Return the JSON object in one of the store's files, which must have these keys."""
    if data is None:
        raise damaged(url, "is missing")
    try:
        value = json.loads(data)
    except ValueError:
        raise damaged(url, "is not JSON") from None
    if not isinstance(value, dict) or not value.keys() >= set(keys):
        raise damaged(url, "has been altered")
    return value


class Journal:
    """Entry `n`, from 0, is the file `<n>.json`, which is created only if absent and never changed.

    `keys` are those that every entry must have. Reading creates nothing.
    """

    def __init__(self, url: str, keys: tuple[str, ...] = ()) -> None:
        self.url = url
        self._keys = keys
        self._fs, self._path = open_location(url)

    def __len__(self) -> int:
        with reaching(self.url):
            names = list_names(self._fs, self._path)
        return max((int(name[:8]) + 1 for name in names if _FILE.fullmatch(name)), default=0)

    def location(self, index: int) -> str:
        return f"{self.url}/{_name(index)}"

    def read(self, indices: Iterable[int]) -> list[Entry]:
        names = [_name(index) for index in indices]
        with reaching(self.url):
            files = read_files(self._fs, [f"{self._path}/{name}" for name in names])
        entries = [
            parse_object(f"{self.url}/{name}", data, "writer", *self._keys)
            for name, data in zip(names, files, strict=True)
        ]
        return [{key: value for key, value in entry.items() if key != "writer"} for entry in entries]

    def entries(self, start: int = 0) -> list[Entry]:
        """Return the entries from index `start` on, oldest first."""
        return self.read(range(start, len(self)))

    def last(self) -> Entry | None:
        length = len(self)
        return self.read([length - 1])[0] if length else None

    def append_at(self, index: int, entry: Entry) -> bool:
        """Add the entry, or return False if another writer has taken this index."""
        # The token tells our own write from an equal one when the storage's answer is lost.
        data = to_json(entry | {"writer": uuid.uuid4().hex})
        with reaching(self.url):
            return create_if_absent(self._fs, f"{self._path}/{_name(index)}", data)

    def forget_before(self, index: int) -> None:
        """Delete the entries before this one, in a journal whose last entry says all."""
        with reaching(self.url):
            names = [name for name in list_names(self._fs, self._path) if _FILE.fullmatch(name)]
            delete_files(self._fs, [f"{self._path}/{name}" for name in names if int(name[:8]) < index])

    def append(self, make: Callable[[int], Entry]) -> tuple[int, Entry]:
        """Add `make(index)` at the first free index, asking again after each lost race."""
        index = len(self)
        while not self.append_at(index, entry := make(index)):
            index += 1
        return index, entry


def _name(index: int) -> str:
    return f"{index:08d}.json"
