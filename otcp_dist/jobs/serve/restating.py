"""Works out what new, corrected and deleted files ask of the record."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from otcp_dist.jobs.serve.deliveries import Delivery
from otcp_dist.store.record.head import Delivered
from otcp_dist.tables.listing import OUTPUT_SUFFIX


@dataclass(frozen=True)
class Horizons:
    """The first window of each of three stretches, which all run to the present."""

    data: int
    """A deleted file of `data` restates these. Before them, it was only cleared away."""
    labels: int
    """Withdrawn late true values restate these."""
    kept: int
    """The record still has the rows of these. Nothing restates those before them."""


@dataclass(frozen=True)
class Difference:
    listed: dict[str, Delivered]
    """The files as they are now."""
    changed: list[Delivery]
    """New and changed files, which are read whole."""
    restated: frozenset[int]
    """Windows that a file no longer has the same rows in. They are read again from every file."""
    others: list[Delivery]
    """Unchanged files that have rows in those windows."""


def difference(
    counted: Mapping[str, Delivered], deliveries: Sequence[Delivery], stray: set[int], horizons: Horizons
) -> Difference:
    """Compare the files with those that were counted. `stray` windows wait until they are believed."""
    arrival = 1 + max((each.arrival for each in counted.values()), default=0)
    listed, changed, restated = {}, [], set[int]()
    for delivery in deliveries:
        digests: Counter[str] = Counter()
        for count in delivery.counts:
            if count.window not in stray:
                digests[str(count.window)] += count.digest
        was = counted.get(delivery.name)
        if was is not None and was.stamp == delivery.stamp:
            # Once counted, a window stays counted, even if later rows make it look stray.
            restated.update(map(int, digests.keys() - was.digests.keys()))
            listed[delivery.name] = Delivered(was.stamp, was.arrival, dict(digests) | was.digests)
            continue
        changed.append(delivery)
        listed[delivery.name] = Delivered(delivery.stamp, arrival, dict(digests))
        if was is not None:
            restated.update(
                int(window) for window, digest in was.digests.items() if digests.get(window) != digest
            )
    for name in counted.keys() - listed.keys():
        since = horizons.labels if name.endswith(OUTPUT_SUFFIX) else horizons.data
        restated.update(window for window in map(int, counted[name].digests) if window >= since)
    windows = frozenset(window for window in restated if window >= horizons.kept)
    unchanged = [each for each in deliveries if listed[each.name].arrival < arrival]
    others = [each for each in unchanged if any(count.window in windows for count in each.counts)]
    return Difference(listed, changed, windows, others)
