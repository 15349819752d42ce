"""What the promotion log says: which versions exist, and which one is current."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from otcp_dist.store.journal import Entry

Status = Literal["current", "retired", "candidate", "refused", "rolled back", "pruned"]


@dataclass
class VersionInfo:
    """A version, with the reason given for the last decision about it."""

    version: str
    created: str
    facts: dict[str, Any]
    status: Status = "candidate"
    reason: str = ""
    retired: str | None = None
    """When it last stopped being current."""


@dataclass
class Promotions:
    versions: dict[str, VersionInfo] = field(default_factory=dict)
    promoted: list[str] = field(default_factory=list)
    """The versions that a series of rollbacks would go through, with the current one last."""

    @classmethod
    def replay(cls, entries: Iterable[Entry]) -> "Promotions":
        promotions = cls()
        for entry in entries:
            promotions._apply(entry)
        return promotions

    @property
    def current(self) -> str | None:
        return self.promoted[-1] if self.promoted else None

    def kept(self) -> list[VersionInfo]:
        """Return the versions that have not been pruned, oldest first."""
        kept = (info for info in self.versions.values() if info.status != "pruned")
        return sorted(kept, key=lambda info: int(info.version[1:]))

    def _apply(self, entry: Entry) -> None:
        event, before = entry["event"], self.current
        for version in entry["versions"]:
            if event == "publish":
                self.versions[version] = VersionInfo(version, entry["time"], entry["facts"])
            self.versions[version].reason = entry["reason"]
            if event in _LEAVES:
                self.versions[version].status = _LEAVES[event]
                self.promoted = [other for other in self.promoted if other != version]
        if (current := entry["current"]) is not None:
            if before is not None and before != current:
                self.versions[before].retired = entry["time"]
                self.versions[before].status = "rolled back" if event == "rollback" else "retired"
            self.versions[current].status = "current"
            if current != self.current:
                self.promoted.append(current)


_LEAVES: dict[str, Status] = {"refuse": "refused", "rollback": "rolled back", "prune": "pruned"}
