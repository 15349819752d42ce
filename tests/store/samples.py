"""Versions whose content says who wrote them."""

import numpy as np

from otcp_dist.store.versions import Store


def publish(store: Store, mark: int = 0, promote: bool = True, length: int = 6) -> str:
    arrays = {"potential": np.full(length, mark + 0.5), "grid": np.full((3, 2), mark, np.float32)}
    return store.publish(arrays, {"facts": {"mark": mark}}, promote)


def mark_of(store: Store, version: str | None = None) -> int:
    """Return a version's mark, having checked that all of it came from one publisher."""
    stored = store.read(version)
    mark = stored.attributes["facts"]["mark"]
    assert (stored.arrays["potential"] == mark + 0.5).all()
    assert (stored.arrays["grid"] == mark).all()
    return mark


def statuses(store: Store) -> dict[str, str]:
    return {info.version: info.status for info in store.versions()}
