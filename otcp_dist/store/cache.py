"""Notes that save a scheduled job from reading data again. Losing one costs only time."""

import hashlib
import json
from typing import Any

from otcp_dist.errors import InputError
from otcp_dist.files import open_location, reaching, read_files, write_atomically
from otcp_dist.store.journal import parse_object, to_json
from otcp_dist.store.versions import Store


def key_of(*values: Any) -> str:
    """Return a short digest of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def recall(store: Store, name: str, key: str) -> Any:
    """Return what was remembered under this name, or None unless it was with this key."""
    fs, path = open_location(url := store.location("cache", f"{name}.json"))
    with reaching(url):
        [data] = read_files(fs, [path])
    try:
        note = parse_object(url, data, "key", "value")
    except InputError:
        return None
    return note["value"] if note["key"] == key else None


def remember(store: Store, name: str, key: str, value: Any) -> None:
    fs, path = open_location(url := store.location("cache", f"{name}.json"))
    with reaching(url):
        write_atomically(fs, path, to_json({"key": key, "value": value}))
