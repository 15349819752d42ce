"""A run that writes to the record, and the clearing away of files that no head names."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from otcp_dist.errors import OtcpError
from otcp_dist.files import delete_folder, list_names, open_location, reaching
from otcp_dist.store.record.folder import Folder, MissingFile
from otcp_dist.store.record.head import Head
from otcp_dist.store.record.pages import read_parts
from otcp_dist.store.versions import Store

_ABANDONED_AFTER = 86_400
"""Seconds after which a run is taken to have been killed, and its files go. No other run waits for it."""


@dataclass
class Run:
    store: Store
    folder: Folder
    replaced: set[str] = field(default_factory=set)

    def commit(self, head: Head, number: int, before: set[str], after: set[str]) -> bool:
        """Add a head, unless another run has. The files `after` take the place of those `before`."""
        if self.folder.run not in _names(self.folder, "runs"):
            raise OtcpError(
                f"The run took over a day, and {self.folder.url} has dropped its files. Run it on less."
            )
        if not head.commit(self.store, number):
            return False
        self.replaced |= before - after
        self.folder.written.difference_update(after)
        return True


@contextmanager
def writing(store: Store) -> Iterator[Run]:
    """Begin a run. At its end, what it wrote but did not commit is deleted, and so is what it replaced."""
    folder = Folder(store.location("record"), f"{int(time.time())}_{uuid.uuid4().hex[:12]}")
    run, marker = Run(store, folder), f"runs/{folder.run}"
    folder.replace(marker, b"")
    try:
        yield run
    except BaseException:
        # Neither what the workers wrote is known now, nor whether a commit got through.
        with suppress(OtcpError):
            sweep(store, ended=folder.run)
        raise
    folder.delete(folder.written | run.replaced)
    _end(folder, folder.run)
    if any(map(_is_abandoned, _names(folder, "runs"))):
        sweep(store)


def sweep(store: Store, ended: str | None = None) -> None:
    """Delete every file that neither the head nor a run under way has a use for."""
    folder = Folder(store.location("record"))
    # In this order: a run that has ended by the second listing has committed before the head is read.
    files, scratches = _names(folder, "data"), _names(folder, "scratch")
    runs = _names(folder, "runs")
    under_way = {run for run in runs if run != ended and not _is_abandoned(run)}
    folder.delete(f"runs/{run}" for run in runs if run not in under_way)
    for run in set(scratches) - under_way:
        _end(folder, run)
    with suppress(MissingFile):  # Another run has just committed. A later sweep will do.
        used = _files_in_use(folder, Head.read(store)[1])
        folder.delete({f"data/{name}" for name in files if name.partition("-")[0] not in under_way} - used)


def _files_in_use(folder: Folder, head: Head) -> set[str]:
    used = set()
    for index in head.histories.values():
        used |= index.files() | {part.name for part in read_parts(folder, index.pages)}
    if head.joins:
        used |= {head.joins, *folder.read_json(head.joins, "joins").names()}
    return used


def _end(folder: Folder, run: str) -> None:
    fs, path = open_location(folder.location(f"scratch/{run}"))
    with reaching(folder.url):
        delete_folder(fs, path)
    folder.delete([f"runs/{run}"])


def _is_abandoned(run: str) -> bool:
    return int(run.partition("_")[0]) < time.time() - _ABANDONED_AFTER


def _names(folder: Folder, inside: str) -> list[str]:
    fs, path = open_location(folder.location(inside))
    with reaching(folder.url):
        return [name for name in list_names(fs, path) if name[:1].isdecimal()]
