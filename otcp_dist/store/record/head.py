"""The head: one small file that says which others make up the record. To replace it is to commit a run.

Head `n + 1` is created only if absent, by a run that started from head `n`. So of two racing runs one wins,
the other starts again from the winner's head, and there is no lock to go stale.
"""

from dataclasses import dataclass, field
from typing import Self

from otcp_dist.errors import OtcpError
from otcp_dist.monitoring.standing import Standing
from otcp_dist.monitoring.windows import Windows
from otcp_dist.store import codec
from otcp_dist.store.journal import Journal
from otcp_dist.store.schema import FORMAT
from otcp_dist.store.upgrade import check_format
from otcp_dist.store.versions import Store

SHARDS = 256
"""A large window is cut by the top bits of its keys, into at most this many files."""
_HEADS_KEPT = 64


@dataclass(frozen=True)
class Part:
    """A file of rows. It has all those whose slot, `window * SHARDS + shard`, is in a range."""

    name: str
    low: int
    high: int
    """One past the last slot."""

    @property
    def windows(self) -> range:
        return range(self.low // SHARDS, (self.high - 1) // SHARDS + 1)


@dataclass(frozen=True)
class Page:
    """The totals of consecutive windows, and the state of the alarms before the first of them."""

    totals: str
    checkpoint: str | None
    first: int
    last: int
    reach: int
    """The last window of any part that the page lists. A part is listed where it begins."""
    windows: int
    versions: tuple[int, ...]
    """The lowest and the highest version number in it."""


@dataclass(frozen=True)
class Stretch:
    """Rows that a run of format 1 appended to a history whose windows count rows."""

    start: int
    rows: int
    digests: tuple[int, ...]
    """The sums of the rows' hashes, without and with their true values."""
    pending: bool


@dataclass(frozen=True)
class Index:
    """The history at one length of window."""

    windows: Windows
    pages: tuple[Page, ...] = ()
    standing: Standing = field(default_factory=Standing)
    sealed: str | None = None
    pruned_until: int | None = None
    """Windows before this one have been reduced to their totals."""
    deliveries: str | None = None
    """The list of the files that the scheduled jobs have counted."""
    rows_placed: int = 0
    """If windows count rows, the number of the next row."""
    stretches: tuple[Stretch, ...] = ()

    def files(self) -> set[str]:
        """Return the files that it names itself. Its pages name the parts."""
        names = [self.sealed, self.deliveries]
        for page in self.pages:
            names += [page.totals, page.checkpoint]
        return {name for name in names if name}


@dataclass(frozen=True)
class Delivered:
    """A file as it was when the scheduled jobs counted it."""

    stamp: str
    arrival: int
    """Larger for a file that was counted later."""
    digests: dict[str, int]
    """A digest of its rows in each window."""


@dataclass(frozen=True)
class Joined:
    """One file of scores with its late true values."""

    name: str
    previous: str | None
    """The file that this replaced. It is kept, since a recalibration may still be reading it."""
    digest: str
    columns: str
    """A digest of its column names."""
    version: str
    time: float
    """When it was joined, in seconds since 1970."""


@dataclass(frozen=True)
class Joins:
    key: str = ""
    """A digest of the files that were joined last."""
    note: str = ""
    files: dict[str, Joined] = field(default_factory=dict)
    """By the URL of the scores."""

    def names(self) -> set[str]:
        return {name for each in self.files.values() for name in (each.name, each.previous) if name}


@dataclass(frozen=True)
class Head:
    format: int = FORMAT
    histories: dict[str, Index] = field(default_factory=dict)
    """By `Windows.name`."""
    latest: str | None = None
    """The history that the last run used."""
    joins: str | None = None
    scored: str | None = None
    """When `arrivals` last scored a file."""
    counted: str | None = None
    """When a run last added or changed a true value."""

    @classmethod
    def read(cls, store: Store) -> tuple[int, Self]:
        """Return how many heads there have been, and the last."""
        journal = heads(store)
        count = len(journal)
        if not count:
            return 0, cls()
        [entry], url = journal.read([count - 1]), journal.location(count - 1)
        return count, codec.decode(entry, "head", url, format=check_format(url, entry["format"]))

    def commit(self, store: Store, number: int) -> bool:
        """Make this the head, or return False if there have been more than `number` heads by now."""
        journal = heads(store)
        if len(journal) != number or not journal.append_at(number, codec.encode(self, "head")):
            return False
        if len(journal) > number + _HEADS_KEPT:
            # This run stood still for so long that its number may have been used and cleared away.
            raise OtcpError(f"Too many runs wrote to {journal.url} at once. Run the job again.")
        journal.forget_before(number - _HEADS_KEPT)
        return True


def heads(store: Store) -> Journal:
    return Journal(store.location("record", "head"), ("format",))
